"""Stable Diffusion's VAE (Rombach et al., 2022), which diffusers calls AutoencoderKL. A latent is its mean."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from parallel.spatial import Strips
from worldmodel.codecs.published import Published, PublishedConfig
from worldmodel.core.errors import UserError, require_positive
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec
from worldmodel.kernels.upsample_moments import Moments
from worldmodel.layers.convolution import Convolution, Image, Output
from worldmodel.layers.dense import Dense
from worldmodel.layers.group_norm import GroupNorm, ImageAttention, upsampled
from worldmodel.layers.remat import rematerialised

EPSILON = 1e-6


@register("sd-vae")
@dataclasses.dataclass(frozen=True)
class SDVAEConfig(PublishedConfig):
    """Stable Diffusion's VAE. --codec-from gives it its weights."""

    widths: tuple[int, ...] = (128, 256, 512, 512)
    """Channels at each level, from the finest. Each further level halves the latent's size."""
    blocks: int = 2
    """Residual blocks at each level of the encoder. The decoder has one more."""
    groups: int = 32
    """Of each norm."""
    has_attention: bool = True
    """In the middle block."""
    has_quant_conv: bool = True
    """A 1×1 convolution after the encoder."""
    has_post_quant_conv: bool = True
    """And one before the decoder."""

    def __post_init__(self) -> None:
        require_positive(self, "channels", "crop", "widths", "blocks", "groups")
        if any(width % self.groups for width in self.widths):
            raise UserError(f"Each of the widths must be a multiple of the {self.groups} groups.")

    @property
    def cell(self) -> int:
        return 2 ** (len(self.widths) - 1)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Published:
        return Published(self, spec, Encoder(self, rngs), Decoder(self, rngs))


class ResnetBlock(nnx.Module):
    def __init__(self, inputs: int, outputs: int, groups: int, rngs: nnx.Rngs) -> None:
        self.norm1, self.conv1 = GroupNorm(inputs, groups, EPSILON), Convolution(inputs, outputs, rngs)
        self.norm2, self.conv2 = GroupNorm(outputs, groups, EPSILON), Convolution(outputs, outputs, rngs, gain=0.3)
        self.conv_shortcut = Dense(inputs, outputs, rngs, narrow=True) if inputs != outputs else None

    def __call__(self, strip: Image, strips: Strips, moments: Moments | None = None) -> Output:
        inner = self.conv1(jax.nn.silu(self.norm1(strip, strips, moments)), strips)
        change = self.conv2(jax.nn.silu(self.norm2(inner, strips)), strips)
        return change + (self.conv_shortcut(strip) if self.conv_shortcut else strip)


class Level(nnx.Module):
    def __init__(self, inputs: int, outputs: int, blocks: int, groups: int, rngs: nnx.Rngs) -> None:
        self.resnets = nnx.List(ResnetBlock(outputs if at else inputs, outputs, groups, rngs) for at in range(blocks))

    def __call__(self, strip: Image, strips: Strips, moments: Moments | None = None) -> Output:
        """`moments` are the strip's, if they are known."""
        one = rematerialised(lambda block, strip, moments: block(strip, strips, moments))
        for block in self.resnets:
            strip, moments = one(block, strip, moments), None
        return strip


class MidBlock(nnx.Module):
    def __init__(self, config: SDVAEConfig, rngs: nnx.Rngs) -> None:
        width = config.widths[-1]
        self.resnets = nnx.List(ResnetBlock(width, width, config.groups, rngs) for _ in range(2))
        self.group_norm = GroupNorm(width, config.groups, EPSILON) if config.has_attention else None
        self.attention = ImageAttention(width, 1, rngs) if config.has_attention else None

    def __call__(self, strip: Image, strips: Strips) -> Output:
        strip = self.resnets[0](strip, strips)
        if self.attention and self.group_norm:
            strip += self.attention(self.group_norm(strip, strips), strips)
        return self.resnets[1](strip, strips)


def _levels(widths: tuple[int, ...], blocks: int, groups: int, rngs: nnx.Rngs) -> nnx.List:
    return nnx.List(Level(widths[max(at - 1, 0)], width, blocks, groups, rngs) for at, width in enumerate(widths))


class Encoder(nnx.Module):
    def __init__(self, config: SDVAEConfig, rngs: nnx.Rngs) -> None:
        widths, moments = config.widths, 2 * config.channels
        self.conv_in = Convolution(3, widths[0], rngs)
        self.down_blocks = _levels(widths, config.blocks, config.groups, rngs)
        self.downsamplers = nnx.List(Convolution(width, width, rngs) for width in widths[:-1])
        self.mid_block = MidBlock(config, rngs)
        self.conv_norm_out = GroupNorm(widths[-1], config.groups, EPSILON)
        self.conv_out = Convolution(widths[-1], moments, rngs)
        self.quant_conv = Dense(moments, moments, rngs) if config.has_quant_conv else None

    def __call__(self, strip: Image, strips: Strips) -> Output:
        strip = self.down_blocks[0](self.conv_in(strip, strips), strips)
        for halve, level in zip(self.downsamplers, list(self.down_blocks)[1:], strict=True):
            strip, strips = halve.strided(strip, strips, first=1), strips.resized(strips.rows // 2)
            strip = level(strip, strips)
        strip = self.conv_out(jax.nn.silu(self.conv_norm_out(self.mid_block(strip, strips), strips)), strips)
        return jnp.split(self.quant_conv(strip) if self.quant_conv else strip, 2, axis=-1)[0]


class Decoder(nnx.Module):
    def __init__(self, config: SDVAEConfig, rngs: nnx.Rngs) -> None:
        widths = config.widths[::-1]
        self.post_quant_conv = Dense(config.channels, config.channels, rngs) if config.has_post_quant_conv else None
        self.conv_in = Convolution(config.channels, widths[0], rngs)
        self.mid_block = MidBlock(config, rngs)
        self.up_blocks = _levels(widths, config.blocks + 1, config.groups, rngs)
        self.upsamplers = nnx.List(Convolution(width, width, rngs) for width in widths[:-1])
        self.conv_norm_out = GroupNorm(widths[-1], config.groups, EPSILON)
        self.conv_out = Convolution(widths[-1], 3, rngs)

    def __call__(self, strip: Image, strips: Strips) -> Output:
        strip = self.conv_in(self.post_quant_conv(strip) if self.post_quant_conv else strip, strips)
        strip = self.up_blocks[0](self.mid_block(strip, strips), strips)
        for double, level in zip(self.upsamplers, list(self.up_blocks)[1:], strict=True):
            (strip, moments), strips = upsampled(double, strip, strips), strips.resized(2 * strips.rows)
            strip = level(strip, strips, moments)
        return self.conv_out(jax.nn.silu(self.conv_norm_out(strip, strips)), strips)
