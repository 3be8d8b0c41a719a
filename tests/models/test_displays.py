"""Finding the pixels that show a count, and drawing them."""

import types

import jax.numpy as jnp
import numpy as np
import pytest

import worldmodel as wm
from worldmodel.core.sampler import Channels
from worldmodel.core.tracking import Tracker
from worldmodel.core.variables import Seen
from worldmodel.models.delta.displays import Displays, found_displays

TRACKER = Tracker((wm.Variable("lives", seen=Seen(0, 3, 1)), wm.Variable("score", seen=Seen(0, 39, 1))))
GLYPHS = np.random.default_rng(0).integers(0, 3, (10, 4, 4))


def picture(values, rng):
    """Each of two players' hearts and two digits, over a scene of noise."""
    views = np.zeros((2, 20, 30), np.uint8)
    views[:, 8:, :] = rng.random((2, 12, 30)) < 0.1
    for view, (lives, score) in zip(views, values, strict=True):
        view[2, : 2 * lives] = 4
        view[:4, 10:14], view[:4, 17:21] = GLYPHS[score // 10], GLYPHS[score % 10]
    return views


def found_in(pictures, values):
    latents, tracked = np.array(pictures)[..., None], TRACKER.over(np.float32(values))

    def read(_, start, stop):
        return {"latents": latents[start:stop], "variables": tracked[start:stop]}

    return found_displays(types.SimpleNamespace(lengths=[len(latents)], read=read), TRACKER)


def game(rng, spans, delays):
    """Values that last for `spans`, and pictures that show them so many frames later."""
    values = np.stack([rng.integers(4, size=(150, 2)), rng.integers(38, size=(150, 2))], axis=-1)
    values = values.repeat(rng.choice(spans, 150), axis=0)
    shown = np.clip(np.arange(len(values)) - rng.choice(delays, len(values)), 0, len(values) - 1)
    return np.array([picture(each, rng) for each in values[shown]]), values


def test_a_picture_that_is_ahead_of_its_variables_is_left_to_the_network():
    assert (found_in(*game(np.random.default_rng(0), [20], [-1]))["places"] < 0).all()


def test_a_clock_does_not_make_a_display_of_what_a_rare_value_once_met():
    rng, values = np.random.default_rng(0), np.zeros((600, 2, 2), int)
    values[..., 1], values[300:302, :, 0] = np.arange(600)[:, None] // 2 % 38, 1
    pictures = np.array([picture(each, rng) for each in values])
    pictures[:, :, 8:], pictures[299:303, :, 12, 12] = 0, 1
    rows = found_in(pictures, values)["places"].clip(0) // 30 % 20
    assert 0 < rows.max() < 8


@pytest.mark.parametrize(("spans", "delays"), [([2], [0]), ([1, 2, 30, 30], [1]), ([1, 2, 30, 30], [0, 1])])
def test_values_that_were_never_together_are_drawn_unless_the_hud_is_hidden(spans, delays):
    rng = np.random.default_rng(0)
    pictures, values = game(rng, spans, delays)
    pictures[100:104] = 5
    displays = Displays()
    for name, weight in found_in(pictures, values).items():
        getattr(displays, name).set_value(jnp.asarray(weight))

    wanted = np.array([[3, 39], [0, 38]])
    conditions = Channels(tracker=TRACKER).conditions(
        jnp.ones((2, 2, 1)), None, TRACKER.first(jnp.float32([wanted] * 2))
    )
    before = np.array([picture([(1, 5), (2, 17)], rng), np.full((2, 20, 30), 5)], np.int32)
    shown, hidden = np.asarray(displays.drawn_on(jnp.asarray(before), conditions))
    np.testing.assert_array_equal(shown[:, :8], picture(wanted, rng)[:, :8])
    np.testing.assert_array_equal(shown[:, 8:], before[0, :, 8:])
    assert (hidden == 5).all()
    np.testing.assert_array_equal(Displays().drawn_on(jnp.asarray(before), conditions), before)
