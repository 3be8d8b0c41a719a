"""Gated residual, RMS norm and adaLN modulation: everything between one matmul of a DiT and the next."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Float

from worldmodel.kernels.backend import EPSILON, dispatch, rows_per_block, single_pass_cost

Tokens = Float[Array, "*frames tokens width"]
Modulation = Float[Array, "*frames 3 width"]


def residual_norm(stream: Tokens, update: Tokens, modulation: Modulation) -> tuple[Tokens, Tokens]:
    """Returns `stream + gate * update`, and that sum normalised, scaled and shifted.

    The rows of `modulation` are the gate, the scale less one, and the shift.
    """
    return dispatch(reference, kernel, stream, update, modulation)


def reference(stream: Tokens, update: Tokens, modulation: Modulation) -> tuple[Tokens, Tokens]:
    modulation = modulation.astype(jnp.float32)
    gate, scale, shift = modulation[..., 0:1, :], modulation[..., 1:2, :], modulation[..., 2:3, :]
    total = stream.astype(jnp.float32) + gate * update.astype(jnp.float32)
    normed = total * jax.lax.rsqrt(jnp.mean(total * total, axis=-1, keepdims=True) + EPSILON)
    return total.astype(stream.dtype), (normed * (1 + scale) + shift).astype(stream.dtype)


def kernel(stream: Tokens, update: Tokens, modulation: Modulation, *, interpret: Any) -> tuple[Tokens, Tokens]:
    def body(stream_ref: Any, update_ref: Any, modulation_ref: Any, total_ref: Any, normed_ref: Any) -> None:
        total_ref[...], normed_ref[...] = reference(stream_ref[...], update_ref[...], modulation_ref[...])

    shape = stream.shape
    stream, update, modulation = (array.reshape(-1, *array.shape[-2:]) for array in (stream, update, modulation))
    frames, tokens, width = stream.shape
    rows = rows_per_block(tokens, width)
    token_block = pl.BlockSpec((1, rows, width), lambda frame, block: (frame, block, 0))
    # Its index doesn't change within a frame, so it is fetched once a frame.
    frame_block = pl.BlockSpec((1, 3, width), lambda frame, block: (frame, 0, 0))
    result = jax.ShapeDtypeStruct(stream.shape, stream.dtype)
    total, normed = pl.pallas_call(
        body,
        out_shape=(result, result),
        grid=(frames, pl.cdiv(tokens, rows)),
        in_specs=[token_block, token_block, frame_block],
        out_specs=(token_block, token_block),
        cost_estimate=single_pass_cost([stream, update, modulation, result, result], 7 * stream.size, frames * tokens),
        interpret=interpret,
        name="residual_norm",
    )(stream, update, modulation)
    return total.reshape(shape), normed.reshape(shape)
