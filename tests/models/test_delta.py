import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy
from hypothesis import given, settings
from hypothesis import strategies as st

import worldmodel as wm
from parallel.axis import Axis
from parallel.sequence import Seq
from worldmodel.codecs.palette import Histogram, Palette, PaletteConfig
from worldmodel.engine.config import ModelConfig
from worldmodel.models.delta import memory
from worldmodel.models.delta.canvas import Canvas
from worldmodel.models.delta.family import DeltaConfig
from worldmodel.models.delta.sampling import chance_change, drawn, one_of, with_rare_event

# No side is a whole number of cells.
SPEC = wm.Spec(19, 21, 2, 10, ["a", wm.Control.stick("b")])
DELTA = DeltaConfig(1, 16, 1, 1, cells=5, context_frames=4, scored_frames=2, scroll_columns=2, hud_top=3)
RNG = np.random.default_rng(0)
FRAMES = 85 * RNG.integers(0, 4, (2, 4, *SPEC.frame_shape[:3], 1), np.uint8).repeat(3, axis=-1)
ACTIONS = RNG.random((2, 3, 2, 2), np.float32)


@settings(max_examples=4)
@given(st.integers(0, 2**32 - 1), st.integers(2, 12))
def test_a_palette_with_room_loses_nothing(seed, count):
    rng = np.random.default_rng(seed)
    frame = rng.integers(0, 256, (count, 3), np.uint8)[rng.integers(count, size=SPEC.frame_shape[:3])]
    histogram = Histogram.of([frame])
    assert histogram.counts.tolist() == sorted(np.unique(frame.reshape(-1, 3), axis=0, return_counts=True)[1])[::-1]
    np.testing.assert_array_equal(_round_trip(Palette(SPEC, histogram.palette(12)), frame), frame)


@jax.jit
def _round_trip(codec, frame):
    return toy.decoded(codec, codec.encode(frame, Axis()))


def test_a_small_palette_keeps_a_ball_before_the_shades_of_a_backdrop():
    frame = RNG.integers(100, 108, (200, 200, 3), np.uint8)
    frame[:2, :4] = 250, 20, 20
    assert [250, 20, 20] in Histogram.of([frame]).palette(4).tolist()


@pytest.mark.parametrize(("reach", "hud"), [((0, 3), (4, 0)), ((9, 2), (3, 5)), ((2, 0), (0, 0)), ((0, 0), (0, 0))])
def test_the_camera_is_found_and_only_what_comes_into_view_changes(reach, hud):
    canvas, world = Canvas((2, 45, 37), reach, hud), RNG.integers(1, 200, (6, 2, 80, 80), np.uint8)
    scroll = np.stack([RNG.integers(-each, each + 1, (6, 2)) for each in reach], axis=-1).astype(np.int32)
    before, after = world[..., 20:65, 20:57], world[..., 20:65, 20:57].copy()
    for view in np.ndindex(6, 2):
        (down, across), rows = scroll[view], slice(hud[0], 45 - hud[1])
        after[view][rows] = np.roll(world[view], (-down, -across), axis=(0, 1))[20:65, 20:57][rows]

    @jax.jit
    def run(before, after):
        found, last = canvas.scroll_between(before, after), canvas.spread(before)
        sheet = canvas.joined(canvas.cells(canvas.placed(after, last, found)))
        return found, canvas.seen(sheet, found), (sheet != last).sum(axis=(2, 3))

    found, seen, changed = run(before, after)
    np.testing.assert_array_equal(found, scroll)
    np.testing.assert_array_equal(seen, after)
    assert (changed <= np.abs(scroll) @ [37, 45]).all()


def test_a_long_games_memory_is_that_of_its_last_frames_alone():
    family = toy.model(SPEC, PaletteConfig(4), dataclasses.replace(DELTA, scroll_columns=0)).dynamics
    latents = np.cumsum(RNG.random((1, 12, 2, 19, 21, 1)) < 0.2, axis=1) % 4
    actions, keys = RNG.random((1, 11, 2, 2), np.float32), jax.random.split(jax.random.key(0), 1)
    long, short = (family.begin(latents[:, at:], actions[:, at:], keys, Seq(), 1) for at in (0, 8))
    jax.tree.map(np.testing.assert_array_equal, long, short)
    np.testing.assert_array_equal(memory.field(long.words, memory.AGE) == 0, (latents[:, -1] != latents[:, -2])[..., 0])


def probabilities_of(*pictures):
    """A world in which each is as likely as another. A picture is the pixels that have the second of two colours."""
    second = np.mean([np.isin(np.arange(128), pixels) for pixels in pictures], axis=0).reshape(1, 2, 64)
    return jnp.stack([1 - second, second])


def test_a_sprite_whose_place_is_in_doubt_keeps_its_size():
    probabilities = probabilities_of(range(10, 18), range(10, 18), range(16, 24), range(4, 12), range(70, 78))
    assert (probabilities[1] > 0.5).sum() == 4
    assert np.flatnonzero(drawn(probabilities, jnp.ones((1, 2), bool))).tolist() == [*range(10, 18)]
    assert np.flatnonzero(drawn(probabilities, jnp.zeros((1, 2), bool))).tolist() == [10, 11, 16, 17]


