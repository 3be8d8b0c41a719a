"""A convolutional autoencoder whose latents can be shifted by less than a cell."""

import dataclasses
import itertools
import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from parallel.axis import Axis
from parallel.spatial import Strips
from worldmodel.codecs.pixels import as_pixels, edge_error, noised, of_each, pixel_weights, random_crops, split_each
from worldmodel.codecs.scale import calibrated
from worldmodel.core.codec import (
    Codec,
    CodecConfig,
    ExtraLoss,
    Frame,
    Frames,
    Latent,
    LatentShape,
    Strip,
    no_extra_loss,
)
from worldmodel.core.errors import UserError, require_positive
from worldmodel.core.parameters import Buffer
from worldmodel.core.part import Metrics
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec
from worldmodel.layers.convolution import Convolution, Image, Output, ResidualBlock, Upsample, fold, unfold
from worldmodel.layers.dense import Dense
from worldmodel.layers.remat import rematerialised
from worldmodel.layers.resample import resample

# Noise on the latent and a price on its size make equal errors in any channel cost about the same in pixels.
LATENT_NOISE = 0.1
LATENT_PRICE = 1e-3
EDGE_WEIGHT = 0.02


@register("autoencoder")
@dataclasses.dataclass(frozen=True)
class AutoencoderConfig(CodecConfig):
    """The codec's network."""

    channels: int = 8
    """Channels of a latent cell."""
    patch: int = 4
    """The side of the pixel patches that the finest level works on."""
    encoder_widths: tuple[int, ...] = (48,)
    """Channels at each level, from the finest. Each further level halves the latent's size."""
    decoder_widths: tuple[int, ...] = (80,)
    """The same for the decoder, also from the finest."""
    encoder_blocks: int = 1
    """Residual blocks at each level."""
    decoder_blocks: int = 3
    """Residual blocks at each level."""
    crop: int = 16
    """Training sees squares of this many latent cells."""

    def __post_init__(self) -> None:
        require_positive(self, "channels", "patch", "encoder_widths", "decoder_widths", "crop")
        if len(self.encoder_widths) != len(self.decoder_widths):
            raise UserError("encoder_widths and decoder_widths must have the same number of levels.")

    @property
    def factor(self) -> int:
        """The side of a latent cell, in pixels."""
        return self.patch * 2 ** (len(self.decoder_widths) - 1)

    def grid(self, spec: Spec) -> tuple[int, int, int, int]:
        """The latent's shape."""
        return spec.players, math.ceil(spec.height / self.factor), math.ceil(spec.width / self.factor), self.channels

    def build(self, spec: Spec, rngs: nnx.Rngs) -> "Autoencoder":
        return Autoencoder(self, spec, rngs)


def _through(blocks: Iterable[ResidualBlock], features: Image, strips: Strips) -> Image:
    one = rematerialised(lambda block, features: block(features, strips))
    for block in blocks:
        features = one(block, features)
    return features


