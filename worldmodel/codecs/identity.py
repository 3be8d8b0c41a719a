"""No codec at all, for a world model that works on pixels."""

import dataclasses
from typing import ClassVar

from flax import nnx

from parallel.axis import Axis
from worldmodel.codecs.pixels import as_pixels
from worldmodel.core.codec import Codec, CodecConfig, Frame, Latent, LatentShape, Strip
from worldmodel.core.errors import UserError
from worldmodel.core.part import RunContext
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec


@register("pixels")
@dataclasses.dataclass(frozen=True)
class PixelsConfig(CodecConfig):
    """A latent is the picture itself, from -1 to 1."""

    needs_training: ClassVar = False

    def build(self, spec: Spec, rngs: nnx.Rngs) -> "Pixels":
        return Pixels(spec)

    def check(self, context: RunContext) -> None:
        if context.preset.codec_training.steps:
            raise UserError("The codec pixels has nothing to train. Give --codec-training.steps 0.")


class Pixels(Codec):
    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    @property
    def latent(self) -> LatentShape:
        return LatentShape(self.spec.frame_shape)

    def encode(self, frame: Frame, space: Axis) -> Latent:
        return as_pixels(frame, 1)

    def decode(self, latent: Latent, space: Axis) -> Strip:
        return space.share(latent, along=1)