def test_a_fade_that_is_in_doubt_is_not_speckle_and_a_sprite_beside_it_is_kept():
    second = np.random.default_rng(0).uniform(0.2, 0.45, (1, 16, 64)).astype(np.float32)
    second[0, 0] = np.repeat([0.45, 0.25, 0], [6, 12, 46])
    assert np.flatnonzero(drawn(jnp.stack([1 - second, second]), jnp.ones((1, 16), bool))).tolist() == [*range(6)]


def test_one_thing_on_a_repeating_texture_shows_that_the_camera_has_moved():
    world = np.tile(np.random.default_rng(0).integers(3, size=(6, 6)), (8, 9))
    world[20:25, 20:23] = 3
    before, after = world[None, None, :, :48], world[None, None, :, 6:]
    assert Canvas((1, 48, 48), (0, 6)).scroll_between(before, after).tolist() == [[[0, 6]]]


def test_an_unlikely_thing_comes_as_often_as_it_should():
    probabilities = jnp.repeat(probabilities_of([3, 4], *[[]] * 4), 2000, axis=1)
    nothing, keys = jnp.zeros((2000, 2, 64), jnp.int32), jax.random.split(jax.random.key(0), 2000)
    pixels, happens = jax.jit(chance_change)(probabilities, nothing, nothing, nothing > 0, keys)
    assert float(happens.mean()) == pytest.approx(0.2, abs=0.03)
    assert np.flatnonzero(pixels.any(axis=0)).tolist() == [3, 4] and (pixels.sum(axis=(1, 2)) == 1).all()
    assert not one_of(jnp.zeros((1, 2, 64)), jnp.zeros(1)).any()


@pytest.mark.parametrize(("pixels", "share"), [(range(30, 100), 0.05), (range(8), 0)])
def test_a_rare_event_is_drawn_whole_and_a_speck_never(pixels, share):
    probabilities = jnp.repeat(probabilities_of(pixels, *[[]] * 19), 2000, axis=1)
    nothing, keys = jnp.zeros((2000, 2, 64), jnp.int32), jax.random.split(jax.random.key(0), 2000)
    counts = np.sum(jax.jit(with_rare_event)(probabilities, nothing, nothing, keys), axis=(1, 2))
    assert set(counts.tolist()) <= {0, len(pixels)} and float(np.mean(counts > 0)) == pytest.approx(share, rel=0.3)


def restless(odds):
    """With these log odds that a cell changes, and no liking for the colour that is there."""
    model = toy.model(SPEC, PaletteConfig(4), dataclasses.replace(DELTA, scroll_columns=0))
    network = model.dynamics.network
    network.first_odds[...] = np.array([0, 0, 0, 99, 0, 0], np.float32)
    network.gate.position[...] = np.full(network.gate.position[...].shape, 50, np.float32)
    network.gate.mix.weights[...] *= 0
    network.gate.of_row.weights[...] *= 0
    network.gate.of_column.weights[...] *= 0
    network.gate.of_whole.weights[...] *= 0
    network.gate.leave[...] = np.full(16, odds, np.float32)
    return model


@pytest.mark.slow
def test_a_new_screen_is_drawn_whole_and_otherwise_only_a_passs_cells_change():
    engines = [toy.engine(restless(odds)) for odds in (1, -1)]
    whole, part = (toy.play(each, each.reset(0 * FRAMES[:1, :1]), [ACTIONS[0, 0]]) for each in engines)
    assert (whole == 255).all() and 0 < (part[..., 0] == 255).sum() <= 5 * 64


@pytest.mark.slow
def test_any_layout_and_any_company_give_a_worlds_own_frames():
    model, actions = toy.model(SPEC, PaletteConfig(4), DELTA), ACTIONS.swapaxes(0, 1)
    model.dynamics.network.first_odds[...] *= 0
    one, many = (toy.engine(model, each) for each in (None, "data=2,tensor=2,space=2"))
    expected = toy.play(one, one.reset(FRAMES, ACTIONS), actions)
    assert np.diff(expected, axis=1).any()
    np.testing.assert_array_equal(toy.play(many, many.reset(FRAMES, ACTIONS), actions), expected)
    np.testing.assert_array_equal(toy.play(one, one.reset(FRAMES[:1], ACTIONS[:1]), actions[:, :1]), expected[:1])


@pytest.mark.parametrize(
    ("codec", "changes", "message"),
    [
        (PaletteConfig(), {"scroll_rows": 17}, "scroll_rows"),
        (PaletteConfig(), {"hud_bottom": 16}, "leave nothing"),
        (PaletteConfig(), {"context_frames": 1}, "context_frames"),
        (toy.CODEC, {}, "Choose the codec palette"),
    ],
)
def test_bad_settings_are_named(codec, changes, message):
    with pytest.raises(wm.UserError, match=message):
        ModelConfig(SPEC, codec, dataclasses.replace(DELTA, **changes)).abstract()
