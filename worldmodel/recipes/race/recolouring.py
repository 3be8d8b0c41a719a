"""A codec for a game that paints the same scenes in several looks, such as by day and by night.

Another codec sees every view in look 0, and the latent says beside it which look to paint. So that codec learns each
scene once, and a world model can change the look without moving anything.
"""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from parallel.axis import Axis
from parallel.mesh import DeviceMesh
from worldmodel.codecs.pixels import as_levels, as_pixels
from worldmodel.core.codec import (
    STYLE_LEVEL,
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
from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.core.part import Batch, Metrics, RunContext, Stage, Task
from worldmodel.core.registry import register
from worldmodel.core.sampler import with_style
from worldmodel.core.spec import Spec
from worldmodel.layers.convolution import Image
from worldmodel.layers.dense import Dense
from worldmodel.layers.inverse_frequency import inverse_frequency
from worldmodel.layers.straight_through import straight_through
from worldmodel.recipes.race.looks import LOOK, PLAIN, Pairs, captioned_looks, plain_and_look

MAX_LOOKS = 256
WIDTH, TELLING_WIDTH = 32, 64
# A view is painted in bands, whose features fit a cache.
BAND_ROWS = 8
# A look is learned from this many rows and columns of a view, and told from about so many.
SAMPLES, TELLING_SAMPLES = 16, 16
# The other codec's colours are off by about this much.
COLOUR_NOISE = 0.03
CHECKED_FRAMES = 64

# From -1 at the top to 1 at the bottom.
Rows = Float[Array, "#views rows"]


@register("repainted")
@dataclasses.dataclass(frozen=True)
class RecolouredConfig(CodecConfig):
    base_path: ClassVar = "plain"

    plain: CodecConfig
    """The codec of look 0."""
    looks: int

    def __post_init__(self) -> None:
        require_whole_number("looks", self.looks, 2, MAX_LOOKS)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> "Recoloured":
        return Recoloured(self.plain.build(spec, rngs), Recolourer(self.looks, rngs), spec)

    @property
    def styles(self) -> int:
        return self.looks

    def captioned_styles(self, reader: Any) -> tuple[list[str], np.ndarray]:
        return captioned_looks(reader, self.looks)

    def recorded(self, arrays: Mapping[str, np.ndarray]) -> tuple[np.ndarray, Any]:
        return plain_and_look(arrays, self.looks) if PLAIN in arrays else (arrays["frames"], None)

    def stages(self) -> tuple[Stage, ...]:
        def loss(recolourer: Recolourer, _: None, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
            return recolourer.loss(batch["frames"][:, 0], batch[PLAIN][:, 0], batch[LOOK][:, 0], keys)

        return (
            Stage("painting", "painting", lambda run: Task(loss, Pairs(run.store.reader, self.looks)), path="painter"),
        )

    def check(self, context: RunContext) -> None:
        if context.preset.painting.steps or (context.preset.codec_training.steps and not context.teacher):
            Pairs(context.store.reader, self.looks).spread(CHECKED_FRAMES)


def _with_rows(colours: Image, rows: Rows) -> Float[Array, "views rows columns 4"]:
    """The same colour may be sky in one row and a gauge in another."""
    return jnp.concatenate([colours, jnp.broadcast_to(rows[..., None, None], (*colours.shape[:-1], 1))], axis=-1)


class _Palettes(nnx.Module):
    """For each look, a small network from a pixel's colour and row to another colour."""

    def __init__(self, looks: int, rngs: nnx.Rngs) -> None:
        # A matrix's last row is its bias.
        self.layers = nnx.List(
            nnx.Param(jax.random.normal(rngs.params(), (looks, inputs + 1, outputs)) * (outputs == WIDTH) / inputs**0.5)
            for inputs, outputs in itertools.pairwise((4, WIDTH, WIDTH, 3))
        )

    def __call__(self, colours: Image, rows: Rows, looks: Int[Array, " views"]) -> Image:
        # With the pixels last, a CPU's products are twice as quick.
        features = _with_rows(colours, rows).reshape(len(colours), -1, 4).mT
        for number, layer in enumerate(self.layers):
            weights = layer[...][looks].mT
            features = weights[..., :-1] @ (jax.nn.relu(features) if number else features) + weights[..., -1:]
        return colours + features.mT.reshape(colours.shape) * (looks > 0)[:, None, None, None]


class Recolourer(nnx.Module):
    def __init__(self, looks: int, rngs: nnx.Rngs) -> None:
        self.looks, self.paint, self.unpaint = looks, _Palettes(looks, rngs), _Palettes(looks, rngs)
        self.notice = nnx.List([Dense(4, TELLING_WIDTH, rngs, gain=8.0), Dense(TELLING_WIDTH, TELLING_WIDTH, rngs)])
        self.tell = Dense(TELLING_WIDTH, looks, rngs)

    def odds(self, views: Frame) -> Float[Array, "views looks"]:
        """The logarithms, from the colours that a view has, wherever in a row they are."""
        down, across = (max(1, side // TELLING_SAMPLES) for side in views.shape[1:3])
        some = _with_rows(as_pixels(views[:, ::down, ::across], 1), _rows(views)[None, ::down])
        return self.tell(jax.nn.relu(self.notice[1](jnp.abs(self.notice[0](some)))).mean(axis=(1, 2)))

    def loss(self, frames: Frames, plain: Frames, looks: Int[Array, " samples"], keys: PRNGKeyArray) -> Metrics:
        """Means over the samples."""
        players, views = frames.shape[1], jax.lax.collapse(frames, 0, 2)
        painted, bare, drawn, rows = (jax.lax.collapse(each, 0, 2) for each in jax.vmap(_pixels)(frames, plain, keys))
        weights, of_views = inverse_frequency(bare)[..., None], looks.repeat(players)
        paint = jnp.mean(weights * jnp.abs(self.paint(drawn, rows, of_views) - painted))
        unpaint = jnp.mean(weights * jnp.abs(self.unpaint(painted, rows, of_views) - bare))
        odds = jax.nn.log_softmax(self.odds(views))
        doubt = -jnp.mean(jnp.take_along_axis(odds, of_views[:, None], axis=1))
        told = jnp.mean(odds.argmax(axis=1) == of_views)
        return {"loss": paint + unpaint + doubt, "paint": paint, "unpaint": unpaint, "told": told}


def _pixels(frame: Frame, plain: Frame, key: PRNGKeyArray) -> tuple[Image, Image, Image, Rows]:
    """Some of each view: painted, in look 0, and as a codec might draw that, with their rows."""
    down, across, mixing, noising = jax.random.split(key, 4)
    players, height, width, _ = frame.shape
    rows = jax.random.randint(down, (SAMPLES,), 0, height)
    columns = jnp.sort(jax.random.randint(across, (SAMPLES + 1,), 0, width))
    both = jnp.concatenate([as_pixels(each[:, rows[:, None], columns], 1) for each in (frame, plain)], axis=-1)
    # What a codec draws is soft, so colours are also learned where they run into each other.
    mixed = jax.random.uniform(mixing, (players, SAMPLES, SAMPLES, 1)) ** 4
    painted, bare = jnp.split(both[:, :, 1:] + mixed * (both[:, :, :-1] - both[:, :, 1:]), 2, axis=-1)
    drawn = bare + COLOUR_NOISE * jax.random.normal(noising, bare.shape)
    return painted, bare, drawn, jnp.tile(_rows(frame)[rows], (players, 1))


def _rows(views: Frame) -> Float[Array, " rows"]:
    return jnp.linspace(-1, 1, views.shape[1])


class Recoloured(Codec):
    def __init__(self, plain: Codec, painter: Recolourer, spec: Spec) -> None:
        if plain.latent.levels:
            raise UserError("A look is kept as numbers, and this codec makes tokens. Leave --painting.steps at 0.")
        self.plain, self.painter, self.spec = nnx.data(plain), painter, spec

    @property
    def latent(self) -> LatentShape:
        *grid, channels = self.plain.latent.shape
        return LatentShape((*grid, channels + self.painter.looks))

    def encode(self, frame: Frame, space: Axis) -> Latent:
        look = self.painter.odds(frame).sum(axis=0).argmax()
        strip = self._recoloured(self.painter.unpaint, space.share(as_pixels(frame, 1), along=1), look, space)
        return self.encode_recorded(
            space.gather(_rounded(as_levels(strip)), along=1, total=self.spec.height), look, space
        )

    def encode_recorded(self, frame: Frame, known: Int[Array, ""] | None, space: Axis) -> Latent:
        """From the frame in look 0. Taking a look off is inexact, and would move the scene at each change."""
        if known is None:
            return self.encode(frame, space)
        return with_style(self.plain.encode(frame, space), STYLE_LEVEL * jax.nn.one_hot(known, self.painter.looks))

    def decode(self, latent: Latent, space: Axis) -> Strip:
        plain, lit = jnp.split(latent, self.plain.latent.shape[-1:], axis=-1)
        look = lit.reshape(-1, self.painter.looks).sum(axis=0).argmax()
        strip = _rounded(as_levels(self.plain.decode(plain, space)[:, :, : self.spec.width])) / 127.5 - 1
        return jax.lax.cond(look > 0, lambda: self._recoloured(self.painter.paint, strip, look, space), lambda: strip)

    def _recoloured(self, palettes: _Palettes, strip: Strip, look: Int[Array, ""], space: Axis) -> Strip:
        players, rows, *pixel = strip.shape
        padded = jnp.pad(strip, ((0, 0), (0, -rows % BAND_ROWS), (0, 0), (0, 0)))
        heights = jnp.linspace(-1, 1, self.spec.height).take(
            space.index() * rows + jnp.arange(padded.shape[1]), mode="clip"
        )
        bands = padded.reshape(players, -1, BAND_ROWS, *pixel).swapaxes(0, 1), heights.reshape(-1, 1, BAND_ROWS)
        painted = jax.lax.map(lambda band: palettes(band[0], band[1], look.repeat(players)), bands)
        return jax.lax.collapse(painted.swapaxes(0, 1), 1, 3)[:, :rows]

    def loss(self, frames: Frames, keys: PRNGKeyArray, space: Axis, extra_loss: ExtraLoss = no_extra_loss) -> Metrics:
        """On frames in look 0. The recolourer has a stage of its own."""
        return self.plain.loss(frames, keys, space, extra_loss)


def _rounded(levels: Image) -> Image:
    """To whole levels, as each network met them in training."""
    return straight_through(jnp.round(levels).astype(jnp.uint8).astype(jnp.float32), levels)
