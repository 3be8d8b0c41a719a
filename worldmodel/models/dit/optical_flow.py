"""Measures how the picture moved between two latents: by block matching, then a step of Lucas and Kanade's (1981).

A gradient alone finds a move of less than a cell or so, and a turn is often several.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from worldmodel.codecs.pixels import shrunk
from worldmodel.layers.resample import blurred, resample

Views = Float[Array, "views rows columns channels"]
# For each cell, how far down and how far across its content was before.
Field = Float[Array, "views rows columns 2"]

# The search reaches this many cells each way, in a latent that is halved until it has at most this many a side.
REACH, MOST_CELLS = 3, 40
# The weight of a move's cost over the whole view, which decides where a cell has nothing to match.
WHOLE_VIEW = 0.5
# Moves that cost within about this share of the best are averaged with it.
TIE = 1 / 30
# Keeps the step small where the picture is flat.
DAMPING = 0.01
# A cell with a greater error than this, such as a flash, counts for less in the step.
OUTLIER = 0.1


def measured_flow(before: Views, after: Views) -> Field:
    before, after = (blurred(jax.lax.stop_gradient(each), 0.5) for each in (before, after))
    if max(before.shape[1:3]) <= MOST_CELLS:
        flow = _matched(before, after)
    else:
        coarse = measured_flow(shrunk(before, 2), shrunk(after, 2))
        flow = 2 * jax.image.resize(coarse, (*before.shape[:3], 2), "linear")
    view, row, column = jnp.indices(before.shape[:3])
    return flow + _step(resample(before, view, row + flow[..., 0], column + flow[..., 1]), after)


def _matched(before: Views, after: Views) -> Field:
    (_, rows, columns, _), around = before.shape, _padded(before, REACH)
    moves = np.array(list(itertools.product(range(-REACH, REACH + 1), repeat=2)))
    distances = [
        jnp.linalg.norm(around[:, top : top + rows, left : left + columns] - after, axis=-1)
        for top, left in moves + REACH
    ]
    costs = blurred(jnp.stack(distances, axis=-1), 1.0)
    costs += WHOLE_VIEW * costs.mean(axis=(1, 2), keepdims=True)
    return jax.nn.softmax(-costs / (1e-6 + TIE * costs.min(axis=-1, keepdims=True))) @ moves.astype(np.float32)


def _step(moved: Views, after: Views) -> Field:
    error, mean = after - moved, _padded((moved + after) / 2, 1)
    down, across = (mean[:, 2:, 1:-1] - mean[:, :-2, 1:-1]) / 2, (mean[:, 1:-1, 2:] - mean[:, 1:-1, :-2]) / 2
    pairs = (down, down), (down, across), (across, across), (down, error), (across, error)
    products = jnp.stack([jnp.mean(first * second, axis=-1) for first, second in pairs], axis=-1)
    products /= jnp.sqrt(jnp.mean(error**2, axis=-1, keepdims=True) + OUTLIER**2)
    yy, xy, xx, ye, xe = jnp.unstack(blurred(blurred(products, 1.0), 1.0), axis=-1)
    yy, xx = yy + DAMPING, xx + DAMPING
    return jnp.clip(jnp.stack([xx * ye - xy * xe, yy * xe - xy * ye], axis=-1) / (yy * xx - xy**2)[..., None], -1, 1)


def _padded(views: Views, margin: int) -> Array:
    return jnp.pad(views, ((0, 0), (margin, margin), (margin, margin), (0, 0)), mode="edge")
