"""Poses, the plan that they look up, and the sketches that draw from it."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy
import turret
from flax import nnx

import worldmodel as wm
from worldmodel.core.poses import absolute, has_poses, poses_of, relative, rival_features, within_outlines
from worldmodel.core.schedule import Imagination, Schedule
from worldmodel.core.tracking import Tracker
from worldmodel.data.variables import measured
from worldmodel.engine.model import Model
from worldmodel.games.job import Job
from worldmodel.games.recording import record_job
from worldmodel.heads.agent import AgentConfig
from worldmodel.heads.reward_model import RewardModelConfig
from worldmodel.layers.plan import GAIN, REACH, Plan
from worldmodel.models.rays import Rays

VARIABLES = [*(wm.Variable(name, "position") for name in ("x", "up", "z")), wm.Variable("yaw", "angle")]


@dataclasses.dataclass
class Walk:
    arrays: dict
    lengths = (2000,)

    def read(self, index, start, stop):
        return {name: each[start:stop] for name, each in self.arrays.items()}


def walk(seed, turns, ahead, follows=True):
    rng = np.random.default_rng(seed)
    yaw, other = np.cumsum(rng.normal(0, 30, (2, 2000)), axis=1) % 360
    way = np.exp(1j * (turns * np.radians(yaw if follows else other) + ahead))
    place = np.cumsum(np.roll(way * rng.choice([1, 1, 1, -0.5], 2000), 1))
    return Walk({"x": place.real, "up": rng.normal(size=2000), "z": place.imag, "yaw": yaw}), way


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("turns", [1, -1])
def test_a_pose_faces_the_way_that_its_player_goes_whatever_the_games_axes(seed, turns):
    store, _ = walk(seed, turns, ahead=seed * math.pi / 2)
    tracker = Tracker(measured(store, VARIABLES, 1))
    poses = poses_of(tracker, np.stack([store.arrays[each.name] for each in VARIABLES], axis=-1)[:, None])[:, 0]
    along, across = relative(np.diff(poses[:, :2], axis=0), poses[:-1, 2:]).T
    assert np.abs(across).max() < 0.02 * along.max() and np.median(along) > 0
    assert np.abs(poses[:, :2]).max() == pytest.approx(1)
    spec = wm.Spec(8, 8, 1, 10, ["go"], tracker.variables)
    assert wm.Spec.from_json(spec.to_json()) == spec


def test_an_angle_that_has_nothing_to_do_with_the_way_gives_no_pose():
    assert not has_poses(Tracker(measured(walk(0, 1, 0, follows=False)[0], VARIABLES, 1)))


def test_an_inherited_plane_gives_way_to_a_mirrored_game_and_goes_with_its_positions():
    known = measured(walk(0, 1, 0)[0], VARIABLES, 1)
    assert measured(walk(0, 1, 0)[0], known, 1) == known and known[-1].seen.plane == ("x", "z")
    assert measured(walk(1, -1, 0)[0], known, 1)[-1].seen.plane == ("z", "x")
    assert not has_poses(Tracker(measured(walk(0, 1, 0)[0], known[1:], 1)))


@pytest.mark.parametrize("seed", range(3))
def test_a_player_keeps_within_the_outline_of_where_the_recordings_went(seed):
    store, rng = walk(seed, 1, 0)[0], np.random.default_rng(seed)
    tracker = Tracker(measured(store, VARIABLES, 1))
    recorded = np.stack([store.arrays[each.name] for each in VARIABLES], axis=-1, dtype=np.float32)[:, None]
    np.testing.assert_allclose(within_outlines(tracker, recorded), recorded, atol=1e-4)
    for way in np.exp(2j * np.pi * rng.random(8)):
        values, push = recorded[0], np.float32([way.real, 0, way.imag, 0])
        for _ in range(600):
            values = within_outlines(tracker, values + push)
        furthest = np.ptp(recorded[..., ::2], axis=0).sum()
        assert -1 < (values @ push - (recorded @ push).max()).item() < 0.1 * furthest
        assert (values[:, 1::2] == recorded[0, :, 1::2]).all()


def test_a_short_store_does_not_shrink_an_inherited_outline_or_give_one():
    known, short = measured(walk(0, 1, 0)[0], VARIABLES, 1), walk(0, 1, 0)[0]
    short.lengths = (1000,)
    assert measured(short, known, 1)[0] == known[0] != measured(short, VARIABLES, 1)[0]
    bare = dataclasses.replace(known[0], seen=dataclasses.replace(known[0].seen, beside="", outline=()))
    assert measured(short, [bare, *known[1:]], 1)[0] == bare


@pytest.mark.slow
@pytest.mark.parametrize("name", ["doom", "doom-whamm"])
def test_a_player_who_leans_on_a_slanting_wall_stays_in_the_room(name):
    engine = wm.load(name)
    state = engine.set_variables(engine.reset(), x=170, y=170, angle=45)
    for _ in range(60):
        state, _ = engine.step(state, engine.spec.action(forward=1, jump=1))
    x, y = (engine.variables(state)[each].item() for each in "xy")
    # The wall is 256 units from the middle.
    assert 240 < (x + y) / math.sqrt(2) < 257


def random_poses(rng, players):
    angles = rng.uniform(0, math.tau, (5, players))
    return np.float32([*rng.uniform(-0.2, 0.2, (2, 5, players)), np.cos(angles), np.sin(angles)]).transpose(1, 2, 0)


def test_rivals_are_noticed_alike_in_any_order_and_not_from_afar():
    poses = random_poses(np.random.default_rng(0), 3)
    np.testing.assert_allclose(rival_features(poses[:, [0, 2, 1]])[:, 0], rival_features(poses)[:, 0], atol=1e-6)
    np.testing.assert_allclose(
        absolute(relative(poses[..., :2], poses[..., 2:]), poses[..., 2:]), poses[..., :2], atol=1e-6
    )
    apart = np.float32([[-1, -1, 1, 0], [1, 1, 1, 0]])
    assert np.abs(rival_features(apart)).max() < 1e-5 < 0.1 < np.abs(rival_features(poses)).max()


def test_a_plan_is_read_between_its_cells_and_at_its_edge_beyond_them():
    plan = Plan([5], 2, nnx.Rngs(0))
    plan.grids[0].set_value(jnp.stack(jnp.meshgrid(*[jnp.linspace(-REACH, REACH, 5)] * 2, indexing="ij"), -1) / GAIN)
    places = np.random.default_rng(0).uniform(-2, 2, (50, 2)).astype(np.float32)
    np.testing.assert_allclose(plan(places), places.clip(-REACH, REACH), atol=1e-4)


def test_a_rival_changes_only_the_columns_that_look_at_it():
    rays = Rays(players=2, columns=16, depths=32, width=8, rngs=nnx.Rngs(0))
    rays.camera.set_value(jnp.zeros((2, 7)).at[0, 5].set(1))

    def changed(x, y):
        seen, alone = (rays(jnp.array([[0, 0, 1, 0], [*place, 0, 1]], float)).columns[0] for place in ((x, y), (-1, 0)))
        return np.flatnonzero(np.abs(seen - alone).max(axis=-1) > 0.05).tolist()

    assert set(changed(0.8, 0)) <= {6, 7, 8, 9} and changed(0.8, 0.4)[0] > 9 and changed(-0.5, 0) == []
    gradient = jax.grad(lambda poses: rays(poses).columns.sum())(jnp.zeros((2, 4)))
    assert np.isfinite(gradient).all()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["dit", "whamm"])
def test_every_stage_trains_on_poses_and_a_split_frame_is_the_same(tmp_path, family, without_pictures):
    store = record_job(Job("race", 0, "drills", size=(24, 16)), tmp_path / "store", frames=400, processes=1)
    codec, dynamics = turret.FAMILIES.get(family, (toy.CODEC, toy.DIT))
    few = Schedule(2, 2)
    preset = dataclasses.replace(
        turret.RECIPE,
        codec=codec,
        variables=dataclasses.replace(turret.HEAD, reads_plan=True, mistaken_share=0.5),
        dynamics=dataclasses.replace(dynamics, sketch_width=16, sketch_layers=1, sketch_depths=4),
        scorekeeper=RewardModelConfig(8, reads_variables=True),
        scorekeeper_training=few,
        agent=AgentConfig(8, 4, reads_variables=True),
        imitation=few,
        practice=Imagination(2, 2, horizon=2),
    )
    run = wm.train(preset, data=store, out=tmp_path / "run", steps=2)
    whole, split = (wm.load(run, layout) for layout in (None, "seq=2"))
    assert Model.open(run).dynamics.network.sketch.rays.has_rivals
    latents = [each.advance(each.reset(), each.suggest(each.reset()))[1] for each in (whole, split)]
    np.testing.assert_allclose(*latents, atol=1e-3)
    here, there = (whole.score(whole.set_variables(whole.reset(), speed=speed))[0] for speed in (0, 3))
    assert np.isfinite(here).all() and (here != there).all()
