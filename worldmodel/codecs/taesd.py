"""Ollin Boer Bohan's Tiny AutoEncoder for Stable Diffusion, which diffusers calls AutoencoderTiny, and its kin."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
from flax import nnx

from parallel.spatial import Strips
from worldmodel.codecs.published import Published, PublishedConfig
from worldmodel.core.errors import UserError, require_positive
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec
from worldmodel.layers.convolution import Convolution, Image, Output
from worldmodel.layers.dense import Dense
from worldmodel.layers.group_norm import GroupNorm, upsampled
from worldmodel.layers.remat import rematerialised

LARGEST_LATENT = 3
POOL_RATIO, POOL_GROUPS, EPSILON = 4, 4, 1e-5


@register("taesd")
@dataclasses.dataclass(frozen=True)
class TAESDConfig(PublishedConfig):
    """TAESD. --codec-from gives it its weights."""

    width: int = 64
    encoder_blocks: tuple[int, ...] = (1, 3, 3, 3)
    """At each level, from the finest. Each further level halves the latent's size."""
    decoder_blocks: tuple[int, ...] = (3, 3, 3, 1)
    """From the coarsest."""
    has_pools: bool = False
    """Whether the coarsest blocks have a group norm over the whole picture, as TAEF2's do."""

    def __post_init__(self) -> None:
        require_positive(self, "channels", "crop", "width", "encoder_blocks", "decoder_blocks")
        if len(self.encoder_blocks) != len(self.decoder_blocks):
            raise UserError("encoder_blocks and decoder_blocks must have the same number of levels.")

    @property
    def cell(self) -> int:
        return 2 ** (len(self.decoder_blocks) - 1)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Published:
        return Published(self, spec, Encoder(self, rngs), Decoder(self, rngs))


class Pool(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.widen = Dense(width, POOL_RATIO * width, rngs, bias=False, narrow=True)
        self.norm = GroupNorm(POOL_RATIO * width, POOL_GROUPS, EPSILON)
        self.narrow = Dense(POOL_RATIO * width, width, rngs, gain=0.1, bias=False, narrow=True)

    def __call__(self, strip: Image, strips: Strips) -> Image:
        return strip + self.narrow(jax.nn.relu(self.norm(self.widen(strip), strips)))


class Block(nnx.Module):
    def __init__(self, width: int, has_pool: bool, rngs: nnx.Rngs) -> None:
        self.pool = Pool(width, rngs) if has_pool else None
        self.conv = nnx.List(Convolution(width, width, rngs) for _ in range(3))

    def __call__(self, strip: Image, strips: Strips) -> Image:
        inner = strip = self.pool(strip, strips) if self.pool else strip
        for convolution in list(self.conv)[:-1]:
            inner = jax.nn.relu(convolution(inner, strips))
        return jax.nn.relu(strip + self.conv[-1](inner, strips))


class Level(nnx.Module):
    def __init__(self, inputs: int, width: int, blocks: int, has_pools: bool, rngs: nnx.Rngs) -> None:
        self.enter = Convolution(inputs, width, rngs)
        self.blocks = nnx.List(Block(width, has_pools, rngs) for _ in range(blocks))

    def through_blocks(self, strip: Image, strips: Strips) -> Image:
        one = rematerialised(lambda block, strip: block(strip, strips))
        for block in self.blocks:
            strip = one(block, strip)
        return strip


def _levels(config: TAESDConfig, inputs: int, blocks: tuple[int, ...], coarsest: int, rngs: nnx.Rngs) -> nnx.List:
    return nnx.List(
        Level(config.width if at else inputs, config.width, count, config.has_pools and at == coarsest, rngs)
        for at, count in enumerate(blocks)
    )


class Encoder(nnx.Module):
    def __init__(self, config: TAESDConfig, rngs: nnx.Rngs) -> None:
        self.levels = _levels(config, 3, config.encoder_blocks, len(config.encoder_blocks) - 1, rngs)
        self.leave = Convolution(config.width, config.channels, rngs)

    def __call__(self, strip: Image, strips: Strips) -> Output:
        strip = self.levels[0].through_blocks(self.levels[0].enter((strip + 1) / 2, strips), strips)
        for level in itertools.islice(self.levels, 1, None):
            strip, strips = level.enter.strided(strip, strips), strips.resized(strips.rows // 2)
            strip = level.through_blocks(strip, strips)
        return self.leave(strip, strips)


class Decoder(nnx.Module):
    def __init__(self, config: TAESDConfig, rngs: nnx.Rngs) -> None:
        self.levels = _levels(config, config.channels, config.decoder_blocks, 0, rngs)
        self.leave = Convolution(config.width, 3, rngs)

    def __call__(self, strip: Image, strips: Strips) -> Output:
        strip = self.levels[0].enter(LARGEST_LATENT * jnp.tanh(strip / LARGEST_LATENT), strips)
        strip = self.levels[0].through_blocks(jax.nn.relu(strip), strips)
        for level in itertools.islice(self.levels, 1, None):
            strip, strips = upsampled(level.enter, strip, strips)[0], strips.resized(2 * strips.rows)
            strip = level.through_blocks(strip, strips)
        return 2 * self.leave(strip, strips).astype(jnp.float32) - 1
