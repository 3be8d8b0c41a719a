"""Winograd's F(4×4, 3×3), at the points 0, ±1, ±2 and infinity (Lavin and Gray, 2016): a quarter of the products.

It is for CPUs. An image goes through in bands that stay in the cache, or the transforms cost more than they save.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

TILE = 4
OF_PIXELS = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
OF_TAPS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
OF_PRODUCTS = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
# With fewer channels, the transforms cost more than the products that they save.
FEWEST_CHANNELS = 64
# A band has about this many tiles times channels, but enough tiles to be worth reading the taps for.
BAND_VALUES, FEWEST_TILES = 2**15, 256


def suits(weights: Any) -> bool:
    """The transforms would magnify bfloat16's rounding."""
    return weights.dtype == jnp.float32 and min(weights.shape[2:]) >= FEWEST_CHANNELS


def _mixed(matrix: np.ndarray, arrays: Sequence[Array]) -> list[Any]:
    return [sum(float(share) * each for share, each in zip(row, arrays, strict=True) if share) for row in matrix]


def convolved(with_halo: Array, weights: Array, bias: Array) -> Array:
    views, rows, columns, inputs = with_halo[:, 2:].shape
    across = -(-columns // TILE)
    down = min(max(1, max(FEWEST_TILES, BAND_VALUES // inputs) // (views * across)), -(-rows // TILE))
    band = TILE * down
    taps = _mixed(OF_TAPS, list(jnp.stack(_mixed(OF_TAPS, list(weights)), axis=1)))

    def of_band(lines: Array) -> Array:
        lines = lines[:, np.minimum(np.arange(band + 2), rows + 1)] if band > rows else lines
        by_row = jnp.stack(_mixed(OF_PIXELS, [lines[:, at : at + band - 3 : TILE] for at in range(TILE + 2)]))
        # Not before the transform: XLA would fuse this pad with the halo's, into a loop that it can't vectorise.
        by_row = jnp.pad(by_row, (*[(0, 0)] * 3, (1, TILE * (across + 1) - columns - 1), (0, 0)))
        by_row = by_row.reshape(TILE + 2, views * down, across + 1, TILE, inputs)
        by_both = _mixed(OF_PIXELS, [by_row[:, :, at // TILE :, at % TILE][:, :, :across] for at in range(TILE + 2)])
        products = [jax.lax.collapse(each, 1, 3) @ its for each, its in zip(by_both, taps, strict=True)]
        by_column = jnp.stack(_mixed(OF_PRODUCTS, products), axis=2)
        sums = [each.reshape(views, down, across * TILE, -1) + bias for each in _mixed(OF_PRODUCTS, list(by_column))]
        return jnp.stack(sums, axis=2).reshape(views, band, across * TILE, -1)[:, :rows, :columns]

    def add_band(number: Array, result: Array) -> Array:
        """The last overlaps the one before, where the rows don't divide."""
        top = jnp.minimum(number * band, rows - band)
        drawn = of_band(jax.lax.dynamic_slice_in_dim(with_halo, top, band + 2, 1, allow_negative_indices=False))
        return jax.lax.dynamic_update_slice_in_dim(result, drawn, top, 1, allow_negative_indices=False)

    if band >= rows:
        return of_band(with_halo)
    empty = jax.lax.empty((views, rows, columns, len(bias)), weights.dtype)
    return jax.lax.fori_loop(0, -(-rows // band), add_band, empty)
