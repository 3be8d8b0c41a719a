import jax
import numpy as np
import pytest
import toy
import turret
from PIL import Image

import worldmodel as wm
from worldmodel.core.tracking import VALUE
from worldmodel.engine.editing import Context
from worldmodel.engine.speculation import Speculator, as_arrays
from worldmodel.evaluation.uncached import Uncached

ACTIONS = turret.episode(7, 13, players=2).actions


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return turret.store(tmp_path_factory.mktemp("turret") / "store", players=2, episodes=4)


@pytest.fixture(scope="module")
def model(store):
    return turret.model(store)


@pytest.fixture(scope="module")
def engine(model):
    return toy.engine(model)


def values(engine, state):
    return np.stack([*engine.variables(state).values()], axis=-1)


def course(engine, state, actions=ACTIONS):
    return np.stack([values(engine, state := engine.step(state, action)[0]) for action in actions])


def test_even_random_weights_keep_to_the_recorded_steps_and_ranges(engine):
    shots, alarm, x, heading = np.moveaxis(course(engine, engine.reset(), np.tile(ACTIONS, (8, 1, 1))), -1, 0)
    assert set(np.diff(shots, axis=0).ravel()) == {-1, 0, turret.SHOTS}
    assert set(shots.ravel()) == {0, 1, 2, 3, 4} and set(alarm.ravel()) == {0, 1}
    assert (alarm[..., 0] == alarm[..., 1]).all() and (shots[..., 0] != shots[..., 1]).any()
    assert 0 <= x.min() < x.max() <= 16 and 0 <= heading.min() < heading.max() < 360


def test_setting_one_changes_that_one_and_every_players_picture(engine):
    state = engine.reset()
    changed = engine.set_variables(engine.fork(state), x=[7.5, 2], heading=-270)
    assert values(engine, changed).tolist() == [[[3, 0, 7.5, 90], [3, 0, 2, 90]]]
    assert [each.dtype for each in engine.variables(changed).values()] == ["int32", "int32", "float32", "float32"]
    assert np.abs(toy.play(engine, state, ACTIONS[:1]) - toy.play(engine, changed, ACTIONS[:1])).any((3, 4, 5)).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lives": 3}, "no variable 'lives'. This model has: shots, alarm"),
        ({"shots": 5}, "whole numbers from 0 to 4"),
        ({"shots": 1.5}, "Got 1.5"),
        ({"x": np.nan}, "Got nan"),
        ({"heading": np.inf}, "Got inf"),
        ({"shots": "3"}, "must be numbers"),
        ({"shots": [1, 2, 3]}, r"broadcast to \[worlds, players\]"),
        ({"alarm": [0, 1]}, "the same for every player"),
    ],
)
def test_wrong_values_are_refused(engine, given, message):
    with pytest.raises(wm.UserError, match=message):
        engine.set_variables(engine.reset(), **given)
    with pytest.raises(wm.UserError, match=message):
        engine.reset(variables=given)


def test_under_jit_values_are_brought_into_range(engine):
    def changed(state, shots):
        return engine.variables(engine.set_variables(state, shots=shots))["shots"]

    assert jax.jit(changed)(engine.reset(), np.array([9.0, np.nan])).tolist() == [[4, 3]]


def test_with_no_cache_they_take_the_same_course(store):
    model, first = turret.model(store, min_p=1, picture_width=0), {"shots": 3, "alarm": 0, "x": 8.0, "heading": 90}
    engine, path = toy.engine(model), Uncached(model, 1, "float32", jitted=True)
    given = model.starts[:1, None].repeat(3, axis=1), ACTIONS[None, :2], first
    state = path.reset(*given)
    for action in ACTIONS:
        state, _ = path.step(state, action[None])
    expected = course(engine, engine.reset(*given))[-1]
    assert (expected != [*first.values()]).any()
    np.testing.assert_allclose(state.variables[:, -1, :, VALUE], expected, atol=1e-3)


