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


@pytest.mark.parametrize("delay", [0, 1, -1])
def test_values_that_were_never_together_are_drawn_unless_the_hud_is_hidden(delay):
    rng = np.random.default_rng(0)
    values = np.stack([rng.integers(4, size=(150, 2)), rng.integers(38, size=(150, 2))], axis=-1).repeat(4, axis=0)
    latents, tracked = np.array([picture(each, rng) for each in values])[..., None], TRACKER.over(np.float32(values))
    latents = latents[np.clip(np.arange(600) - delay, 0, 599)]
    latents[101:104] = 5
    reader = types.SimpleNamespace(
        lengths=[600], read=lambda _, start, stop: {"latents": latents[start:stop], "variables": tracked[start:stop]}
    )
    displays = Displays()
    for name, weight in found_displays(reader, TRACKER).items():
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
