"""A picture of a side-scroller's whole level, stitched from the recordings. The network then draws only what moves."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from worldmodel.core.errors import UserError
from worldmodel.core.parameters import Buffer
from worldmodel.models.delta.canvas import COMPARED_ROWS, Canvas, Sheet
from worldmodel.models.delta.memory import AGE, BEFORE, BYTE, COLOUR, OFF_MAP, field

UNKNOWN = -1
# A view is found by the hashes of its columns, in this many bands, so that a sprite spoils few of them.
BANDS, COMPARED_COLUMNS = 4, 2
# Shares of those that match the map: for a view in play to be anywhere on it, and for a recording to be added to it.
FOUND, SURE = 0.25, 0.85
# A frame is a cut if more than this share of it changes, however it is scrolled.
CUT = 0.25
MOST_FRAMES, MOST_STRIPS, READ_FRAMES = 2**15, 256, 64


class LevelMap(nnx.Module):
    def __init__(self, canvas: Canvas, width: int) -> None:
        self.canvas = canvas
        self.colours = Buffer(jnp.full((canvas.shape[1] - sum(canvas.hud), width), UNKNOWN, jnp.float32))
        # Where games begin, which is what follows a screen that is nowhere.
        self.start = Buffer(jnp.zeros(1))

    def laid_under(self, words: Sheet, oldest: int) -> Sheet:
        """The margins show what is about to come into view. A pixel off the map has the map's colour before."""
        (_, height, width), (top, bottom), margin = self.canvas.shape, self.canvas.hud, self.canvas.margin[1]
        colours, level = field(words, COLOUR), self.colours[...].astype(jnp.int32)
        views = colours[:, :, top : height - bottom, margin : margin + width]
        places, shares = located(level, jax.lax.collapse(views, 0, 2))
        places = jnp.where(shares >= FOUND, places, self.start[0].astype(jnp.int32))
        rows, columns = words.shape[2:]
        around = jnp.pad(level, ((top, rows - top - len(level)), (margin, columns)), constant_values=UNKNOWN)
        mapped = jax.vmap(lambda at: jax.lax.dynamic_slice_in_dim(around, at, columns, 1))(places).reshape(words.shape)
        is_margin = (np.arange(columns) < margin) | (np.arange(columns) >= margin + width)
        at_rest = mapped | mapped << BEFORE | oldest << AGE
        off_map = words & ~(BYTE << BEFORE) | mapped << BEFORE | 1 << OFF_MAP
        known = jnp.where(is_margin, at_rest, jnp.where(mapped == colours, words, off_map))
        return jnp.where(mapped == UNKNOWN, words, known)


def located(
    level: Int[Array, "rows length"], views: Int[Array, "views rows width"]
) -> tuple[Int[Array, " views"], Float[Array, " views"]]:
    """The column at which each view fits best, and the share of it that does."""
    rows, width = views.shape[1:]
    factors = np.random.RandomState(0).randint(2**31, size=(rows, 1), dtype=np.int32) | 1

    def hashes(picture: Array) -> Array:
        bands = jnp.array_split(picture * factors, BANDS, axis=-2)
        return jnp.stack([each.sum(axis=-2, dtype=jnp.int32) for each in bands], axis=-2)

    whole, places = hashes(level), level.shape[1] - width + 1
    windows = jnp.stack([whole[:, at : at + places] for at in range(0, width, COMPARED_COLUMNS)], axis=1)
    shares = (hashes(views)[..., ::COMPARED_COLUMNS, None] == windows).mean(axis=(1, 2), dtype=jnp.float32)
    return shares.argmax(axis=1).astype(jnp.int32), shares.max(axis=1)


class Strip(NamedTuple):
    """What one camera saw between two cuts, each column as it first came into view."""

    colours: Int[np.ndarray, "rows columns"]
    first: int
    """Where its first frame lies."""


def stitched(latents: Any, canvas: Canvas, length: int) -> dict[str, np.ndarray]:
    """A `LevelMap`'s weights. The longest strip is the level, and those that overlap it extend it and vote."""
    width = canvas.shape[2]
    strips = sorted(_strips(latents, canvas), key=lambda each: -each.colours.shape[1])[:MOST_STRIPS]
    span, rows = max(length, strips[0].colours.shape[1]), len(strips[0].colours)
    level, votes = np.full((rows, 3 * span), UNKNOWN, np.int32), np.zeros((rows, 3 * span), np.int32)
    starts, find = collections.Counter[int](), jax.jit(located)
    for number, (colours, first) in enumerate(strips):
        places, shares = jax.device_get(
            find(level, np.stack([colours[:, :width], colours[:, -width:]]).astype(np.int32))
        )
        at = int(places[shares.argmax()] - shares.argmax() * (colours.shape[1] - width)) if number else span
        if (shares.max() >= SURE or not number) and 0 <= at <= 3 * span - colours.shape[1]:
            # Boyer and Moore's majority vote, which needs no count for each colour.
            held, lead = (each[:, at : at + colours.shape[1]] for each in (level, votes))
            np.copyto(held, colours, where=lead == 0)
            lead += np.where(held == colours, 1, -1)
            starts[at + first] += 1
    left, right = np.flatnonzero(level[0] != UNKNOWN)[[0, -1]] + [0, 1]
    if right - left > length:
        raise UserError(f"The level is at least {right - left:,} pixels wide. Give that as --dynamics.map-width.")
    colours = np.pad(level[:, left:right], ((0, 0), (0, length - right + left)), constant_values=UNKNOWN)
    return {"colours": colours.astype(np.float32), "start": np.full(1, starts.most_common(1)[0][0] - left, np.float32)}


def _strips(latents: Any, canvas: Canvas) -> Iterator[Strip]:
    (players, height, width), (top, bottom), reach = canvas.shape, canvas.hud, canvas.reach[1]
    scrolls, every = sorted(range(-reach, reach + 1), key=abs), -(-sum(latents.lengths) * players // MOST_FRAMES)

    rng = np.random.default_rng(0)

    def views(episode: int, player: int) -> Iterator[np.ndarray]:
        length = min(latents.lengths[episode], MOST_FRAMES)
        for start in range(0, length, READ_FRAMES):
            some = latents.read(episode, start, min(start + READ_FRAMES, length))["latents"]
            yield from some[:, player, top : height - bottom, :, 0]

    def changed(before: np.ndarray, after: np.ndarray, scroll: int) -> float:
        moved = before[::COMPARED_ROWS, reach + scroll : width - reach + scroll]
        return np.count_nonzero(moved != after[::COMPARED_ROWS, reach : width - reach]) / moved.size

    for episode, player in np.ndindex(len(latents.lengths), players):
        if episode % every:
            continue
        frames = views(episode, player)
        seen = before = next(frames).copy()
        at = first = waited = 0
        for view in frames:
            share, _, scroll = min((changed(before, view, each), n, each) for n, each in enumerate(scrolls))
            before, at = view, at + scroll
            if share > CUT:
                yield Strip(seen, first)
                seen, at, first, waited = view.copy(), 0, 0, 0
            elif at == 0 and seen.shape[1] == width:
                # Any frame before the first scroll, or a hero who always begins in one place would be scenery.
                waited += 1
                seen = view.copy() if rng.random() * waited < 1 else seen
            elif at < 0:
                seen, at, first = np.hstack([view[:, :-at], seen]), 0, first - at
            elif at + width > seen.shape[1]:
                seen = np.hstack([seen, view[:, seen.shape[1] - at :]])
        yield Strip(seen, first)
