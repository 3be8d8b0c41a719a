"""What the recordings look like: their colours, their camera, and how much of them changes."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from parallel.axis import Axis
from worldmodel.codecs.palette import Palette, count_colours
from worldmodel.core.errors import UserError
from worldmodel.data.clips import PIECE_STEPS, Clips
from worldmodel.data.store import Episodes
from worldmodel.data.summary import ENOUGH_FRAMES
from worldmodel.evaluation.scores import psnr
from worldmodel.evaluation.things import FAINT
from worldmodel.models.delta.canvas import Canvas
from worldmodel.models.delta.config import MAX_SCROLL
from worldmodel.progress import say

FEWEST_FRAMES, SHORTEST_EPISODE = 2000, 8
# Pairs of frames are sampled up to this many pixels: 500 of Atari's.
SAMPLED_PIXELS, MOST_PAIRS = 2**24, 512
# The camera is sought in about a fifth of those pixels.
FEWEST_PAIRS, SEARCHED_PIXELS = 32, 3_000_000
# Each further colour slows training, so only a lossless palette may be the larger.
LOSSLESS_COLOURS, LOSSY_COLOURS = 64, 32
# A frame scrolls if a move of the camera explains this share of the picture, and over half of what changed.
SCROLLED_SHARE = 0.005
# The changed cells are counted in a frame that is busier than this share of them.
BUSY = 0.97


@dataclasses.dataclass(frozen=True)
class Survey:
    frames: int
    episode: int
    """The length of the episode that a middling frame is in."""
    colours: int
    palette: int
    """How many a palette would keep."""
    palette_psnr: float
    """In dB, and infinite if it loses nothing."""
    changing: float
    """The share of the pixels that visibly change in a frame, once any scrolling is taken out."""
    canvas: Canvas
    """With the camera's scrolling, if it has any."""
    busy_cells: int
    """How many cells change in a busy frame, in that palette and once the scrolling is taken out."""


