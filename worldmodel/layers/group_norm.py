"""The layers of published image networks that need a whole picture, for one that may be split into strips."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from parallel.spatial import Strips
from worldmodel.kernels.attention import attend
from worldmodel.kernels.upsample_moments import Moments, moments_of, upsample_moments
from worldmodel.layers.convolution import Convolution, Image, Output
from worldmodel.layers.dense import Dense


def _inside(strip: Array, strips: Strips) -> Array:
    return strips.inside(strip.shape[1])[1:-1].astype(jnp.float32)


def moments_in(strip: Image, strips: Strips) -> Moments:
    return moments_of(strip, _inside(strip, strips))


def upsampled(convolution: Convolution, strip: Image, strips: Strips) -> tuple[Output, Moments]:
    """The convolution of the doubled strip, and what a group norm needs to know of that."""
    taps = convolution.taps()
    return upsample_moments(*strips.halo(strip.astype(taps.dtype)), _inside(strip, strips), taps, convolution.bias[...])


def group_normed(
    strip: Image, strips: Strips, groups: int, epsilon: float, scale: Array, shift: Array, moments: Moments | None
) -> Image:
    """One all-reduce, of two numbers a group. `scale` and `shift` are by channel, or by view and channel."""
    views, _, columns, channels = strip.shape
    own = moments_in(strip, strips) if moments is None else moments
    totals = strips.axis.sum(own.reshape(views, 2, groups, -1).sum(axis=-1))
    # A product in place of `repeat`, which XLA would fuse into the pass over the pixels, and so keep that from vectors.
    to_channels = np.eye(groups, dtype=np.float32).repeat(channels // groups, axis=1)
    means = jnp.matmul(totals / (strips.rows * columns * channels / groups), to_channels, precision="highest")
    mean, square = jnp.unstack(means, axis=1)
    gain = scale * jax.lax.rsqrt(jnp.maximum(square - mean**2, 0) + epsilon)
    offset = shift - mean * gain
    return (strip * gain[:, None, None] + offset[:, None, None]).astype(strip.dtype)


class GroupNorm(nnx.Module):
    def __init__(self, channels: int, groups: int, epsilon: float) -> None:
        self.groups, self.epsilon = groups, epsilon
        self.scale, self.bias = nnx.Param(jnp.ones(channels)), nnx.Param(jnp.zeros(channels))

    def __call__(self, strip: Image, strips: Strips, moments: Moments | None = None) -> Image:
        return group_normed(strip, strips, self.groups, self.epsilon, self.scale[...], self.bias[...], moments)


class ImageAttention(nnx.Module):
    """Every pixel attends to all of its view. One all-gather brings the other strips' keys and values."""

    def __init__(self, channels: int, heads: int, rngs: nnx.Rngs) -> None:
        self.heads = heads
        self.qkv_proj = Dense(channels, 3 * channels, rngs, narrow=True)
        self.out_proj = Dense(channels, channels, rngs, gain=0.1, narrow=True)

    def __call__(self, strip: Image, strips: Strips) -> Image:
        views, size = len(strip), strip.shape[-1] // self.heads
        queries, seen = jnp.split(self.qkv_proj(strip), [strip.shape[-1]], axis=-1)
        keys, values = jnp.split(strips.axis.gather(seen, along=1, total=strips.rows), 2, axis=-1)
        queries, keys, values = (
            each.reshape(views, -1, self.heads, size).swapaxes(1, 2) for each in (queries * size**-0.5, keys, values)
        )
        # JAX 0.10's GPU compiler fails if it fuses the cut of uneven strips into the product.
        queries, keys, values = jax.lax.optimization_barrier((queries, keys, values))
        mixed = attend(queries, keys, values, jnp.full(views, keys.shape[2]))
        return self.out_proj(mixed.swapaxes(1, 2).reshape(strip.shape))
