"""XLA's gather and scatter, as taking and putting rows of a flattened array, which is all that ONNX does quickly."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jaxtyping import Array

take_rows, put_rows = Primitive("take_rows"), Primitive("put_rows")
take_rows.def_abstract_eval(lambda rows, places: ShapedArray((*places.shape, rows.shape[1]), rows.dtype))
put_rows.def_abstract_eval(lambda rows, places, new, reduction: ShapedArray(rows.shape, rows.dtype))
take_rows.def_impl(lambda rows, places: np.asarray(rows)[places])


def _corners(shape: Any, indices: Array, indexed: Any, batch: Any, batch_in_indices: Any) -> list[Any]:
    """Where each window begins, along each axis of the operand."""
    corners: list[Any] = [0] * len(shape)
    for at, axis in enumerate(indexed):
        corners[axis] = indices[..., at].astype(jnp.int32)
    for axis, along in zip(batch, batch_in_indices, strict=True):
        corners[axis] = jax.lax.broadcasted_iota(jnp.int32, indices.shape[:-1], along)
    return corners


def _rows(shape: Any, sizes: Any, corners: list[Any], windows: tuple[int, ...]) -> tuple[Array, int, Any]:
    """The rows that each window covers once it is clamped, the length of a row, and which windows needed no clamping.

    A row is as many of the last axes as a window takes whole.
    """
    cut = max((axis + 1 for axis, side in enumerate(shape) if sizes[axis] < side), default=0)
    first: Any = jnp.zeros(windows, jnp.int32)
    is_inside: Any = jnp.ones(windows, bool)
    for axis, corner in enumerate(corners):
        if not isinstance(corner, int):
            clamped = jnp.clip(corner, 0, shape[axis] - sizes[axis])
            first, is_inside = first + clamped * math.prod(shape[axis + 1 : cut]), is_inside & (clamped == corner)
    within = np.ravel_multi_index(np.indices(sizes[:cut]), shape[:cut]).ravel() if cut else np.zeros(1)
    return first[..., None] + within.astype(np.int32), math.prod(shape[cut:]), is_inside


def gather(
    operand: Array, indices: Array, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, **rest: Any
) -> Array:
    numbers, windows = dimension_numbers, indices.shape[:-1]
    batches = numbers.operand_batching_dims, numbers.start_indices_batching_dims
    corners = _corners(operand.shape, indices, numbers.start_index_map, *batches)
    places, length, is_inside = _rows(operand.shape, slice_sizes, corners, windows)
    if math.prod(windows) == 1:
        taken = jax.lax.dynamic_slice(
            operand, [jnp.reshape(each, ()) for each in corners], slice_sizes, allow_negative_indices=False
        )
    else:
        taken = take_rows.bind(operand.reshape(-1, length), places.ravel())
    if mode == jax.lax.GatherScatterMode.FILL_OR_DROP:
        taken = jnp.where(
            is_inside[..., None], taken.reshape(*windows, -1), jnp.asarray(rest["fill_value"], operand.dtype)
        )
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    taken = taken.reshape([*windows, *(size for axis, size in enumerate(slice_sizes) if axis not in dropped)])
    return jnp.moveaxis(taken, range(len(windows), taken.ndim), numbers.offset_dims)


def scatter(
    operand: Array, indices: Array, updates: Array, *, reduction: str, dimension_numbers: Any, mode: Any, **_: Any
) -> Array:
    numbers, windows = dimension_numbers, indices.shape[:-1]
    updates = jnp.moveaxis(updates, numbers.update_window_dims, range(len(windows), updates.ndim))
    dropped, sides = (
        (*numbers.inserted_window_dims, *numbers.operand_batching_dims),
        iter(updates.shape[len(windows) :]),
    )
    sizes = [1 if axis in dropped else next(sides) for axis in range(operand.ndim)]
    batches = numbers.operand_batching_dims, numbers.scatter_indices_batching_dims
    corners = _corners(operand.shape, indices, numbers.scatter_dims_to_operand_dims, *batches)
    places, length, is_inside = _rows(operand.shape, sizes, corners, windows)
    rows, new = operand.reshape(-1, length), updates.reshape(-1, length)
    if mode != jax.lax.GatherScatterMode.FILL_OR_DROP:
        return put_rows.bind(rows, places.ravel(), new, reduction=reduction).reshape(operand.shape)
    # What is dropped goes into a spare row.
    places = jnp.where(is_inside[..., None], places, len(rows)).ravel()
    return put_rows.bind(jnp.concatenate([rows, rows[:1]]), places, new, reduction=reduction)[:-1].reshape(
        operand.shape
    )


def dynamic_update_slice(operand: Array, update: Array, *corner: Array) -> Array:
    places, length, _ = _rows(operand.shape, update.shape, [each.astype(jnp.int32) for each in corner], ())
    rows = put_rows.bind(operand.reshape(-1, length), places, update.reshape(-1, length), reduction="none")
    return rows.reshape(operand.shape)
