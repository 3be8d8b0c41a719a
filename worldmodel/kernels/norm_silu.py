"""RMS norm over channels, then SiLU: everything between two convolutions of a codec."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Float

from worldmodel.kernels.backend import EPSILON, dispatch, rows_per_block, single_pass_cost

Features = Float[Array, "*pixels channels"]
PerChannel = Float[Array, " channels"]


def norm_silu(features: Features, scale: PerChannel, shift: PerChannel) -> Features:
    """Each pixel is normalised by itself, so a strip of an image needs nothing from the other strips."""
    return dispatch(reference, kernel, features, scale, shift)


def reference(features: Features, scale: PerChannel, shift: PerChannel) -> Features:
    wide = features.astype(jnp.float32)
    normed = wide * jax.lax.rsqrt(jnp.mean(wide * wide, axis=-1, keepdims=True) + EPSILON)
    return jax.nn.silu(normed * scale.astype(jnp.float32) + shift.astype(jnp.float32)).astype(features.dtype)


def kernel(features: Features, scale: PerChannel, shift: PerChannel, *, interpret: Any) -> Features:
    def body(features_ref: Any, scale_ref: Any, shift_ref: Any, result_ref: Any) -> None:
        result_ref[...] = reference(features_ref[...], scale_ref[...], shift_ref[...])

    channels = features.shape[-1]
    flat = features.reshape(-1, channels)
    rows = rows_per_block(len(flat), channels)
    pixel_block = pl.BlockSpec((rows, channels), lambda block: (block, 0))
    channel_block = pl.BlockSpec((1, channels), lambda block: (0, 0))
    return pl.pallas_call(
        body,
        out_shape=jax.ShapeDtypeStruct(flat.shape, flat.dtype),
        grid=(pl.cdiv(len(flat), rows),),
        in_specs=[pixel_block, channel_block, channel_block],
        out_specs=pixel_block,
        cost_estimate=single_pass_cost([flat, scale, shift, flat], 8 * flat.size, flat.size + len(flat)),
        interpret=interpret,
        name="norm_silu",
    )(flat, scale[None], shift[None]).reshape(features.shape)
