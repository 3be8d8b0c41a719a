"""A codec that learns nothing and, for pixel art, loses nothing: each pixel becomes the number of its colour."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Int, UInt8

from parallel.axis import Axis
from worldmodel.core.codec import Codec, CodecConfig, Frame, Latent, LatentShape, Strip
from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.core.parameters import Buffer
from worldmodel.core.part import RunContext
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec

MAX_COLOURS = 256
# A palette serves recordings of which it keeps this many dB.
LEAST_PSNR = 27
# Colours are counted in frames of this many pixels in all: 4,000 frames of Atari.
COUNTED_PIXELS = 2**27
# A photograph has millions of colours. A palette is chosen among this many of the commonest.
MAX_CANDIDATES = 2**16


class Histogram(NamedTuple):
    """The commonest first."""

    colours: UInt8[np.ndarray, "colours 3"]
    counts: Int[np.ndarray, " colours"]

    @classmethod
    def of(cls, frames: Iterable[np.ndarray]) -> Self:
        counts = np.zeros(2**24, np.int64)
        for frame in frames:
            red, green, blue = np.reshape(frame, (-1, 3)).T.astype(np.int32)
            codes = red << 16 | green << 8 | blue
            # Pixel art has far fewer runs than pixels.
            starts = np.flatnonzero(np.diff(codes, prepend=-1))
            np.add.at(counts, codes[starts], np.diff(starts, append=len(codes)))
        seen = np.flatnonzero(counts)
        seen = seen[np.argsort(-counts[seen], kind="stable")]
        return cls((seen[:, None] >> np.array([16, 8, 0])).astype(np.uint8), counts[seen])

    def palette(self, size: int) -> UInt8[np.ndarray, "size 3"]:
        """All of the colours if they fit. Otherwise each next one is far from those so far, and not too rare.

        Clustering by area would give the backdrop many shades, and the ball none.
        """
        colours, weights = self.colours[:MAX_CANDIDATES].astype(np.int32), np.sqrt(self.counts[:MAX_CANDIDATES])
        chosen, distances = [0], np.inf
        while len(chosen) < min(size, len(colours)):
            distances = np.minimum(distances, np.square(colours - colours[chosen[-1]]).sum(axis=1))
            chosen.append(int(np.argmax(weights * distances)))
        # A spare place repeats the first colour, and so is never the nearest.
        return self.colours[sorted(chosen) + [0] * (size - len(chosen))]


@register("palette")
@dataclasses.dataclass(frozen=True)
class PaletteConfig(CodecConfig):
    """The codec for pixel art, which takes its colours from the recordings."""

    needs_training: ClassVar = False

    colours: int = 16
    """How many it keeps. Any other becomes the nearest of those."""

    def __post_init__(self) -> None:
        require_whole_number("colours", self.colours, 2, MAX_COLOURS)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> "Palette":
        return Palette(spec, np.linspace(0, 255, self.colours).round()[:, None].repeat(3, axis=1))

    def initial(self, spec: Spec, spread: Callable[[int], Iterator[np.ndarray]]) -> dict[str, np.ndarray]:
        return {"colours": count_colours(spec, spread).palette(self.colours).astype(np.float32).ravel()}

    def check(self, context: RunContext) -> None:
        if context.preset.codec_training.steps:
            raise UserError("A palette has nothing to train. Give --codec-training.steps 0.")


def count_colours(spec: Spec, spread: Callable[[int], Iterator[np.ndarray]]) -> Histogram:
    return Histogram.of(spread(min(4096, 1 + COUNTED_PIXELS // (spec.players * spec.height * spec.width))))


class Palette(Codec):
    def __init__(self, spec: Spec, colours: np.ndarray) -> None:
        self.spec, self.size, self.colours = spec, len(colours), Buffer(jnp.asarray(colours, jnp.float32))

    @property
    def latent(self) -> LatentShape:
        return LatentShape((*self.spec.frame_shape[:3], 1), self.size, is_picture=True)

    def encode(self, frame: Frame, space: Axis) -> Latent:
        planes, colours = jnp.unstack(jnp.round(frame).astype(jnp.int32), axis=-1), self.colours[...].astype(jnp.int32)
        # The colour's number rides in the low bits of its distance, since a minimum is far quicker than an argmin.
        nearest = jnp.full(frame.shape[:3], jnp.iinfo(jnp.int32).max)
        for number in range(self.size):
            distance = sum(jnp.square(plane - colours[number, at]) for at, plane in enumerate(planes))
            nearest = jnp.minimum(nearest, distance * MAX_COLOURS + number)
        return (nearest & MAX_COLOURS - 1)[..., None]

    def decode(self, latent: Latent, space: Axis) -> Strip:
        return jnp.take(self.colours[...] / 127.5 - 1, space.share(latent[..., 0], along=1), axis=0, mode="clip")
