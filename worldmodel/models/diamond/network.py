"""DIAMOND's U-Net, with the rows shared among the chips of `seq`. Its parts are named as in its checkpoints."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from parallel.axis import Axis
from parallel.spatial import Strips
from worldmodel.core.parameters import Buffer
from worldmodel.kernels.upsample_moments import Moments
from worldmodel.layers.convolution import Convolution, Image, Output
from worldmodel.layers.dense import Dense
from worldmodel.layers.group_norm import GroupNorm, ImageAttention, group_normed, moments_in, upsampled
from worldmodel.layers.remat import rematerialised
from worldmodel.models.diamond.config import GROUP_SIZE, HEAD_SIZE, Diffusion

Condition = Float[Array, "views width"]
EPSILON = 1e-5


def _groups(channels: int) -> int:
    return max(1, channels // GROUP_SIZE)


class AdaGroupNorm(nnx.Module):
    def __init__(self, channels: int, condition_width: int, rngs: nnx.Rngs) -> None:
        self.linear = Dense(condition_width, 2 * channels, rngs, gain=0.3)

    def __call__(self, strip: Image, condition: Condition, strips: Strips, moments: Moments | None = None) -> Image:
        scale, shift = jnp.split(self.linear(condition), 2, axis=-1)
        return group_normed(strip, strips, _groups(strip.shape[-1]), EPSILON, 1 + scale, shift, moments)


class ResBlock(nnx.Module):
    def __init__(self, inputs: int, outputs: int, condition_width: int, attends: bool, rngs: nnx.Rngs) -> None:
        self.proj = Dense(inputs, outputs, rngs, narrow=True) if inputs != outputs else None
        self.norm1, self.conv1 = AdaGroupNorm(inputs, condition_width, rngs), Convolution(inputs, outputs, rngs)
        self.norm2 = AdaGroupNorm(outputs, condition_width, rngs)
        self.conv2 = Convolution(outputs, outputs, rngs, gain=0.1)
        self.attn_norm = GroupNorm(outputs, _groups(outputs), EPSILON) if attends else None
        self.attn = ImageAttention(outputs, outputs // HEAD_SIZE, rngs) if attends else None

    def __call__(self, strip: Image, moments: Moments, condition: Condition, strips: Strips) -> Output:
        inner = self.conv1(jax.nn.silu(self.norm1(strip, condition, strips, moments)), strips)
        inner = self.conv2(jax.nn.silu(self.norm2(inner, condition, strips)), strips)
        strip = inner + (self.proj(strip) if self.proj else strip)
        if self.attn and self.attn_norm:
            # Unlike in other networks, what attention adds to is the normed stream.
            strip = self.attn_norm(strip, strips)
            strip += self.attn(strip, strips)
        return strip


# A strip with its moments. A skip connection's were worked out on the way down, and serve again on the way up.
Measured = tuple[Array, Moments]


class ResBlocks(nnx.Module):
    def __init__(self, widths: Sequence[tuple[int, int]], condition_width: int, attends: bool, rngs: nnx.Rngs) -> None:
        self.resblocks = nnx.List(ResBlock(*each, condition_width, attends, rngs) for each in widths)

    def __call__(
        self, given: Measured, condition: Condition, strips: Strips, skipped: list[Measured] | None = None
    ) -> list[Measured]:
        """What it is given, and then each block's result."""
        results, one = [given], rematerialised(lambda block, *inputs: block(*inputs, strips))
        for block in self.resblocks:
            parts = [results[-1], *([skipped.pop()] if skipped else [])]
            strip = one(block, *(jnp.concatenate(each, axis=-1) for each in zip(*parts, strict=True)), condition)
            results.append((strip, moments_in(strip, strips)))
        return results