class Encoder(nnx.Module):
    def __init__(self, config: AutoencoderConfig, rngs: nnx.Rngs) -> None:
        widths = config.encoder_widths
        self.patch, self.factor = config.patch, config.factor
        self.enter = Dense(3 * config.patch**2, widths[0], rngs, narrow=True)
        self.levels = nnx.List(nnx.List(ResidualBlock(w, rngs) for _ in range(config.encoder_blocks)) for w in widths)
        self.halve = nnx.List(Convolution(4 * fine, coarse, rngs) for fine, coarse in itertools.pairwise(widths))
        self.leave = Convolution(widths[-1], config.channels, rngs)

    def __call__(self, pixels: Image, strips: Strips) -> Output:
        features, strips = self.enter(fold(pixels, self.patch)), strips.resized(strips.rows // self.patch)
        for level, blocks in enumerate(self.levels):
            if level:
                strips = strips.resized(strips.rows // 2)
                features = self.halve[level - 1](fold(features, 2), strips)
            features = _through(blocks, features, strips)
        return self.leave(features, strips).astype(jnp.float32)

    def of_whole(self, pixels: Image, space: Axis) -> Output:
        rows = pixels.shape[1] // self.factor
        strip = space.share(pixels, along=1, size=space.share_size(rows) * self.factor)
        return space.gather(self(strip, Strips(space, rows * self.factor)), along=1, total=rows)


class Decoder(nnx.Module):
    def __init__(self, config: AutoencoderConfig, rngs: nnx.Rngs) -> None:
        widths = config.decoder_widths[::-1]
        self.patch = config.patch
        doublings = [Upsample(coarse, fine, rngs) for coarse, fine in itertools.pairwise(widths)]
        self.enter = nnx.List([Convolution(config.channels, widths[0], rngs), *doublings])
        self.levels = nnx.List(nnx.List(ResidualBlock(w, rngs) for _ in range(config.decoder_blocks)) for w in widths)
        self.leave = Dense(widths[-1], 3 * config.patch**2, rngs, gain=0.1)

    def __call__(self, features: Image, strips: Strips) -> Output:
        for level, (enter, blocks) in enumerate(zip(self.enter, self.levels, strict=True)):
            features = enter(features, strips)
            if level:
                strips = strips.resized(2 * strips.rows)
            features = _through(blocks, features, strips)
        return unfold(self.leave(features), self.patch)


class Autoencoder(Codec):
    def __init__(self, config: AutoencoderConfig, spec: Spec, rngs: nnx.Rngs) -> None:
        self.config, self.spec = config, spec
        self.encoder, self.decoder = Encoder(config, rngs), Decoder(config, rngs)
        self.latent_mean = Buffer(jnp.zeros(config.channels))
        self.latent_scale = Buffer(jnp.ones(1))

    @property
    def latent(self) -> LatentShape:
        return LatentShape(self.config.grid(self.spec))

    def encode(self, frame: Frame, space: Axis) -> Latent:
        latent = self.encoder.of_whole(as_pixels(frame, self.config.factor), space)
        return (latent - self.latent_mean[...]) / self.latent_scale[...]

    def decode(self, latent: Latent, space: Axis) -> Strip:
        strip = space.share(latent, along=1) * self.latent_scale[...] + self.latent_mean[...]
        return self.decoder(strip, Strips(space, latent.shape[1]))

    def loss(self, frames: Frames, keys: PRNGKeyArray, space: Axis, extra_loss: ExtraLoss = no_extra_loss) -> Metrics:
        return self.loss_by_change(frames, frames, keys, space, extra_loss)

    def loss_by_change(
        self, frames: Frames, following: Frames, keys: PRNGKeyArray, space: Axis, extra_loss: ExtraLoss
    ) -> Metrics:
        """Half the time the latent is moved by part of a cell, and must then decode to the picture moved as far.

        That lets a model move the last latent along a flow, where it would otherwise have to redraw it.
        """
        crop_keys, choice_keys, shift_keys, detour_keys, noise_keys = split_each(keys, 5)
        factor = self.config.factor
        pixels, later = (
            random_crops(as_pixels(each, factor), self.config.crop, factor, crop_keys) for each in (frames, following)
        )
        latent = self.encoder.of_whole(pixels, space)

        is_moved = jax.vmap(jax.random.bernoulli)(choice_keys)[:, None]
        shifts = is_moved * jax.vmap(lambda key: jax.random.randint(key, (2,), 0, factor))(shift_keys)
        # In two moves, since in play a latent is resampled again and again.
        detours = is_moved * jax.vmap(lambda key: jax.random.uniform(key, (2,), minval=-0.5, maxval=0.5))(detour_keys)
        moved = of_each(_moved, of_each(_moved, latent, detours), shifts / factor - detours)
        strip = space.share(noised(moved, LATENT_NOISE, noise_keys), along=1)
        decoded = space.gather(self.decoder(strip, Strips(space, latent.shape[1])), along=1, total=pixels.shape[1])

        weighted, in_crop = of_each(_shifted, jnp.concatenate([pixels, pixel_weights(pixels, later)], -1), shifts)
        decoded, (target, weights) = decoded * in_crop, jnp.split(weighted * in_crop, [3], axis=-1)
        squared, edges = (decoded - target) ** 2, edge_error(decoded, target)
        loss = jnp.mean(weights * squared) + EDGE_WEIGHT * edges + LATENT_PRICE * jnp.mean(latent**2)
        return extra_loss({"loss": loss, "squared_error": squared.mean()}, decoded, target)

    def calibrated(self, frames: Frames) -> "Autoencoder":
        return calibrated(self, frames)


def _moved(latent: Image, cells: Array) -> Image:
    view, row, column = jnp.indices(latent.shape[:3])
    return resample(latent, view, row + cells[0], column + cells[1])


def _shifted(pixels: Image, shift: Array) -> tuple[Image, Array]:
    """The picture, and where it hasn't wrapped round."""
    _, row, column, _ = jnp.indices((*pixels.shape[:3], 1))
    in_crop = (row + shift[0] < pixels.shape[1]) & (column + shift[1] < pixels.shape[2])
    return jnp.roll(pixels, -shift, axis=(1, 2)), in_crop
