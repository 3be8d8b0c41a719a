import dataclasses

import jax
import numpy as np
import pytest
import toy
import turret

import worldmodel as wm
from worldmodel.core.schedule import Imagination, Schedule
from worldmodel.engine.model import Model
from worldmodel.heads.agent import AgentConfig
from worldmodel.heads.reward_model import RewardModelConfig

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return turret.store(tmp_path_factory.mktemp("turret") / "store")


@pytest.fixture(scope="module")
def run(store, without_pictures):
    return wm.train(turret.RECIPE, data=store, out=store.path.parent / "run")


@pytest.fixture(scope="module")
def engine(run):
    return wm.load(run)


def played(engine, state, actions):
    frames, variables = [], []
    for action in actions:
        state, frame = engine.step(state, action)
        frames.append(np.asarray(frame))
        variables.append(engine.variables(state))
    return np.stack(frames), {name: np.stack([each[name] for each in variables]) for name in variables[0]}


def test_it_plays_an_unseen_game_by_the_rules_that_it_learnt(engine):
    real = turret.episode(1000, 60)
    first = {name: real.extras[name][0] for name in engine.spec.variables}
    frames, variables = played(engine, engine.reset(real.frames[None, :1], variables=first), real.actions)
    assert len(set(real.extras["shots"].ravel())) == turret.SHOTS + 1
    assert (variables["shots"][:, 0] == real.extras["shots"][1:]).all()
    assert (variables["alarm"][:, 0, 0] == real.extras["alarm"][1:]).all()
    assert np.abs(variables["x"][:, 0] - real.extras["x"][1:]).max() < 1.5
    assert np.abs((variables["heading"][:, 0] - real.extras["heading"][1:] + 180) % 360 - 180).max() < 20
    assert (turret.shots_shown(frames) == variables["shots"]).mean() > 0.95


def test_nothing_drifts_at_rest(engine):
    state = engine.reset()
    before = engine.variables(state)
    _, after = played(engine, state, [engine.spec.action()] * 100)
    assert all((after[name] == before[name]).all() for name in before)


def test_a_variable_that_is_set_shows_in_the_picture_and_in_what_follows(engine):
    state, _ = engine.step(engine.reset(worlds=4), engine.spec.action())
    state = engine.set_variables(state, shots=[[1], [2], [3], [4]])
    frames, variables = played(engine, state, [engine.spec.action()] * 5 + [engine.spec.action(fire=1)])
    assert turret.shots_shown(frames[4]).ravel().tolist() == [1, 2, 3, 4]
    assert variables["shots"][-1].ravel().tolist() == [0, 1, 2, 3]


def test_a_world_that_begins_from_frames_reads_its_variables_from_them(engine):
    real = turret.episode(1001, 60)
    guessed = engine.variables(engine.reset(real.frames[:, None]))
    assert (guessed["shots"] == real.extras["shots"]).all()
    assert np.median(np.abs(guessed["x"] - real.extras["x"])) < 1


def test_a_start_has_its_recorded_variables_which_no_picture_shows(engine, store):
    headings = {each.frames[0].tobytes(): each.extras["heading"][0] for each in store}
    expected = [headings[start.tobytes()] for start in engine.starts]
    assert np.allclose(engine.variables(engine.reset(worlds=len(expected)))["heading"], expected)


def test_a_finished_run_resumes_to_the_same_model(run, store):
    before = toy.contents(run / "model")
    wm.train(run / "recipe.toml", out=run)
    assert toy.contents(run / "model") == before


def test_every_later_stage_carries_the_variables(run, tmp_path, without_pictures):
    episodes = (turret.episode(seed, 40) for seed in range(50, 56))
    rewarded = [wm.Episode(e.frames, e.actions, {**e.extras, "rewards": e.actions[:, :, 0]}) for e in episodes]
    wm.write_episodes(tmp_path / "store", turret.spec(), rewarded)
    few = Schedule(2, 2)
    preset = dataclasses.replace(
        turret.RECIPE,
        distillation=few,
        predictor=toy.PREDICTOR,
        predictor_training=few,
        scorekeeper=RewardModelConfig(8),
        scorekeeper_training=few,
        agent=AgentConfig(8, 4),
        imitation=few,
        practice=Imagination(2, 2, horizon=2),
    )
    tuned = wm.load(wm.train(preset, data=tmp_path / "store", out=tmp_path / "tuned", init=run, steps=2))
    student = dataclasses.replace(turret.RECIPE, distillation=few)
    taught = wm.load(wm.train(student, data=tmp_path / "store", out=tmp_path / "taught", teacher=run, steps=2))
    for engine in (tuned, taught):
        assert engine.spec == wm.load(run).spec
        state = engine.set_variables(engine.reset(), shots=2)
        assert engine.variables(engine.step(state, engine.spec.action(fire=1))[0])["shots"] == 1
    # The teacher's sketch is taken whole, and neither training nor its weight decay changes it.
    before, after = (Model.open(each).dynamics.network for each in (run, tmp_path / "taught"))
    assert jax.tree.all(jax.tree.map(np.array_equal, before.sketch, after.sketch))
    assert not np.array_equal(before.head.weights[...], after.head.weights[...])


def test_a_sketch_is_never_left_at_random(store, tmp_path):
    with pytest.raises(wm.UserError, match="A sketch must be trained"):
        wm.train(dataclasses.replace(turret.RECIPE, sketch_training=Schedule()), data=store, out=tmp_path)


def test_with_no_steps_the_variables_are_ignored_and_the_sketch_goes_too(run, store, tmp_path, without_pictures):
    preset = dataclasses.replace(turret.RECIPE, variables_training=Schedule())
    engine = wm.load(wm.train(preset, data=store, out=tmp_path, init=run, steps=2))
    assert engine.spec.variables == () and engine.variables(engine.reset()) == {}
    assert Model.open(run).dynamics.network.has_sketch and not Model.open(tmp_path).dynamics.network.has_sketch