class UNet(nnx.Module):
    def __init__(self, config: Diffusion, rngs: nnx.Rngs) -> None:
        widths, condition, downs, ups = config.widths, config.condition_width, [], []
        for level, (width, depth) in enumerate(zip(widths, config.depths, strict=True)):
            finer, attends = widths[max(level - 1, 0)], level in config.attends_at
            downs.append(ResBlocks([(finer, width), *[(width, width)] * (depth - 1)], condition, attends, rngs))
            ups.append(ResBlocks([*[(2 * width, width)] * depth, (finer + width, finer)], condition, attends, rngs))
        self.d_blocks, self.u_blocks = nnx.List(downs), nnx.List(ups[::-1])
        self.mid_blocks = ResBlocks([(widths[-1], widths[-1])] * 2, condition, True, rngs)
        self.downsamples = nnx.List(Convolution(width, width, rngs) for width in widths[:-1])
        self.upsamples = nnx.List(Convolution(width, width, rngs) for width in widths[-2::-1])

    def __call__(self, strip: Image, condition: Condition, strips: Strips) -> Image:
        skipped = self.d_blocks[0]((strip, moments_in(strip, strips)), condition, strips)
        for halve, blocks in zip(self.downsamples, list(self.d_blocks)[1:], strict=True):
            strip, strips = halve.strided(skipped[-1][0], strips), strips.resized(strips.rows // 2)
            skipped += blocks((strip, moments_in(strip, strips)), condition, strips)
        last = self.u_blocks[0](self.mid_blocks(skipped[-1], condition, strips)[-1], condition, strips, skipped)[-1]
        for double, blocks in zip(self.upsamples, list(self.u_blocks)[1:], strict=True):
            last, strips = upsampled(double, last[0], strips), strips.resized(2 * strips.rows)
            last = blocks(last, condition, strips, skipped)[-1]
        return last[0]


class FourierFeatures(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.weight = Buffer(jax.random.normal(rngs.params(), (1, width // 2)))

    def __call__(self, level: Float[Array, " views"]) -> Condition:
        phases = 2 * math.pi * level[:, None] * self.weight[...]
        return jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], axis=-1)


class InnerModel(nnx.Module):
    def __init__(self, config: Diffusion, channels: int, frames: int, rngs: nnx.Rngs) -> None:
        """It sees that many `frames`, beside the noisy one."""
        width, condition = config.widths[0], config.condition_width
        self.cell = 2 ** (len(config.widths) - 1)
        self.noise_emb = FourierFeatures(condition, rngs)
        self.noise_cond_emb = FourierFeatures(condition, rngs) if config.takes_context_sigma else None
        self.cond_proj = nnx.List(Dense(condition, condition, rngs) for _ in range(2))
        self.conv_in, self.unet = Convolution((frames + 1) * channels, width, rngs), UNet(config, rngs)
        self.norm_out = GroupNorm(width, _groups(width), EPSILON)
        self.conv_out = Convolution(width, channels, rngs, gain=0.01)

    def __call__(self, image: Image, levels: tuple[Array, Array], actions: Condition | float, axis: Axis) -> Output:
        """Whole pictures in and out. `levels` are those of the noise, in the last frame and in the context."""
        embedded = self.noise_emb(levels[0]) + (self.noise_cond_emb(levels[1]) if self.noise_cond_emb else 0) + actions
        condition = self.cond_proj[1](jax.nn.silu(self.cond_proj[0](embedded)))
        (_, rows, columns, _), cells = image.shape, math.ceil(image.shape[1] / self.cell)
        strips, height = Strips(axis, rows), axis.share_size(cells) * self.cell
        is_inside = strips.inside(height)[1:-1, None, None]
        strip = jnp.where(is_inside, self.conv_in(axis.share(image, along=1, size=height), strips), 0)
        # To the U-Net alone, the zeros that fill its last cells are part of the picture.
        strip = jnp.pad(strip, ((0, 0), (0, 0), (0, -columns % self.cell), (0, 0)))
        strip = self.unet(strip, condition, strips.resized(cells * self.cell))[:, :, :columns]
        strip = self.conv_out(jnp.where(is_inside, jax.nn.silu(self.norm_out(strip, strips)), 0), strips)
        return axis.gather(strip, along=1, total=rows).astype(jnp.float32)
