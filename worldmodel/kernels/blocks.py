"""What the kernels share: block sizes, masks, declared costs and the norm."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as plgpu
from jaxtyping import Array

EPSILON = 1e-6
# A block of this many float32 values is 512 KiB, so that a few, double-buffered, fit the smallest TPU's VMEM.
TPU_BLOCK_VALUES = 128 * 1024
SUBLANES, LANES = 16, 128
# Sixteen values for each thread of four warps.
GPU_BLOCK_VALUES = 2048


def unit_rms(values: Array, count: int | None = None, axis: int = -1) -> Array:
    """In float32. `count` is how many values along `axis` are real, if the rest are zeros."""
    wide = values.astype(jnp.float32)
    return wide * jax.lax.rsqrt(jnp.sum(wide * wide, axis, keepdims=True) / (count or wide.shape[axis]) + EPSILON)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def tpu_block_rows(rows: int, width: int) -> int:
    """All the rows if they fit, or else a whole number of the TPU's tiles."""
    return min(rows, max(SUBLANES, TPU_BLOCK_VALUES // round_up(width, LANES) // SUBLANES * SUBLANES))


def single_pass_cost(arrays: Sequence[Any], flops: int, transcendentals: int) -> pl.CostEstimate:
    """The cost of a kernel that reads or writes each of `arrays` exactly once."""
    moved = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
    return pl.CostEstimate(flops=flops, transcendentals=transcendentals, bytes_accessed=moved)


def gpu_block_rows(width: int) -> int:
    return max(1, GPU_BLOCK_VALUES // pl.next_power_of_2(width))


class Tile:
    """Block `block` of a GPU kernel's matrix. Its sides must be powers of two, so what sticks out is masked."""

    def __init__(self, block: Array, block_rows: int, rows: int, width: int) -> None:
        self.row = block * block_rows + jnp.arange(block_rows)[:, None]
        self.column = jnp.arange(pl.next_power_of_2(width))[None]
        self.in_width = self.column < width
        self.inside = (self.row < rows) & self.in_width

    def load(self, ref: Any, *leading: Any, offset: Any = 0) -> Array:
        place = ref.at[(*leading, self.row, offset + self.column)]
        return plgpu.load(place, mask=self.inside, other=0).astype(jnp.float32)

    def load_vector(self, ref: Any, *leading: Any, offset: Any = 0) -> Array:
        """One value for each column."""
        return plgpu.load(ref.at[(*leading, offset + self.column)], mask=self.in_width, other=0).astype(jnp.float32)

    def store(self, values: Array, ref: Any, *leading: Any, offset: Any = 0) -> None:
        plgpu.store(ref.at[(*leading, self.row, offset + self.column)], values.astype(ref.dtype), mask=self.inside)
