"""The bundled Doom models, played as a person would play them."""

import copy
import dataclasses

import jax
import numpy as np
import pytest
import toy

import worldmodel as wm
from worldmodel.engine.model import BUNDLED, Model, bundled_names
from worldmodel.evaluation.action_prediction import hit_rates
from worldmodel.evaluation.bench import flops_per_frame
from worldmodel.evaluation.scores import edge_strength, psnr
from worldmodel.games.recording import record
from worldmodel.recipes.doom.rules import is_barrel
from worldmodel.recipes.doom.spec import BARRELS, SHELLS
from worldmodel.training.preset_file import find_preset

TOKEN_MODELS = ["doom-wham", "doom-whamm"]


@pytest.fixture(scope="module")
def doom(doom):
    """Thousands of frames repay the full optimisation that the other tests go without."""
    quick = copy.copy(doom)
    quick.step = jax.jit(doom.step, compiler_options={"xla_backend_optimization_level": 3})
    return quick


def hold(doom, state, frames, **keys):
    return toy.play(doom, state, [doom.spec.action(**keys)] * frames)[0, :, 0]


def test_the_weights_are_within_their_budgets():
    sizes = [sum(file.stat().length for file in (BUNDLED / name).iterdir()) for name in bundled_names()]
    assert max(sizes) <= 10e6 and sum(sizes) <= 40e6


def test_it_is_the_doom_preset_and_within_its_flops():
    model, preset = Model.open("doom"), find_preset("doom")
    unmeasured = model.config.with_parts(variables=None, reader=None)
    expected = dataclasses.replace(preset.model_config, dynamics=preset.dynamics.distilled())
    assert dataclasses.replace(unmeasured, spec=model.config.spec.with_variables(())) == expected
    assert (model.config.heads["variables"], model.config.heads["reader"]) == (preset.variables, preset.reader)
    assert flops_per_frame(model.config, preset.dynamics.sampling_steps) <= 2e9


@pytest.mark.slow
def test_its_guesser_is_no_worse_than_repeating_and_catches_changes(tmp_path):
    # The two differ in about one action of a hundred, so a small store can't tell them apart.
    rates = hit_rates(Model.open("doom").parts["guesser"], record("doom", tmp_path, frames=8192, seed=1000))
    assert rates["one_guess"] >= rates["repeat"]
    assert rates["two_guesses_on_changes"] >= 0.3


@pytest.mark.parametrize("name", TOKEN_MODELS)
def test_a_token_model_is_its_preset(name):
    config, expected = Model.open(name).config, find_preset(name).model_config
    unmeasured = dataclasses.replace(
        config.with_parts(variables=None, reader=None), spec=config.spec.with_variables(())
    )
    assert unmeasured == expected.with_parts(predictor=None, guesser=None)


def turns(frames):
    """1, 0 or -1 from each frame to the next: left, neither or right."""
    frames = frames[:, 20:60]
    errors = [
        np.abs(np.roll(frames[:-1], 7 * way, axis=2) - frames[1:])[:, :, 32:96].mean(axis=(1, 2, 3))
        for way in (-1, 0, 1)
    ]
    return np.argmin(errors, axis=0) - 1


@pytest.mark.parametrize(("key", "direction"), [("left", 1), ("right", -1)])
@pytest.mark.slow
def test_a_held_key_keeps_turning(doom, key, direction):
    assert np.mean(turns(hold(doom, doom.reset(seed=1), 150, **{key: 1})) == direction) > 0.95


@pytest.mark.parametrize("name", TOKEN_MODELS)
@pytest.mark.slow
def test_a_token_model_turns_as_it_is_told(name):
    engine = wm.load(name)
    for keys, direction in [({"left": 1}, 1), ({"right": 1}, -1), ({}, 0)]:
        assert np.mean(turns(hold(engine, engine.reset(seed=1), 16, **keys)) == direction) > 0.9


