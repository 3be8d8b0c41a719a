"""A linear layer that multiplies in its weights' precision and adds up in float32."""

from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float

Precision = Literal["float32", "bfloat16"]


def in_precision(weights: list[Array], precision: str) -> list[Array]:
    """Layers multiply in the precision of their matrices. Biases, scales and positions stay as they are."""
    return [weight.astype(precision) if weight.ndim == 2 else weight for weight in weights]


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(left.astype(right.dtype), right, preferred_element_type=jnp.float32)


@jax.custom_vjp
def _narrow_product(rows: Array, weights: Array) -> Array:
    """JAX's own gradient would multiply in float32, and so lose two thirds of what bfloat16 gains.

    Under `vmap` this one works out a weight gradient for each sample, so pass a batch as more rows instead.
    """
    return _product(rows, weights)


def _forward(rows: Array, weights: Array) -> tuple[Array, tuple[Array, Array]]:
    rows = rows.astype(weights.dtype)
    return _product(rows, weights), (rows, weights)


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    rows, weights = saved
    cotangent = cotangent.astype(weights.dtype)
    return _product(cotangent, _transposed(weights)), _product(_transposed(rows), cotangent).astype(weights.dtype)


def _transposed(matrix: Array) -> Array:
    # XLA's CPU back end goes back to float32 for an operand that is transposed in name only.
    return jax.lax.platform_dependent(
        matrix, cpu=lambda matrix: with_layout_constraint(matrix.T, Layout((0, 1))), default=jnp.transpose
    )


_narrow_product.defvjp(_forward, _backward)


def initial_weights(rngs: nnx.Rngs, inputs: int, outputs: int, gain: float) -> nnx.Param:
    """With a gain of 1, the outputs start with the inputs' variance."""
    return nnx.Param(jax.random.normal(rngs.params(), (inputs, outputs)) * (gain / inputs**0.5))


class Dense(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, *, gain: float = 1.0, bias: bool = True) -> None:
        self.weights = initial_weights(rngs, inputs, outputs, gain)
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, rows: Float[Array, "*rows inputs"]) -> Float[Array, "*rows outputs"]:
        weights = self.weights[...]
        multiply = _product if weights.dtype == jnp.float32 else _narrow_product
        product = multiply(rows.reshape(-1, len(weights)), weights).reshape(*rows.shape[:-1], -1)
        return product if self.bias is None else product + self.bias[...]
