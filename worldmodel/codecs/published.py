"""What the codecs share that run other projects' weights. Their latents are that project's, so only decoders train."""

import dataclasses
import math
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from parallel.axis import Axis
from parallel.spatial import Strips
from worldmodel.codecs.pixels import as_pixels, edge_error, random_crops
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
from worldmodel.core.parameters import Buffer
from worldmodel.core.part import Metrics
from worldmodel.core.spec import Spec
from worldmodel.layers.convolution import Image, Output

EDGE_WEIGHT = 0.02


@dataclasses.dataclass(frozen=True)
class PublishedConfig(CodecConfig):
    fixed_path: ClassVar = "encoder"
    # A preset's rate would wreck the decoder within its warm-up.
    most_tuning_rate: ClassVar = 2e-4

    channels: int = 4
    """Of a latent cell."""
    crop: int = 32
    """Fine-tuning sees squares of this many latent cells."""


class Published(Codec):
    """`encoder` and `decoder` each take a strip and its `Strips`, and pixels are from -1 to 1."""

    def __init__(self, config: PublishedConfig, spec: Spec, encoder: Any, decoder: Any) -> None:
        self.config, self.spec, self.encoder, self.decoder = config, spec, encoder, decoder
        self.latent_mean, self.latent_scale = Buffer(jnp.zeros(config.channels)), Buffer(jnp.ones(1))

    @property
    def latent(self) -> LatentShape:
        rows, columns = (math.ceil(side / self.config.cell) for side in (self.spec.height, self.spec.width))
        return LatentShape((self.spec.players, rows, columns, self.config.channels))

    def encode(self, frame: Frame, space: Axis) -> Latent:
        return self._encoded(as_pixels(frame, self.config.cell), space)

    def _encoded(self, pixels: Image, space: Axis) -> Output:
        rows = pixels.shape[1] // self.config.cell
        strip = space.share(pixels, along=1, size=space.share_size(rows) * self.config.cell)
        latent = space.gather(self.encoder(strip, Strips(space, pixels.shape[1])), along=1, total=rows)
        return (latent.astype(jnp.float32) - self.latent_mean[...]) / self.latent_scale[...]

    def decode(self, latent: Latent, space: Axis) -> Strip:
        strip = space.share(latent, along=1) * self.latent_scale[...] + self.latent_mean[...]
        return self.decoder(strip, Strips(space, latent.shape[1])).astype(jnp.float32)

    def loss(self, frames: Frames, keys: PRNGKeyArray, space: Axis, extra_loss: ExtraLoss = no_extra_loss) -> Metrics:
        pixels = random_crops(as_pixels(frames, self.config.cell), self.config.crop, self.config.cell, keys)
        latent = jax.lax.stop_gradient(self._encoded(pixels, space))
        drawn = space.gather(self.decode(latent, space), along=1, total=pixels.shape[1])
        squared = jnp.mean((drawn - pixels) ** 2)
        loss = squared + EDGE_WEIGHT * edge_error(drawn, pixels)
        return extra_loss({"loss": loss, "squared_error": squared}, drawn, pixels)

    @property
    def is_calibrated(self) -> bool:
        return bool(np.any(self.latent_mean[...]))

    def calibrated(self, frames: Frames) -> Self:
        return calibrated(self, frames)