def test_a_model_with_none_says_so():
    engine = toy.engine(toy.model())
    assert engine.variables(engine.reset()) == {}
    with pytest.raises(wm.UserError, match="trained with none"):
        engine.set_variables(engine.reset(), lives=3)


def test_a_timeline_rewinds_and_branches_them_and_a_paste_keeps_them(engine):
    world, seen = wm.Timeline(engine), []
    for time, action in enumerate(ACTIONS):
        world.step(action)
        if time == 3:
            world.set_variables(x=1)
        seen.append(world.variables)
    for back in (0, 5, 8, 10):
        np.testing.assert_equal(world.branch(back).variables, seen[-1 - back])
    with_speeds = np.array(world._state.rows.variables)
    world.paste(np.zeros((4, 4, 3), np.uint8), 5, 5)
    assert (world._state.rows.variables == with_speeds).all()


def test_a_snapshot_and_a_saved_model_carry_them(engine, model, tmp_path):
    speculator = Speculator(engine, 0)
    start = speculator.start(0)
    moment = start._replace(state=engine.set_variables(engine.fork(start.state), shots=[1, 2]))
    assert engine.variables(speculator.put_back(as_arrays(moment), start).state)["shots"].tolist() == [[1, 2]]
    pasted = Context.of([engine.starts[0]], [], engine.spec, 3).pasted(Image.new("RGBA", (2, 2)), 1, 1, None, 0)
    assert engine.variables(speculator.start(0, pasted, moment).state)["shots"].tolist() == [[1, 2]]
    model.save(tmp_path)
    opened = type(model).open(tmp_path)
    assert opened.config == model.config and (opened.start_values == model.start_values).all()


def test_environments_give_them_as_info(engine):
    with pytest.warns(match="no rewards"):
        one, many, both = wm.Env(engine, player=1), wm.VectorEnv(engine, 1), wm.ParallelEnv(engine)
    start = {"shots": 3, "alarm": 0, "x": 7.5, "heading": 90}
    assert one.reset(seed=0)[1] == start == both.reset()[1]["player_1"]
    assert many.reset()[1]["shots"].tolist() == [3] and many.step([[0, 0, 0, 0]])[-1]["_x"].all()
    assert any(one.step([1, 0, 0, 1])[-1] != start for _ in range(50))


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["data=2,seq=2,space=2", "seq=2,weights=sharded", "tensor=3+space=2"])
def test_layouts_agree(engine, model, layout):
    other = toy.engine(model, layout)
    state = engine.set_variables(engine.reset(worlds=3), shots=[[1], [2], [4]])
    moved = other.set_variables(other.reset(worlds=3), shots=[[1], [2], [4]])
    np.testing.assert_allclose(values(other, other.adopt(state)), values(engine, state))
    np.testing.assert_allclose(course(other, moved, ACTIONS[:4]), course(engine, state, ACTIONS[:4]), atol=0.05)


@pytest.mark.slow
def test_they_move_on_in_skipped_frames_and_no_event_is_skipped(model):
    engine = toy.engine(model, extrapolate=1.0)
    state, skipped, before = engine.reset(worlds=16), [], None
    for _ in range(40):
        before, state = values(engine, state), engine.step(state, ACTIONS[0])[0]
        skipped += [*(values(engine, state) != before)[state.skipped]]
    assert not np.any(skipped, axis=(0, 1))[:2].any() and np.any(skipped, axis=(0, 1))[2:].all()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["delta", "multiverse", "wham", "whamm"])
def test_every_family_is_conditioned_on_them(store, family):
    engine = toy.engine(turret.model(store, *turret.FAMILIES[family]))
    frames = store[0].frames[None, :3]
    played = [toy.play(engine, engine.reset(frames, None, {"x": x, "shots": x // 4}), ACTIONS[:2]) for x in (0, 12)]
    assert (played[0] != played[1]).any()
    if engine.program.plays_itself:
        assert engine.suggest(engine.reset(frames)).shape == (1, 2, 4)
