"""A codec for a game of one flat screen, which keeps a frame as a console does: a backdrop, and sprites on it.

A view is one token. Its digits name a page for each band of the backdrop, and a row, a column and a pose for each
sprite. So a sprite can't be lost for being small, and a world model's errors can't build up into a blur.
"""

import dataclasses
import math
import re
from collections.abc import Callable, Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from parallel.axis import Axis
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
from worldmodel.core.errors import UserError, require_positive, require_whole_number
from worldmodel.core.parameters import Buffer, Table
from worldmodel.core.part import Metrics
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec
from worldmodel.progress import say
from worldmodel.recipes.montezuma import clustering

# A pixel is a sprite's if no channel is further than this from its colour, out of 2.
COLOUR_SLACK = 0.25
# Pages are told apart by one value in this many.
STRIDE = 5

View = Float[Array, "height width 3"]
Places = Int[Array, "sprites 2"]


@register("flipbook")
@dataclasses.dataclass(frozen=True)
class SpriteCodecConfig(CodecConfig):
    """The codec's pictures."""

    needs_training: ClassVar = False

    sprites: tuple[str, ...] = ()
    """For each thing that moves, a colour that nothing else has, such as c84848. Later ones are drawn on top."""
    hud_rows: int = 0
    """Sprites are not looked for in this many rows at the top."""
    side: int = 32
    """Of a sprite's picture, in pixels."""
    poses: int = 64
    """The pictures of each sprite."""
    band: int = 32
    """The height of the backdrop's bands."""
    pages: int = 64
    """The pictures of all the bands together."""
    surveyed: int = 4096
    """The frames from which the pictures are collected. They need no training after that."""

    def __post_init__(self) -> None:
        require_positive(self, "side", "poses", "band", "pages", "surveyed")
        require_whole_number("hud_rows", self.hud_rows, 0, 2**16)
        if not self.sprites or not all(re.fullmatch("#?[0-9a-fA-F]{6}", colour) for colour in self.sprites):
            raise UserError(
                f"sprites must be one or more colours of six hex digits, such as c84848, not {self.sprites}."
            )

    def bands(self, spec: Spec) -> int:
        return math.ceil(spec.height / self.band)

    def build(self, spec: Spec, rngs: nnx.Rngs) -> "SpriteCodec":
        if self.bands(spec) > self.pages:
            raise UserError(f"{self.bands(spec)} bands need a page each. Give more pages, or a higher band.")
        return SpriteCodec(self, spec, rngs)

    def initial(self, spec: Spec, spread: Callable[[int], Iterator[np.ndarray]]) -> dict[str, np.ndarray]:
        say("Collecting the codec's pictures.")
        codec, find, cut_out = self.build(spec, nnx.Rngs(0)), jax.jit(SpriteCodec.places), jax.jit(SpriteCodec.cut_out)

        def views() -> clustering.Sightings:
            for frame in spread(self.surveyed):
                yield from ((view, np.asarray(find(codec, view))) for view in frame / np.float32(127.5) - 1)

        pages, band_of_page = clustering.pages(views(), self.band, self.side, self.pages)
        codec.pages[...], codec.band_of_page[...] = jnp.reshape(pages, codec.pages.shape), jnp.asarray(band_of_page)
        cut_outs = (np.asarray(cut_out(codec, view, places)) for view, places in views())
        poses = clustering.poses(cut_outs, len(self.sprites), self.poses)
        return {"pages": pages.ravel(), "band_of_page": band_of_page, "poses": poses.ravel()}


