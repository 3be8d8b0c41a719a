"""Convolutions over an image that may be split into strips, and the reshapes that trade pixels for channels."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from parallel.spatial import Strips
from worldmodel.kernels.backend import current_backend
from worldmodel.kernels.convolution import convolved, correlated
from worldmodel.kernels.norm_silu import norm_silu
from worldmodel.kernels.residual_block import is_fused, residual_block
from worldmodel.kernels.upsample_conv import upsample_conv
from worldmodel.layers.dense import Dense, initial_weights

Image = Float[Array, "views rows columns channels"]
# What is made of one, when its sides or its channels differ.
Output = Float[Array, "views output_rows output_columns outputs"]


def fold(image: Array, size: int) -> Array:
    """`[..., rows, columns, channels]` with each `size`×`size` patch moved into the channels. Edges repeat to fit."""
    *batch, rows, columns, channels = image.shape
    if rows % size or columns % size:
        image = jnp.pad(image, [*[(0, 0)] * len(batch), (0, -rows % size), (0, -columns % size), (0, 0)], mode="edge")
    patches = image.reshape(*batch, -(-rows // size), size, -(-columns // size), size, channels).swapaxes(-3, -4)
    return patches.reshape(*patches.shape[:-3], size * size * channels)


def unfold(image: Array, size: int) -> Array:
    """The inverse of `fold`, also called a pixel shuffle."""
    *batch, rows, columns, _ = image.shape
    patches = image.reshape(*batch, rows, columns, size, size, -1).swapaxes(-3, -4)
    return patches.reshape(*batch, rows * size, columns * size, -1)


class Convolution(nnx.Module):
    """3×3, with zeros beyond the image. The result is in the weights' precision."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, *, gain: float = 1.0) -> None:
        # A product of each 3×3 patch, which is how Muon and int8 treat it.
        self.weights = initial_weights(rngs, 9 * inputs, outputs, gain, ("taps", "channels"))
        self.bias = nnx.Param(jnp.zeros(outputs))

    def taps(self) -> Float[Array, "3 3 inputs outputs"]:
        return self.weights[...].reshape(3, 3, -1, len(self.bias[...]))

    def __call__(self, strip: Image, strips: Strips) -> Output:
        weights = self.taps()
        return convolved(strips.with_halo(strip.astype(weights.dtype)), weights, self.bias[...])

    def strided(self, strip: Image, strips: Strips, first: int = 0) -> Output:
        """At every second pixel, from row and column `first`. Both sides of the strip must be even."""
        weights = self.taps()
        rows = strips.with_halo(strip.astype(weights.dtype))[:, first : strip.shape[1] + 1 + first]
        padding, names = ((0, 0), (1 - first, first)), ("NHWC", "HWIO", "NHWC")
        result = jax.lax.conv_general_dilated(rows, weights, (2, 2), padding, dimension_numbers=names)
        return (result + self.bias[...]).astype(result.dtype)


class NormSilu(nnx.Module):
    def __init__(self, channels: int) -> None:
        self.scale = nnx.Param(jnp.ones(channels))
        self.shift = nnx.Param(jnp.zeros(channels))

    def __call__(self, image: Image) -> Output:
        return norm_silu(image, self.scale[...], self.shift[...])


class Upsample(nnx.Module):
    """Doubles the rows and columns, then a convolution, a norm and SiLU."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.convolution = Convolution(inputs, outputs, rngs)
        self.after = NormSilu(outputs)

    def __call__(self, strip: Image, strips: Strips) -> Output:
        weights = self.convolution.taps()
        vectors = jnp.stack([self.convolution.bias[...], self.after.scale[...], self.after.shift[...]])
        return upsample_conv(*strips.halo(strip.astype(weights.dtype)), weights, vectors)


class ResidualBlock(nnx.Module):
    def __init__(self, channels: int, rngs: nnx.Rngs) -> None:
        self.before = NormSilu(channels)
        self.convolution = Convolution(channels, channels, rngs)
        self.between = NormSilu(channels)
        self.mix = Dense(channels, channels, rngs, gain=0.1, narrow=True)

    def __call__(self, strip: Image, strips: Strips) -> Output:
        if is_fused(strip):
            return self._fused(strip, strips)
        inner = self.between(self.convolution(self.before(strip), strips))
        if current_backend().platform != "gpu":
            return strip + self.mix(inner)
        # As a 1×1 convolution, into which cuDNN fuses both sums. After a product they take a pass of their own.
        mix: Any = self.mix
        mixed = correlated(inner, mix.weights[...][None, None], columns=0)
        return strip + (mixed + mix.bias[...].astype(mixed.dtype))

    def _fused(self, strip: Image, strips: Strips) -> Output:
        before, convolution, between, mix = self.before, self.convolution, self.between, self.mix
        parts: list[Any] = [before.scale, before.shift, convolution.bias, between.scale, between.shift, mix.bias]
        weights, vectors = convolution.taps(), jnp.stack([part[...] for part in parts])
        strip, inside = strip.astype(weights.dtype), strips.inside(strip.shape[1]).astype(jnp.float32)
        above, below = strips.neighbours(strip)
        return residual_block(above, strip, below, inside, weights, mix.weights[...], vectors)
