"""A 3×3 convolution of a strip with its halo. Left and right of the image there are zeros."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from worldmodel.kernels import winograd
from worldmodel.kernels.backend import current_backend
from worldmodel.kernels.dispatch import dispatch
from worldmodel.kernels.op import Kernel, Op
from worldmodel.kernels.rows import Weights

WithHalo = Float[Array, "views rows_with_halo columns inputs"]
Bias = Float[Array, " outputs"]
Result = Float[Array, "views rows columns outputs"]


def convolved(with_halo: WithHalo, weights: Weights, bias: Bias) -> Result:
    return dispatch(OP, with_halo, weights, bias)


def direct(with_halo: WithHalo, weights: Weights, bias: Bias) -> Result:
    """XLA's own."""
    result = (_with_plain_gradient if current_backend().platform == "cpu" else correlated)(with_halo, weights)
    return (result + bias).astype(result.dtype)


def correlated(image: Array, taps: Array, rows: int = 0, columns: int = 1) -> Array:
    """With that many rows and columns of zeros on either side."""
    padding = (rows, rows), (columns, columns)
    return jax.lax.conv_general_dilated(image, taps, (1, 1), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


@jax.custom_vjp
def _with_plain_gradient(with_halo: WithHalo, weights: Weights) -> Result:
    """JAX's own gradient has convolutions with their axes in other orders. In a loop, a CPU takes 30 times as long."""
    return correlated(with_halo, weights)


def _gradients(operands: tuple[WithHalo, Weights], cotangent: Result) -> tuple[WithHalo, Weights]:
    with_halo, weights = operands
    by_tap = correlated(with_halo.swapaxes(0, 3), cotangent.transpose(1, 2, 0, 3))
    return correlated(cotangent, weights[::-1, ::-1].swapaxes(2, 3), rows=2), by_tap.transpose(1, 2, 0, 3)


_with_plain_gradient.defvjp(lambda *operands: (correlated(*operands), operands), _gradients)


def by_winograd(with_halo: WithHalo, weights: Weights, bias: Bias, *, interpret: bool) -> Result:
    return winograd.convolved(with_halo, weights, bias)


def by_taps(with_halo: WithHalo, weights: Weights, bias: Bias, *, interpret: bool) -> Result:
    """One product gives every tap's share of the few outputs, so that the wide image is read once."""
    (rows, columns), outputs = with_halo[:, 2:].shape[1:3], len(bias)
    shares = jnp.pad(
        with_halo @ weights.transpose(2, 0, 1, 3).reshape(-1, 9 * outputs), ((0, 0), (0, 0), (1, 1), (0, 0))
    )
    each = enumerate(np.ndindex(3, 3))
    return bias + sum(shares[:, y : y + rows, x : x + columns, at * outputs :][..., :outputs] for at, (y, x) in each)


def _has_few_outputs(with_halo: WithHalo, weights: Weights, bias: Bias) -> bool:
    return weights.dtype == jnp.float32 and 9 * weights.shape[3] <= weights.shape[2]


def like_weights(normal: np.ndarray) -> np.ndarray:
    return normal / math.prod(normal.shape[:-1]) ** 0.5


OP = Op(
    "convolution",
    direct,
    (
        Kernel("winograd", ("cpu",), by_winograd, lambda with_halo, weights, bias: winograd.suits(weights)),
        Kernel("by_taps", ("cpu",), by_taps, _has_few_outputs),
    ),
    shared=2,
    examples=lambda with_halo, weights, bias: [(with_halo, like_weights(weights), bias)],
)