class SpriteCodec(Codec):
    """Its work is too little to share, so every chip of `space` does all of it."""

    def __init__(self, config: SpriteCodecConfig, spec: Spec, rngs: nnx.Rngs) -> None:
        self.config, self.spec, self.bands = config, spec, config.bands(spec)
        pages = jax.random.uniform(rngs.params(), (config.pages, config.band, spec.width, 3))
        self.pages = Table(pages, axes=("pages", "rows", "columns", "colours"))
        # Colours that have been multiplied by their opacity, and then that.
        poses = jax.random.uniform(rngs.params(), (len(config.sprites), config.poses, 4, config.side, config.side))
        self.poses = Table(poses, axes=("sprites", "poses", "colours", "rows", "columns"))
        self.band_of_page = Buffer(jnp.arange(config.pages, dtype=jnp.float32) % self.bands)

    @property
    def latent(self) -> LatentShape:
        config, spec = self.config, self.spec
        levels = max(spec.height, spec.width, config.pages, config.poses)
        return LatentShape((spec.players, 1, 1, self.bands + 3 * len(config.sprites)), levels)

    def encode(self, frame: Frame, space: Axis) -> Latent:
        return jax.vmap(self._digits)(frame / 127.5 - 1)[:, None, None]

    def decode(self, latent: Latent, space: Axis) -> Strip:
        return space.share(jax.vmap(self._drawn)(latent[:, 0, 0]), along=1)

    def loss(self, frames: Frames, keys: PRNGKeyArray, space: Axis, extra_loss: ExtraLoss = no_extra_loss) -> Metrics:
        views = frames.reshape(-1, *frames.shape[2:]) / 127.5 - 1
        drawn = jax.vmap(lambda view: self._drawn(self._digits(view)))(views)
        squared = jnp.mean((drawn - views) ** 2)
        return extra_loss({"loss": squared, "squared_error": squared}, drawn, views)

    def _has_colour(self, picture: View) -> Bool[Array, "sprites height width"]:
        colours = np.array([list(bytes.fromhex(colour.lstrip("#"))) for colour in self.config.sprites]) / 127.5 - 1
        return (jnp.abs(picture - colours[:, None, None]) < COLOUR_SLACK).all(axis=-1)

    def places(self, view: View) -> Places:
        """The middle of each sprite's colour, or the corner, where it is not drawn, if it has none."""
        rows, columns = np.arange(self.spec.height), np.arange(self.spec.width)
        masks = self._has_colour(view) & (rows >= self.config.hud_rows)[:, None]
        sums = jnp.stack([(masks.sum(axis=2) * rows).sum(axis=1), (masks.sum(axis=1) * columns).sum(axis=1)], axis=1)
        return jnp.round(sums / jnp.maximum(masks.sum(axis=(1, 2)), 1)[:, None]).astype(jnp.int32)

    def _nearest_pages(self, view: View) -> Int[Array, " bands"]:
        """By the number of pixels that differ, to which a sprite adds the same for every page."""
        bands = jnp.pad(view, ((0, -len(view) % self.config.band), (0, 0), (0, 0))).reshape(self.bands, -1)
        owners = jnp.round(self.band_of_page[...]).astype(jnp.int32)
        errors = jnp.abs(self.pages[...].reshape(len(owners), -1)[:, ::STRIDE] - bands[:, ::STRIDE][owners])
        errors = jnp.sum(errors > clustering.UNLIKE, axis=1)
        return jnp.argmin(jnp.where(owners == np.arange(self.bands)[:, None], errors, jnp.inf), axis=1)

    def _backdrop(self, pages: Int[Array, " bands"]) -> View:
        bands = self.pages[...].take(pages, axis=0, mode="clip")
        return bands.reshape(-1, self.spec.width, 3)[: self.spec.height]

    def _with_margin(self, view: View) -> Float[Array, "rows columns 3"]:
        """In which a sprite's place is the corner of its picture."""
        before = self.config.side // 2
        return jnp.pad(view, [(before, self.config.side - before)] * 2 + [(0, 0)])

    def _around(self, with_margin: View, place: Array) -> Float[Array, "3 side side"]:
        """Channels come first in a sprite's pictures, which makes comparing them several times faster."""
        side = self.config.side
        return jax.lax.dynamic_slice(with_margin, (*place, 0), (side, side, 3)).transpose(2, 0, 1)

    def _seen_and_behind(self, view: View, pages: Array, places: Places) -> tuple[Array, ...]:
        around_each = jax.vmap(self._around, (None, 0))
        return tuple(around_each(self._with_margin(each), places) for each in (view, self._backdrop(pages)))

    def cut_out(self, view: View, places: Places) -> Float[Array, "sprites 4 side side"]:
        """What differs from the backdrop, and lies no nearer to another sprite's colour than to its own."""
        seen, behind = self._seen_and_behind(view, self._nearest_pages(view), places)
        fading = np.exp(-np.abs(np.subtract.outer(*[np.arange(self.config.side)] * 2)))
        nearness = fading @ jax.vmap(self._has_colour)(seen.transpose(0, 2, 3, 1)) @ fading
        is_own = jnp.einsum("ssyx->syx", nearness) >= nearness.max(axis=1)
        opacity = ((jnp.abs(seen - behind) > clustering.UNLIKE).any(axis=1) & is_own)[:, None]
        return jnp.concatenate([seen * opacity, opacity], axis=1)

    def _digits(self, view: View) -> Int[Array, " digits"]:
        pages, places = self._nearest_pages(view), self.places(view)
        seen, behind = self._seen_and_behind(view, pages, places)
        errors = jnp.square(_over(self.poses[...], behind[:, None]) - seen[:, None]).sum(axis=(2, 3, 4))
        return jnp.concatenate([pages, jnp.column_stack([places, errors.argmin(axis=1)]).ravel()])

    def _drawn(self, digits: Int[Array, " digits"]) -> View:
        view, before = self._with_margin(self._backdrop(digits[: self.bands])), self.config.side // 2
        sprites = digits[self.bands :].reshape(-1, 3)
        for poses, place, pose in zip(self.poses[...], sprites[:, :2], sprites[:, 2], strict=True):
            picture = _over(poses.take(pose, axis=0, mode="clip") * place.any(), self._around(view, place))
            view = jax.lax.dynamic_update_slice(view, picture.transpose(1, 2, 0), (*place, 0))
        return view[before : before + self.spec.height, before : before + self.spec.width]


def _over(pose: Array, behind: Array) -> Array:
    return pose[..., :3, :, :] + (1 - pose[..., 3:, :, :]) * behind
