"""What the kernels share that double an image and take a 3×3 convolution of it.

The doubled image is never made. Its pixels come in equal fours, so they multiply the small one instead. Each takes a
`finish`, which is given the convolution's sums while they are still on the chip, and returns what is to be stored.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float

from worldmodel.kernels import triton
from worldmodel.kernels.blocks import LANES, SUBLANES, round_up, single_pass_cost, tpu_interpreter
from worldmodel.kernels.convolution import correlated
from worldmodel.kernels.rows import Row, Strip, Weights, beside, fits_vmem, row_by_row

# The row above a strip, the strip and the row below, before doubling.
Image = tuple[Row, Strip, Row]
Doubled = Float[Array, "views 2*rows 2*columns outputs"]

# For an even and an odd pixel of the doubled image: which of the three taps fall on each of two small pixels.
TAPS_BY_PHASE = np.array([[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]], np.float32)
GPU_SUMS, GPU_MAX_PIXELS, GPU_DEPTH = 32768, 128, 64


def doubled(above: Row, strip: Strip, below: Row) -> Array:
    return jnp.concatenate([above, strip.repeat(2, axis=1), below], axis=1).repeat(2, axis=2)


def _merged(weights: Weights, by_phase: np.ndarray = TAPS_BY_PHASE) -> Float[Array, "2 2 2 2 inputs outputs"]:
    """For each phase of a doubled pixel, by row and column, the 2×2 convolution of the small image that gives it."""
    by_row = jnp.sum(by_phase[..., None, None, None] * weights, axis=2)
    by_both = jnp.sum(by_phase[..., None, None] * by_row[:, :, None, None], axis=4)
    return by_both.swapaxes(1, 2).astype(weights.dtype)


def by_subpixel(image: Image, weights: Weights, finish: Callable[[Array], Array]) -> Array:
    """In plain JAX: one 2×2 convolution gives all four phases, for four ninths of the FLOPs."""
    views, rows, columns, inputs = image[1].shape
    taps = _merged(weights, TAPS_BY_PHASE[::-1]).transpose(2, 3, 4, 0, 1, 5).reshape(2, 2, inputs, -1)
    phases = correlated(jnp.concatenate(image, axis=1), taps)
    woven = finish(phases.reshape(views, rows + 1, columns + 1, 2, 2, -1)).swapaxes(2, 3)
    # Each window gives the odd phase of the pixel before it, and the even phase of the one after.
    return woven.reshape(views, 2 * rows + 2, 2 * columns + 2, -1)[:, 1:-1, 1:-1]


def fits_tpu(strip: Strip, weights: Weights) -> bool:
    (inputs, outputs), padded = weights.shape[2:], round_up(strip.shape[2], SUBLANES)
    return fits_vmem(weights.size * weights.dtype.itemsize + 4 * padded * (3 * inputs + 16 * outputs))


def on_tpu(
    name: str,
    image: Image,
    weights: Weights,
    vectors: Array,
    finish: Callable[..., Array],
    interpret: bool,
    by_row: Sequence[jax.ShapeDtypeStruct] = (),
) -> list[Array]:
    """Nine products of a row serve four doubled rows. `by_row` are further results, with an entry for each of those.

    `finish(sums, line, vectors_ref, *by_row_refs)` takes the even and the odd columns of the upper or the lower line.
    """
    (views, rows, columns, inputs), dtype = image[1].shape, image[1].dtype
    outputs, padded = weights.shape[-1], round_up(columns, SUBLANES)

    def body(step: Array, row: Array, *refs: Any) -> None:
        weights_ref, vectors_ref, result_ref, *by_row_refs, row_ref, waiting_ref, woven_ref = refs

        @pl.when(step == 0)
        def _() -> None:
            row_ref[...] = jnp.zeros_like(row_ref)
            waiting_ref[...] = jnp.zeros_like(waiting_ref)

        row_ref[:columns] = row
        top, middle, bottom = (_across(row_ref[...], weights_ref, tap, columns) for tap in range(3))
        # The last row's two doubled rows. The lower one has waited for this row's bottom taps.
        for line, sums in enumerate((waiting_ref[0], waiting_ref[1] + bottom)):
            finished = finish(sums, line, vectors_ref, *by_row_refs)
            for start in range(0, outputs, LANES):
                width = min(LANES, outputs - start)
                for phase in range(2):
                    woven_ref[pl.ds(phase, padded, stride=2), :] = _lanes(finished[phase], start)
                result_ref[line, :, start : start + width] = woven_ref[: 2 * columns, :width].astype(dtype)
        waiting_ref[0] = waiting_ref[2] + middle + bottom
        waiting_ref[1] = top + middle
        waiting_ref[2] = top

    results = [jax.ShapeDtypeStruct((views, 2 * rows, 2 * columns, outputs), dtype), *by_row]
    flops = 2 * views * (rows + 2) * padded * weights.size
    return row_by_row(
        body,
        image,
        (weights, vectors),
        results,
        scratch_shapes=[
            pltpu.VMEM((padded, inputs), dtype),
            pltpu.VMEM((3, 2, padded, outputs), jnp.float32),
            pltpu.VMEM((2 * padded, LANES), jnp.float32),
        ],
        cost_estimate=single_pass_cost([*image, weights, vectors, *results], flops, results[0].size),
        interpret=tpu_interpreter(interpret),
        name=name,
    )


def _across(row: Array, weights_ref: Any, tap: int, columns: int) -> Float[Array, "2 padded outputs"]:
    """One row of taps applied to a doubled row: the even columns, and the odd ones."""
    left, centre, right = (
        jnp.dot(row, weights_ref[tap, each], preferred_element_type=jnp.float32) for each in range(3)
    )
    before, after = beside(left, right, columns)
    return jnp.stack([before + centre + right, left + centre + after])


def _lanes(values: Array, start: int) -> Array:
    """One tile's width, which is what a strided store needs."""
    part = values[:, start : start + LANES]
    return part if part.shape[1] == LANES else jnp.pad(part, ((0, 0), (0, LANES - part.shape[1])))


