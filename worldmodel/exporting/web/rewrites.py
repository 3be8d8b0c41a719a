"""JAX's primitives that ONNX lacks, written in those that it has. A rewrite takes the operands and the parameters.

A random key is its two words, so the browser draws the very numbers that JAX does.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jaxtyping import Array

from worldmodel.exporting.web import indexing
from worldmodel.exporting.web.rules import Unsupported

# Of Threefry-2x32 (Salmon et al., 2011).
ROTATIONS, PARITY = ((13, 15, 26, 6), (17, 29, 16, 24)), 0x1BD11BDA
# Winitzki's constant, for a first guess at the inverse of erf.
WINITZKI = 0.147


def _threefry(keys: Array, counts: Array) -> list[Array]:
    """Of each key, and the counters that go with it, which have one more axis."""
    words = [keys[..., :1], keys[..., 1:], keys[..., :1] ^ keys[..., 1:] ^ np.uint32(PARITY)]
    first, second = words[0], counts + words[1]
    for group in range(5):
        for bits in ROTATIONS[group % 2]:
            first += second
            second = first ^ (second * np.uint32(2**bits) | second >> np.uint32(32 - bits))
        first, second = first + words[(group + 1) % 3], second + (words[(group + 2) % 3] + np.uint32(group + 1))
    return [first, second]


def _split(keys: Array, *, shape: tuple[int, ...]) -> Array:
    words = _threefry(keys, jnp.arange(math.prod(shape), dtype=jnp.uint32))
    return jnp.stack(words, axis=-1).reshape(*keys.shape[:-1], *shape, 2)


def _bits(keys: Array, *, bit_width: int, shape: tuple[int, ...], num_streams: int | None = None) -> Array:
    if num_streams not in (None, 1):
        raise Unsupported("random bits in several streams")
    first, second = _threefry(keys, jnp.arange(math.prod(shape), dtype=jnp.uint32))
    return (first ^ second).astype(f"uint{bit_width}").reshape([*keys.shape[:-1], *shape])


def _bitcast(bits: Array, *, new_dtype: Any) -> Array:
    if bits.dtype.itemsize != 4 or np.dtype(new_dtype).itemsize != 4 or bits.dtype == np.float32:
        raise Unsupported(f"a bitcast from {bits.dtype} to {new_dtype}")
    if new_dtype != np.float32:
        return bits.astype(new_dtype)
    bits = bits.astype(jnp.int32)
    exponent, fraction = jax.lax.shift_right_logical(bits, 23) & 255, (bits & 2**23 - 1) / 2**23
    powers = np.exp2(np.arange(256).clip(1, 254) - 127.0).astype(np.float32)
    return jnp.where(bits < 0, -1, 1) * (fraction + (exponent > 0)) * jnp.asarray(powers)[exponent]


def _erf_inv(values: Array, **_: Any) -> Array:
    """The guess is within 0.2%. Newton's method mends it, or erfc's series where erf has no digits left."""
    logs = jnp.log((1 - values) * (1 + values))
    half = 2 / (np.pi * WINITZKI) + logs / 2
    guess = jnp.sign(values) * jnp.sqrt(jnp.maximum(jnp.sqrt(half**2 - logs / WINITZKI) - half, 0))
    better = guess - (jax.lax.erf(guess) - values) * jnp.exp(guess**2) * (np.pi**0.5 / 2)
    small = 1 / (2 * guess**2)
    series = (1 - small * (1 - 3 * small * (1 - 2.5 * small))) / (np.pi**0.5 * jnp.abs(guess))
    tail = jnp.sign(values) * jnp.sqrt(jnp.log(series / (1 - jnp.abs(values))))
    return jnp.where(jnp.abs(values) < 0.9999, better, tail)


def _atan2(down: Array, across: Array) -> Array:
    angle = jnp.arctan(jnp.where(down == 0, 0, down / across))
    return jnp.where(across < 0, angle + jnp.where(down < 0, -np.pi, np.pi), angle)


def _power(base: Array, *, y: int) -> Array:
    product = functools.reduce(jnp.multiply, [base] * abs(y)) if y else jnp.ones_like(base)
    return 1 / product if y < 0 else product


def _shift_right(values: Array, bits: Array) -> Array:
    if values.dtype.kind == "u":
        return jax.lax.shift_right_logical(values, bits)
    signs = -(values < 0).astype(values.dtype)
    return jax.lax.shift_right_logical(values ^ signs, bits) ^ signs


def _sort(*operands: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    if num_keys > 1 or operands[0].dtype == np.uint32:
        raise Unsupported("a sort by several keys, or by uint32")
    last = [jnp.moveaxis(each, dimension, -1) for each in operands]
    order = jax.lax.top_k(-last[0] if last[0].dtype == np.float32 else ~last[0].astype(jnp.int32), last[0].shape[-1])[1]
    return [jnp.moveaxis(jnp.take_along_axis(each, order, -1, mode="clip"), -1, dimension) for each in last]


def _windows(values: Array, join: Callable[..., Array], fill: Any, given: dict[str, Any]) -> Array:
    if max(*given["base_dilation"], *given["window_dilation"]) > 1:
        raise Unsupported("a dilated window")
    padded = jax.lax.pad(values, jnp.asarray(fill, values.dtype), [(*ends, 0) for ends in given["padding"]])
    sizes, strides = given["window_dimensions"], given["window_strides"]
    ends = np.subtract(padded.shape, sizes) + 1
    corners = itertools.product(*map(range, sizes))
    return functools.reduce(join, (jax.lax.slice(padded, at, np.add(at, ends).tolist(), strides) for at in corners))


def _extreme(dtype: Any, sign: int) -> Any:
    return sign * np.inf if dtype.kind == "f" else (np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min)


def _reduce_window(values: Array, first: Array, *, jaxpr: Any, consts: Any, **given: Any) -> list[Array]:
    join = jnp.vectorize(lambda *pair: jaxpr_as_fun(ClosedJaxpr(jaxpr, consts))(*pair)[0])
    return [join(_windows(values, join, first, given), first)]


def spread_out(values: Array, fill: Array, *, padding_config: Any) -> Array:
    """A pad between the values too."""
    for axis, (_, _, between) in enumerate(padding_config):
        if between:
            apart = jnp.stack([values, *[jnp.full_like(values, fill)] * between], axis + 1)
            values = jax.lax.slice_in_dim(jax.lax.collapse(apart, axis, axis + 2), 0, -between, axis=axis)
    return jax.lax.pad(values, fill, [(before, after, 0) for before, after, _ in padding_config])


def _parts(values: Array, *, sizes: Any, axis: int) -> list[Array]:
    ends = np.cumsum([0, *sizes]).tolist()
    return [jax.lax.slice_in_dim(values, start, end, axis=axis) for start, end in itertools.pairwise(ends)]


def _scan(*operands: Array, jaxpr: Any, length: int, reverse: bool, **given: Any) -> list[Array]:
    consts, carried = scan_counts(given)
    fixed, first, inputs = operands[:consts], operands[consts : consts + carried], operands[consts + carried :]
    outputs = [jnp.zeros((length, *each.shape), each.dtype) for each in jaxpr.out_avals[carried:]]

    def one(state: Any) -> Any:
        number, carry, outputs = state
        at = length - 1 - number if reverse else number
        results = jaxpr_as_fun(jaxpr)(
            *fixed, *carry, *(jax.lax.dynamic_index_in_dim(each, at, 0, False) for each in inputs)
        )
        pairs = zip(outputs, results[carried:], strict=True)
        return number + 1, results[:carried], [jax.lax.dynamic_update_index_in_dim(*each, at, 0) for each in pairs]

    _, carry, outputs = jax.lax.while_loop(lambda state: state[0] < length, one, (jnp.int32(0), [*first], outputs))
    return [*carry, *outputs]


def scan_counts(given: dict[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried. JAX 0.11 keeps those in a tree."""
    if "num_consts" in given:
        return given["num_consts"], given["num_carry"]
    consts, carried, _ = given["ft_in"].unpack()
    return len(consts), len(carried)


