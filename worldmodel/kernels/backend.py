"""Which implementation of an operation gets traced, and what all the kernels share."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import jax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

Backend = Literal["reference", "tpu", "interpreter"]

EPSILON = 1e-6
# A block of this many float32 values is 512 KiB, so that a few, double-buffered, fit the smallest TPU's VMEM.
BLOCK_VALUES = 128 * 1024
SUBLANES, LANES = 16, 128

_current: contextvars.ContextVar[Backend] = contextvars.ContextVar("backend", default="reference")


def backend_for(platform: str) -> Backend:
    return "tpu" if platform == "tpu" else "reference"


@contextlib.contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Applies to whatever is traced inside the block, so it belongs within the function given to `jit`."""
    token = _current.set(backend)
    try:
        yield
    finally:
        _current.reset(token)


def dispatch(reference: Callable[..., Any], kernel: Callable[..., Any], *operands: jax.Array) -> Any:
    """Runs the current back end. A kernel's gradient is the reference's, recomputed from the operands."""
    backend = _current.get()
    if backend == "reference":
        return reference(*operands)
    forward = functools.partial(kernel, interpret=pltpu.InterpretParams() if backend == "interpreter" else False)
    operation = jax.custom_vjp(lambda *operands: forward(*operands))
    operation.defvjp(
        lambda *operands: (forward(*operands), operands),
        lambda operands, cotangent: jax.vjp(reference, *operands)[1](cotangent),
    )
    return operation(*operands)


def rows_per_block(rows: int, width: int) -> int:
    """All the rows if they fit, or else a whole number of the TPU's tiles."""
    fitting = max(SUBLANES, BLOCK_VALUES // (math.ceil(width / LANES) * LANES) // SUBLANES * SUBLANES)
    return min(rows, fitting)


def single_pass_cost(arrays: Sequence[Any], flops: int, transcendentals: int) -> pl.CostEstimate:
    """The cost of a kernel that reads or writes each of `arrays` exactly once."""
    moved = sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
    return pl.CostEstimate(flops=flops, transcendentals=transcendentals, bytes_accessed=moved)