def in_triton(
    name: str,
    image: Image,
    weights: Weights,
    vectors: Array,
    finish: Callable[..., Array],
    interpret: bool,
    others: Sequence[Array] = (),
    by_block: int = 0,
) -> list[Array]:
    """Each of a doubled pixel's four phases is a 2×2 convolution of the small image, with the taps added up.

    `finish(sums, tile, vectors_ref, *other_refs, *by_block_refs)` takes one phase of a tile of the small pixels. It
    fills `by_block` further results, which have a row of channels for each view and program.
    """
    (views, rows, columns, inputs), dtype, outputs = image[1].shape, image[1].dtype, weights.shape[-1]
    wide, depth = max(SUBLANES, pl.next_power_of_2(outputs)), min(GPU_DEPTH, max(SUBLANES, pl.next_power_of_2(inputs)))
    pixels, slices = max(SUBLANES, min(GPU_MAX_PIXELS, GPU_SUMS // wide)), pl.cdiv(inputs, depth)
    taps = jnp.pad(_merged(weights).reshape(16, inputs, outputs), ((0, 0), (0, -inputs % depth), (0, wide - outputs)))
    whole = jnp.pad(jnp.concatenate(image, axis=1), ((0, 0), (0, 0), (1, 1), (0, -inputs % depth)))
    programs = 4 * pl.cdiv(rows * columns, pixels)

    def body(image_ref: Any, taps_ref: Any, *refs: Any) -> None:
        # The four phases of a block run side by side, and find its pixels in the cache.
        (block, phase), view = divmod(pl.program_id(0), 4), pl.program_id(1)
        odd_row, odd_column = divmod(phase, 2)
        tile = triton.Tile(block, pixels, rows * columns, wide)
        row, column = divmod(tile.row, columns)
        corner = (jnp.minimum(row, rows - 1) + odd_row) * (columns + 2) + column + odd_column

        def add_slice(step: Array, sums: Array) -> Array:
            # The counter is weakly typed, which `%` can't be lowered for.
            tap, part = divmod(step.astype(jnp.int32), slices)
            start = part * depth
            read = image_ref[view, corner + tap // 2 * (columns + 2) + tap % 2, start + jnp.arange(depth)[None]]
            matrix = taps_ref[4 * phase + tap, pl.ds(start, depth), :]
            return sums + jnp.dot(read, matrix, preferred_element_type=jnp.float32)

        sums = jax.lax.fori_loop(jnp.int32(0), jnp.int32(4 * slices), add_slice, jnp.zeros((pixels, wide), jnp.float32))
        place = refs[-1].at[view, (2 * row + odd_row) * 2 * columns + 2 * column + odd_column, tile.column]
        finished = finish(sums, tile, *refs[:-1]).astype(dtype)
        triton.plgpu().store(place, finished, mask=tile.inside & (tile.column < outputs))

    *rest, result = pl.pallas_call(
        body,
        out_shape=[
            *[jax.ShapeDtypeStruct((views, programs, wide), jnp.float32)] * by_block,
            jax.ShapeDtypeStruct((views, 4 * rows * columns, outputs), dtype),
        ],
        grid=(programs, views),
        compiler_params=triton.plgpu().CompilerParams(num_warps=8, num_stages=3 if wide * dtype.itemsize <= 512 else 2),
        interpret=interpret,
        name=name,
    )(whole.reshape(views, -1, whole.shape[-1]), taps, jnp.pad(vectors, ((0, 0), (0, wide - outputs))), *others)
    return [result.reshape(views, 2 * rows, 2 * columns, outputs), *(each[..., :outputs] for each in rest)]
