"""Doubling an image and a 3×3 convolution, with a group norm's statistics gathered as the result is written.

That norm needs the whole picture, on every device, before it can scale a pixel. So the chain of upsample, convolution,
norm and SiLU takes two passes: this, and one that XLA fuses, of a scale, a shift and SiLU.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jaxtyping import Array, Float

from worldmodel.kernels import doubling, triton, winograd
from worldmodel.kernels.backend import current_backend
from worldmodel.kernels.convolution import Bias, direct, like_weights
from worldmodel.kernels.dispatch import dispatch
from worldmodel.kernels.doubling import Doubled
from worldmodel.kernels.op import Kernel, Op
from worldmodel.kernels.rows import Row, Strip, Weights

# 1 for each of a strip's rows that lies within the image, and 0 for padding.
Inside = Float[Array, " rows"]
# Each channel's sum over those rows, and its sum of squares, in float32.
Moments = Float[Array, "views 2 measured"]
Results = tuple[Doubled, Moments]
CPU_SLICES = 8


def moments_of(image: Array, inside: Array) -> Moments:
    """Row by row first, since one running sum of a whole picture would lose digits."""
    wide = image.astype(jnp.float32)
    if current_backend().platform == "cpu":
        # XLA's CPU back end vectorises sums of slices and products, and is eight times as slow at such a reduction.
        views, rows, columns, channels = wide.shape
        parts = jnp.unstack(wide.reshape(views, rows, math.gcd(columns, CPU_SLICES), -1), axis=2)
        folded = (jnp.where(inside[:, None] > 0, sum(each**power for each in parts), 0) for power in (1, 2))
        by_column = jnp.stack([jnp.ones(rows) @ each for each in folded], axis=1)
        return by_column.reshape(views, 2, -1, channels).sum(axis=2)
    return _added_up(jnp.stack([wide.sum(axis=2), jnp.square(wide).sum(axis=2)], axis=2), inside)


def _added_up(by_row: Float[Array, "views lines 2 measured"], inside: Array) -> Moments:
    return jnp.where(inside[:, None, None] > 0, by_row, 0).sum(axis=1)


def upsample_moments(above: Row, strip: Strip, below: Row, inside: Inside, weights: Weights, bias: Bias) -> Results:
    """`above` and `below` are the strip's halo, before doubling. Left and right of the image there are zeros."""
    return dispatch(OP, above, strip, below, inside, weights, bias)


def reference(above: Row, strip: Strip, below: Row, inside: Inside, weights: Weights, bias: Bias) -> Results:
    result = direct(doubling.doubled(above, strip, below), weights, bias)
    return result, moments_of(result, inside.repeat(2))


def by_subpixel(
    above: Row, strip: Strip, below: Row, inside: Inside, weights: Weights, bias: Bias, *, interpret: bool
) -> Results:
    result = doubling.by_subpixel((above, strip, below), weights, lambda sums: (sums + bias).astype(strip.dtype))
    return result, moments_of(result, inside.repeat(2))


def by_winograd(
    above: Row, strip: Strip, below: Row, inside: Inside, weights: Weights, bias: Bias, *, interpret: bool
) -> Results:
    result = winograd.convolved(doubling.doubled(above, strip, below), weights, bias)
    return result, moments_of(result, inside.repeat(2))


def on_tpu(
    above: Row, strip: Strip, below: Row, inside: Inside, weights: Weights, bias: Bias, *, interpret: bool
) -> Results:
    views, rows, columns, _ = strip.shape

    def finish(sums: Array, line: int, bias_ref: Any, by_row_ref: Any) -> Array:
        result = sums + bias_ref[...]
        is_real = jax.lax.broadcasted_iota(jnp.int32, result.shape[1:], 0) < columns
        even, odd = (jnp.where(is_real, result[phase], 0) for phase in range(2))
        by_row_ref[line, 0:1] = jnp.sum(even + odd, axis=0, keepdims=True)
        by_row_ref[line, 1:2] = jnp.sum(even * even + odd * odd, axis=0, keepdims=True)
        return result

    like = jax.ShapeDtypeStruct((views, 2 * rows, 2, len(bias)), jnp.float32)
    vectors = bias[None].astype(jnp.float32)
    result, by_row = doubling.on_tpu(OP.name, (above, strip, below), weights, vectors, finish, interpret, [like])
    return result, _added_up(by_row, inside.repeat(2))


def in_triton(
    above: Row, strip: Strip, below: Row, inside: Inside, weights: Weights, bias: Bias, *, interpret: bool
) -> Results:
    _, rows, columns, _ = strip.shape

    def finish(sums: Array, tile: triton.Tile, bias_ref: Any, inside_ref: Any, *moment_refs: Any) -> Array:
        result = sums + tile.load_vector(bias_ref, 0)
        is_real = tile.inside & (inside_ref[jnp.minimum(tile.row // columns, rows - 1)] > 0)
        counted = jnp.where(is_real, result, 0)
        for ref, values in zip(moment_refs, (counted, counted * counted), strict=True):
            ref[pl.program_id(1), pl.program_id(0), :] = values.sum(axis=0)
        return result

    result, *by_block = doubling.in_triton(
        OP.name, (above, strip, below), weights, bias[None], finish, interpret, [inside], by_block=2
    )
    return result, jnp.stack(by_block, axis=2).sum(axis=1)


def _fits_tpu(above: Row, strip: Strip, below: Row, inside: Inside, weights: Weights, bias: Bias) -> bool:
    return doubling.fits_tpu(strip, weights)


def _examples(above: Any, strip: Any, below: Any, inside: Any, weights: Any, bias: Any) -> Any:
    # A whole strip, and one that ends in padding.
    insides = np.ones_like(inside), np.arange(len(inside)) < len(inside) / 2
    return [(above, strip, below, each, like_weights(weights), bias) for each in insides]


OP = Op(
    "upsample_moments",
    reference,
    (
        Kernel("mosaic_tpu", ("tpu",), on_tpu, _fits_tpu),
        Kernel("subpixel", ("gpu", "cpu"), by_subpixel),
        Kernel("winograd", ("cpu",), by_winograd, lambda *operands: winograd.suits(operands[-2])),
        triton.kernel(in_triton, is_expected=False),
    ),
    shared=3,
    examples=_examples,
)
