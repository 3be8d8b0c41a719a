import dataclasses
import json

import hypothesis
import jax
import numpy as np
import pytest
import toy
from etils import epath
from hypothesis import strategies as st

import worldmodel as wm
from worldmodel.core.errors import UserError
from worldmodel.core.schedule import Schedule
from worldmodel.data.chords import exclusive_buttons
from worldmodel.engine.actions import as_trained
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import Model

SPEC = wm.Spec(12, 20, 2, 30, ("left", "right", "fire", "menu", wm.Control.stick("turn")))
ONE_LAMP = (("blue", "red"),)


def found(path, actions, spec=SPEC, **known):
    wm.write_episodes(path, spec, [wm.Episode(np.zeros((len(actions) + 1, *spec.frame_shape), np.uint8), actions)])
    return exclusive_buttons(wm.open_episodes(path).reader, spec, **known)


def test_buttons_are_exclusive_if_they_never_meet_and_would_have_by_chance(tmp_path):
    rng, actions = np.random.default_rng(0), np.zeros((600, 2, 5), np.float32)
    actions[..., :2] = np.eye(3)[rng.choice(3, (600, 2), p=(0.5, 0.3, 0.2))][..., :2]
    actions[..., 2], actions[..., 4] = rng.random((600, 2)) < 0.3, 1 - actions[..., 0]
    # The menu is opened three times, at rest.
    actions[100:400:100] = np.eye(5)[3]
    assert found(tmp_path / "apart", actions) == (("right", "left"),)
    assert found(tmp_path / "few", actions[:20]) == ()
    known = {"taught": SPEC.controls, "apart": (("left", "right"),)}
    assert [{*pair} for pair in found(tmp_path / "tuned", actions[:20], **known)] == [{"left", "right"}]
    actions[7, 1, :2] = 1
    assert found(tmp_path / "taught", actions, **known) == ()
    assert found(tmp_path / "once", actions) == ()
    assert found(tmp_path / "stick", actions[..., 4:], wm.Spec(12, 20, 2, 30, SPEC.control_details[4:])) == ()


@hypothesis.given(st.lists(st.booleans(), min_size=4, max_size=4), st.lists(st.booleans(), min_size=6, max_size=6))
def test_a_button_is_let_go_only_for_one_that_stays_held(held, are_exclusive):
    every = [(first, second) for first in range(4) for second in range(first + 1, 4)]
    pairs = [pair for pair, is_exclusive in zip(every, are_exclusive, strict=True) if is_exclusive]
    config = ModelConfig(SPEC, toy.CODEC, toy.DIT, {}, tuple((SPEC.controls[a], SPEC.controls[b]) for a, b in pairs))
    *played, turn = as_trained(config, jax.numpy.float32([*held, -0.5])).tolist()
    assert turn == -0.5
    assert played == [held[at] and not any(played[a] for a, b in pairs if b == at) for at in range(4)]


def test_an_engine_plays_a_chord_as_its_first_button_and_a_saved_model_keeps_that(tmp_path):
    plain = toy.model()
    model = dataclasses.replace(plain, config=dataclasses.replace(plain.config, exclusive=ONE_LAMP))
    model.save(epath.Path(tmp_path), np.float32)

    def frames(engine, action):
        state = engine.reset(plain.starts[:, None].repeat(2, axis=1), np.float32(action)[None, None, None])
        return toy.play(engine, state, [np.float32(action)] * 2)

    usual, opened = toy.engine(plain), toy.engine(Model.open(tmp_path))
    assert np.array_equal(frames(opened, [1, 1]), frames(usual, [0, 1]))
    assert np.array_equal(frames(opened, [1, 0]), frames(usual, [1, 0]))
    assert not np.array_equal(frames(usual, [1, 1]), frames(usual, [0, 1]))
    assert model.config.identity() == plain.config.identity()

    header = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(header | {"exclusive": [["red", "green"]]}))
    with pytest.raises(UserError, match="pairs of red, blue"):
        Model.open(tmp_path)


@pytest.mark.slow
def test_training_finds_them_and_fine_tuning_keeps_the_chords_that_were_taught(tmp_path, without_pictures, capsys):
    episodes = [toy.episode(seed, 70) for seed in range(6)]
    for each in episodes:
        each.actions[..., 1] *= 1 - each.actions[..., 0]
    wm.write_episodes(data := tmp_path / "store", toy.SPEC, episodes)
    preset = dataclasses.replace(toy.RECIPE, codec_training=Schedule(1, 4), dynamics_training=Schedule(1, 4))
    toy.model().save(epath.Path(tmp_path / "taught"))

    def trained(name, **given):
        wm.train(preset, data=data, out=tmp_path / name, **given)
        return Model.open(tmp_path / name).config.exclusive

    assert trained("run") == ONE_LAMP
    assert "blue over red" in "".join(capsys.readouterr())
    assert trained("run") == trained("tuned", init=tmp_path / "run") == ONE_LAMP
    assert trained("knowing", init=tmp_path / "taught") == ()