@pytest.mark.slow
def test_wham_plays_by_itself_and_holds_its_keys_as_a_player_does():
    world, chosen = wm.Timeline(wm.load("doom-wham")), []
    for _ in range(50):
        chosen.append(world.suggest())
        world.step(chosen[-1])
    # Seven buttons pressed at random would change at nearly every frame.
    assert 2 <= np.diff(chosen, axis=0).any(axis=(1, 2)).sum() <= 25


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_firing_flashes_and_the_gun_comes_back(doom, seed):
    actions = [doom.spec.action(fire=time == 2) for time in range(16)]
    frames = toy.play(doom, doom.reset(seed=seed), actions)[0, :, 0]
    muzzle = frames[:, 62:76, 58:70]
    assert (muzzle[3] - muzzle[1])[..., 0].max() > 40
    assert psnr(frames[-1], frames[1]) > psnr(frames[5], frames[1]) + 2


@pytest.mark.parametrize("name", ["doom", pytest.param("doom-whamm", marks=pytest.mark.slow)])
def test_a_shot_barrel_is_still_gone_after_a_full_turn_and_can_be_put_back(doom, name):
    doom = doom if name == "doom" else wm.load(name)

    def yellow(state, frames, **keys):
        for _ in range(frames):
            state, view = doom.step(state, doom.spec.action(**keys))
        return state, is_barrel(np.asarray(view))[..., 48:80].sum()

    x, y = BARRELS["barrel_1"]
    state, there = yellow(doom.set_variables(doom.reset(), x=x - 150, y=y - 50, angle=18.4), 5)
    state, unshot = yellow(state, 60, left=1)
    state, _ = yellow(yellow(state, 1, fire=1)[0], 10)
    state, shot = yellow(state, 60, left=1)
    assert doom.variables(state)["ammo"] == SHELLS - 1
    _, put_back = yellow(doom.set_variables(state, barrel_1=1), 5)
    assert min(there, unshot, put_back) > 300 and shot < 20


@pytest.mark.slow
def test_a_pasted_square_stays_while_the_player_rests(doom):
    for seed in range(4):
        world = wm.Timeline(doom, seed)
        before = [world.step(doom.spec.action()) for _ in range(3)][-1]
        world.paste(np.full((30, 30, 3), 255, np.uint8), 32, 48, width=30)
        after = [world.step(doom.spec.action()) for _ in range(10)][-1]
        assert after[0, 40:56, 24:40].mean() > 230 > before[0, 40:56, 24:40].mean()


@pytest.mark.slow
def test_a_minute_of_rest_leaves_the_picture_still(doom):
    actions = [doom.spec.action(forward=1, left=1)] * 10 + [doom.spec.action()] * (5 + round(60 * doom.spec.fps))
    frames = toy.play(doom, doom.reset(), actions)[0, :, 0]
    assert psnr(frames[15], frames[-1]) >= 25


@pytest.mark.parametrize(("key", "extrapolate"), [("fire", 0), ("strafe_left", 1)])
@pytest.mark.slow
def test_a_held_key_does_not_turn_the_picture_to_noise(doom, key, extrapolate):
    engine = wm.load("doom", extrapolate=extrapolate) if extrapolate else doom
    state = engine.reset(worlds=4, seed=1)
    for _ in range(150):
        state, frames = engine.step(state, engine.spec.action(**{key: 1}))
    busiest = max(edge_strength(start[None]) for start in engine.starts)
    assert max(edge_strength(frame[None]) for frame in np.asarray(frames)) < 1.1 * busiest


@pytest.mark.slow
def test_after_2000_frames_the_picture_is_still_sharp(doom, doom_store):
    recorded = np.concatenate([episode.actions for episode in doom_store])
    frames = toy.play(doom, doom.reset(), np.resize(recorded, (2000, 1, 8)))[:, -300::5, 0].astype(np.uint8)
    real = np.stack([episode.frames[::8, 0] for episode in doom_store])
    assert edge_strength(frames) >= 0.85 * edge_strength(real)