def require_learnable(store: Episodes) -> None:
    lengths, spec = store.reader.lengths, store.spec
    if (frames := sum(lengths)) < FEWEST_FRAMES:
        raise UserError(
            f"{store.path} has {frames:,} frames, which is too little to learn a game from. Record at least "
            f"{FEWEST_FRAMES:,}, and for a good model {ENOUGH_FRAMES:,}: {ENOUGH_FRAMES / spec.fps / 60:.0f} minutes."
        )
    if (usual := _usual_length(lengths)) < SHORTEST_EPISODE:
        raise UserError(
            f"The episodes of {store.path} have about {usual} frames, which shows too little of how things move. "
            f"Record unbroken play of {SHORTEST_EPISODE} frames or more. worldmodel inspect may tell what cuts it."
        )
    pieces = (
        store.reader.read(episode, start, min(start + PIECE_STEPS // 8, length))["actions"]
        for episode, length in enumerate(lengths)
        for start in range(0, length - 1, PIECE_STEPS // 8)
    )
    first = next(pieces)
    if (first == first[0]).all() and all((actions == first[0]).all() for actions in pieces):
        raise UserError(
            f"No control ever changes in {store.path}, so a model would ignore the player. Record play that uses "
            f"them: {', '.join(spec.controls)}. If it did, check the log of the controls with worldmodel inspect."
        )
    if frames < ENOUGH_FRAMES:
        say(f"warning: {frames:,} frames is enough for a trial. A good model needs {ENOUGH_FRAMES:,} or more.")


def _usual_length(lengths: list[int]) -> int:
    ordered = np.sort(lengths)
    return int(ordered[np.searchsorted(np.cumsum(ordered), sum(lengths) / 2)])


def survey(store: Episodes) -> Survey:
    spec, lengths = store.spec, store.reader.lengths
    histogram = count_colours(spec, Clips(store.reader, "frames", 1).first_steps)
    size = max(2, len(histogram.colours)) if len(histogram.colours) <= LOSSLESS_COLOURS else LOSSY_COLOURS
    codec, clips = Palette(spec, colours := histogram.palette(size)), Clips(store.reader, "frames", 2)
    # At random, since even spacing can fall in step with the episodes.
    count = min(MOST_PAIRS, FEWEST_PAIRS + SAMPLED_PIXELS // math.prod(spec.frame_shape[:3]))
    pairs = clips.at(np.random.default_rng(0).integers(len(clips), size=count))["frames"]
    if (pairs[:, 0] == pairs[:, 1]).all():
        raise UserError(f"Nothing moves in {store.path}. Open the contact sheet that worldmodel inspect draws of it.")
    encode = jax.jit(jax.vmap(lambda frame: codec.encode(frame, Axis())[..., 0].astype(np.uint8)))
    before, after = np.stack([encode(pair) for pair in pairs], axis=1)
    canvas = _camera(before, after)
    cells, pixels = np.transpose([_changes(canvas, *each) for each in zip(before, after, pairs, strict=True)])
    busy, changing = np.quantile(cells, BUSY), pixels.mean()
    is_lossless, some = len(histogram.colours) <= size, np.s_[: 1 + SEARCHED_PIXELS // before[0].size]
    kept = math.inf if is_lossless else psnr(pairs[some, 0], colours[before[some]])
    return Survey(
        sum(lengths), _usual_length(lengths), len(histogram.colours), size, kept, float(changing), canvas, round(busy)
    )


def _camera(before: np.ndarray, after: np.ndarray) -> Canvas:
    """How far it scrolls, and which rows don't."""
    shape = before.shape[1:]
    busy = np.flatnonzero((before != after).mean(axis=(1, 2, 3)) > SCROLLED_SHARE)
    if not len(busy := busy[: max(FEWEST_PAIRS, SEARCHED_PIXELS // math.prod(shape))]):
        return Canvas(shape)
    before, after = before[busy], after[busy]
    widest = Canvas(shape, (MAX_SCROLL, MAX_SCROLL))
    # A HUD full of detail would outvote a sparse scene, so the search leaves out edge rows that seldom change.
    is_quiet = (before != after).any(axis=-1).mean(axis=(0, 1)) < 1 / 4
    quiet = _bands(np.where(is_quiet, 1, -len(is_quiet)))
    scrolls = np.asarray(jax.jit(dataclasses.replace(widest, hud=quiet).scroll_between)(before, after))
    moved = np.asarray(jax.jit(widest.scrolled)(before, scrolls))
    # For each view and row, how many pixels are wrong if it stays, and if it scrolls.
    staying, scrolling = ((each != after).sum(axis=-1).reshape(-1, shape[1]) for each in (before, moved))
    gains = np.maximum(staying - scrolling, 0).sum(axis=1)
    has_scrolled = (gains > staying.sum(axis=1) / 2) & (gains > SCROLLED_SHARE * math.prod(shape[1:]))
    if has_scrolled.sum() < max(3, len(has_scrolled) // 16):
        return Canvas(shape)
    # A few are chance, or a cut between two screens.
    reach = np.quantile(np.abs(scrolls.reshape(-1, 2)[has_scrolled]), 0.95, axis=0, method="lower")
    # The rows that come into view are wrong either way. A HUD's are far better off staying.
    hud = _bands((scrolling - 4 * staying)[has_scrolled].sum(axis=0))
    return Canvas(shape, (int(reach[0]), int(reach[1])), hud)


def _bands(worth: np.ndarray) -> tuple[int, int]:
    """The rows at the top and at the bottom that are worth the most together, up to a third of them each."""
    top, bottom = (int(np.argmax(np.cumsum([0, *rows[: len(rows) // 3]]))) for rows in (worth, worth[::-1]))
    return top, bottom


@jax.jit(static_argnums=0)
def _changes(canvas: Canvas, before: Array, after: Array, pair: Array) -> tuple[Array, Array]:
    """Of one pair of frames, how many cells change in the palette, and the share of the pixels that visibly do."""
    last, scroll = canvas.spread(before[None]), canvas.scroll_between(before[None], after[None])
    cells = canvas.cells(canvas.placed(after[None], last, scroll) != last).any(axis=-1).sum()
    first, second = jnp.moveaxis(pair.astype(jnp.int16), -1, 1)
    moved = canvas.scrolled(first, scroll.repeat(len(first), axis=0))
    return cells, (jnp.abs(second - moved) > FAINT).any(axis=0).mean()