SCATTERS = {"scatter": "none", "scatter-add": "add", "scatter-mul": "mul", "scatter-min": "min", "scatter-max": "max"}
REWRITES: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(indexing.scatter, reduction=each) for name, each in SCATTERS.items()},
    "gather": indexing.gather,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "random_seed": lambda seeds, **_: jnp.stack([jnp.zeros_like(seeds), seeds], axis=-1).astype(jnp.uint32),
    "random_split": _split,
    "random_fold_in": lambda keys, numbers: jnp.concatenate(_threefry(keys, numbers[..., None]), axis=-1),
    "random_bits": _bits,
    "bitcast_convert_type": _bitcast,
    "erf_inv": _erf_inv,
    "erfc": lambda values: 1 - jax.lax.erf(values),
    "atan2": _atan2,
    "integer_pow": _power,
    "square": lambda values: values * values,
    "rsqrt": lambda values, **_: 1 / jnp.sqrt(values),
    "exp2": lambda values, **_: jnp.exp(values * np.log(2)),
    "log1p": lambda values, **_: jnp.where(jnp.abs(values) < 1e-3, values - values**2 / 2, jnp.log(1 + values)),
    "expm1": lambda values, **_: jnp.where(jnp.abs(values) < 1e-3, values + values**2 / 2, jnp.exp(values) - 1),
    "is_finite": lambda values: jnp.abs(values) < np.inf,
    "ne": lambda left, right: ~(left == right),
    "clamp": lambda low, values, high: jnp.minimum(jnp.maximum(values, low), high),
    "shift_right_arithmetic": _shift_right,
    "sort": _sort,
    "reduce_window": _reduce_window,
    "reduce_window_sum": lambda values, **given: _windows(values, jnp.add, 0, given),
    "reduce_window_max": lambda values, **given: _windows(values, jnp.maximum, _extreme(values.dtype, -1), given),
    "reduce_window_min": lambda values, **given: _windows(values, jnp.minimum, _extreme(values.dtype, 1), given),
    "cummax": lambda values, *, axis, reverse: jax.lax.associative_scan(jnp.maximum, values, reverse, axis),
    "cummin": lambda values, *, axis, reverse: jax.lax.associative_scan(jnp.minimum, values, reverse, axis),
    "cumprod": lambda values, *, axis, reverse: jax.lax.associative_scan(jnp.multiply, values, reverse, axis),
    "split": _parts,
    "stack": lambda *parts, axis: jnp.concatenate([jnp.expand_dims(each, axis) for each in parts], axis),
    "unstack": lambda values, *, axis: [
        each.squeeze(axis) for each in _parts(values, sizes=[1] * values.shape[axis], axis=axis)
    ],
    "tile": lambda values, *, reps: jnp.broadcast_to(
        jnp.expand_dims(values, range(0, 2 * values.ndim, 2)), [*itertools.chain(*zip(reps, values.shape, strict=True))]
    ).reshape(np.multiply(reps, values.shape)),
    "scan": _scan,
    # One device is all of every mesh axis.
    "axis_index": lambda **_: jnp.int32(0),
}
