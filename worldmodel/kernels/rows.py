"""What the TPU's convolution kernels share. They go down a strip, halo included, and read each row once."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float

Row = Float[Array, "views 1 columns inputs"]
Strip = Float[Array, "views rows columns inputs"]
Weights = Float[Array, "3 3 inputs outputs"]

# What a kernel may use on the TPU that has least.
VMEM_BYTES = 15 * 2**20


def fits_vmem(size: int) -> bool:
    return size <= VMEM_BYTES


def row_by_row(
    body: Callable[..., None], image: tuple[Row, Strip, Row], shared: Sequence[Array], result: Any, **options: Any
) -> Any:
    """Calls `body(step, row, *shared_refs, *result_refs, *scratch_refs)`, which writes the row before's results."""
    views, rows, columns, inputs = image[1].shape

    def on_row(above_ref: Any, strip_ref: Any, below_ref: Any, *refs: Any) -> None:
        step = pl.program_id(1)
        body(step, jnp.where(step == 0, above_ref[...], jnp.where(step > rows, below_ref[...], strip_ref[...])), *refs)

    def row_block(index: Any) -> pl.BlockSpec:
        return pl.BlockSpec((None, None, columns, inputs), lambda view, step: (view, index(step), 0, 0))

    def whole(array: Array) -> pl.BlockSpec:
        where: Any = {"memory_space": pltpu.SMEM} if array.ndim == 1 else {"pipeline_mode": pl.Buffered(1)}
        return pl.BlockSpec(array.shape, lambda view, step: (0,) * array.ndim, **where)

    def result_block(like: Any) -> pl.BlockSpec:
        """It goes to HBM only when its index changes, so what the first two steps write never leaves."""
        block = None, like.shape[1] // rows, *like.shape[2:]
        return pl.BlockSpec(block, lambda view, step: (view, jnp.maximum(step - 2, 0), 0, 0))

    halo = row_block(lambda step: 0)
    return pl.pallas_call(
        on_row,
        out_shape=result,
        grid=(views, rows + 2),
        in_specs=[halo, row_block(lambda step: jnp.clip(step - 1, 0, rows - 1)), halo, *map(whole, shared)],
        out_specs=jax.tree.map(result_block, result),
        **options,
    )(*image, *shared)


def beside(for_left: Array, for_right: Array, columns: int) -> tuple[Array, Array]:
    """Each pixel's left and right neighbour in a row. Any padding after `columns` must be zeros."""
    left, right = pltpu.roll(for_left, 1, 0), pltpu.roll(for_right, len(for_right) - 1, 0)
    if columns < len(left):
        return left, right
    column = jax.lax.broadcasted_iota(jnp.int32, left.shape, 0)
    return jnp.where(column == 0, 0, left), jnp.where(column == columns - 1, 0, right)
