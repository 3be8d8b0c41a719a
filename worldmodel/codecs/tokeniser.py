"""A vision transformer that turns each patch of a view into a token, and another that draws the view from them."""

import dataclasses
import math
from typing import Literal

import jax.numpy as jnp
from flax import nnx
from jaxtyping import PRNGKeyArray

from parallel.axis import Axis
from parallel.sequence import Seq
from parallel.spatial import Strips
from worldmodel.codecs.pixels import as_pixels, edge_error, pixel_weights
from worldmodel.codecs.quantisers import Codebook, Numbers, Rounding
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
from worldmodel.core.errors import require_positive, require_whole_number
from worldmodel.core.part import Metrics
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec
from worldmodel.layers.convolution import Convolution, Image, Output, fold, unfold
from worldmodel.layers.dense import Dense
from worldmodel.layers.kv_cache import AttentionInputs
from worldmodel.layers.rotary import rotary_angles
from worldmodel.layers.transformer import Size, Transformer

EDGE_WEIGHT, QUANTISER_WEIGHT = 0.02, 0.02
MAX_CODES, MAX_LEVELS = 2**18, 256


@register("tokeniser")
@dataclasses.dataclass(frozen=True)
class TokeniserConfig(CodecConfig):
    """The codec's networks, and its tokens."""

    patch: int = 8
    """The side of a token, in pixels."""
    width: int = 128
    heads: int = 2
    encoder_layers: int = 1
    decoder_layers: int = 3
    quantiser: Literal["vq", "fsq"] = "vq"
    """With vq a token is the nearest code in a learned book. With fsq it is a digit for each channel."""
    channels: int = 8
    """The numbers that a token is made from."""
    codes: int = 1024
    """The size of vq's book."""
    levels: int = 7
    """The values that each of fsq's digits can take."""

    def __post_init__(self) -> None:
        require_positive(self, "patch", "channels", "encoder_layers", "decoder_layers")
        require_whole_number("codes", self.codes, 2, MAX_CODES)
        require_whole_number("levels", self.levels, 2, MAX_LEVELS)
        self.size(1)

    def size(self, layers: int) -> Size:
        return Size(layers, self.width, self.heads, self.heads)

    def latent(self, spec: Spec) -> LatentShape:
        digits, levels = (1, self.codes) if self.quantiser == "vq" else (self.channels, self.levels)
        rows, columns = (math.ceil(side / self.patch) for side in (spec.height, spec.width))
        return LatentShape((spec.players, rows, columns, digits), levels)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> "Tokeniser":
        return Tokeniser(self, spec, rngs)


def _by_rows(space: Axis, columns: int) -> Seq:
    """A chip's share of the tokens is its strip's rows."""
    return Seq(space.names, space.size, "gather", tile=columns, inner=space)


def _through(transformer: Transformer, strip: Image, strips: Strips) -> Image:
    views, rows, columns, width = strip.shape
    row, column = jnp.indices((rows, columns)).reshape(2, -1)
    zeros = jnp.zeros(views, jnp.int32)
    angles = rotary_angles(zeros, strips.axis.index() * rows + row, column, transformer.head_size)
    around = AttentionInputs.of(_by_rows(strips.axis, columns), strips.rows * columns, 1, angles, zeros[:, None])
    return transformer(strip.reshape(views, 1, -1, width), around)[0].reshape(strip.shape)


class Tokeniser(Codec):
    def __init__(self, config: TokeniserConfig, spec: Spec, rngs: nnx.Rngs) -> None:
        self.config, self.spec = config, spec
        width, channels, values = config.width, config.channels, 3 * config.patch**2
        self.embed = Dense(values, width, rngs, gain=2.0)
        self.encoder = Transformer(config.size(config.encoder_layers), False, rngs)
        self.summarise = Dense(width, channels, rngs, gain=0.5)
        self.quantiser = Codebook(config.codes, channels, rngs) if config.quantiser == "vq" else Rounding(config.levels)
        # Attention takes long to learn which tokens are neighbours, and until then the patches' seams show.
        self.spread = Convolution(channels, width, rngs)
        self.decoder = Transformer(config.size(config.decoder_layers), False, rngs)
        self.draw = Dense(width, values, rngs, gain=0.1)

    @property
    def latent(self) -> LatentShape:
        return self.config.latent(self.spec)

    def encode(self, frame: Frame, space: Axis) -> Latent:
        return self.quantiser.digits(self._numbers(as_pixels(frame, self.config.patch), space))

    def decode(self, latent: Latent, space: Axis) -> Strip:
        return self._drawn(self.quantiser.values(latent), space)

    def _numbers(self, pixels: Image, space: Axis) -> Output:
        patches = fold(pixels, self.config.patch)
        strip = _through(self.encoder, self.embed(space.share(patches, along=1)), Strips(space, patches.shape[1]))
        return space.gather(self.summarise(strip), along=1, total=patches.shape[1])

    def _drawn(self, values: Numbers, space: Axis) -> Output:
        """This chip's strip."""
        strips = Strips(space, values.shape[1])
        stream = self.spread(space.share(values, along=1), strips).astype(jnp.float32)
        return unfold(self.draw(_through(self.decoder, stream, strips)), self.config.patch)

    def loss(self, frames: Frames, keys: PRNGKeyArray, space: Axis, extra_loss: ExtraLoss = no_extra_loss) -> Metrics:
        return self.loss_by_change(frames, frames, keys, space, extra_loss)

    def loss_by_change(
        self, frames: Frames, following: Frames, keys: PRNGKeyArray, space: Axis, extra_loss: ExtraLoss
    ) -> Metrics:
        pixels = as_pixels(frames, self.config.patch)
        values, quantising = self.quantiser.rounded(self._numbers(pixels, space))
        drawn = space.gather(self._drawn(values, space), along=1, total=pixels.shape[1])
        squared, weights = (drawn - pixels) ** 2, pixel_weights(pixels, as_pixels(following, self.config.patch))
        loss = jnp.mean(weights * squared) + EDGE_WEIGHT * edge_error(drawn, pixels) + QUANTISER_WEIGHT * quantising
        return extra_loss({"loss": loss, "squared_error": squared.mean()}, drawn, pixels)
