"""The pixels that show a count or a flag, such as a HUD's digits. They are looked up, and so are never a guess."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.ndimage
from flax import nnx
from jaxtyping import Array, Float

from worldmodel.core.parameters import Buffer
from worldmodel.core.tracking import MOST_LEVELS, VALUE, VARIABLES, Tracker
from worldmodel.models.delta.canvas import CELL, Pictures

MOST_PIXELS, MOST_FRAMES, MOST_EVENTS, READ_FRAMES = 4096, 2**17, 4096, 256
# Of a cell's changes, that they come with a variable's, and of a pixel's colours, that one digit of it tells them.
SURE = 0.99
# More than this share of the pixels change in a cut, which may take the HUD away.
CUT = 0.5
# Fine-tuning must not keep another game's.
NONE = {"places": np.full(MOST_PIXELS, -1, np.float32)}


class Displays(nnx.Module):
    def __init__(self) -> None:
        # Each pixel's number among all the views', and the first of its digit's features, from the conditions' end.
        self.places, self.digits = Buffer(jnp.full(MOST_PIXELS, -1.0, jnp.float32)), Buffer(jnp.zeros(MOST_PIXELS))
        # One more than its colour, for each level of that digit. 0 is a level that was never seen.
        self.colours = Buffer(jnp.zeros((MOST_PIXELS, MOST_LEVELS)))

    def drawn_on(self, pictures: Pictures, conditions: Float[Array, "worlds players conditions"]) -> Pictures:
        places, digits, colours = (each[...].astype(jnp.int32) for each in (self.places, self.digits, self.colours))
        flat, is_used, players = pictures.reshape(len(pictures), -1), places >= 0, places // pictures[0, 0].size
        columns = jnp.minimum(digits[:, None] + jnp.arange(MOST_LEVELS, dtype=jnp.int32), -1)
        wanted = jnp.sum((conditions[:, players[:, None], columns] > 0) * colours, axis=-1, dtype=flat.dtype) - 1
        drawn = flat[:, places]
        # Where the network has drawn no HUD at all, the game has hidden it.
        is_shown = ((drawn != drawn[:, :1]) & is_used).any(axis=1, keepdims=True)
        shown = jnp.where(is_shown & (wanted >= 0), wanted, drawn)
        return flat.at[:, jnp.where(is_used, places, flat.shape[1])].set(shown, mode="drop").reshape(pictures.shape)


def found_displays(latents: Any, tracker: Tracker) -> dict[str, np.ndarray]:
    """The weights of `Displays`. Such a pixel's cell changes only with a variable, and a digit tells its colour."""
    if not tracker.digit_features:
        return NONE
    is_quiet, events = _quiet_pixels(latents, tracker)
    places, pixels, features = np.flatnonzero(is_quiet), [], []
    for event in events[:: len(events) // MOST_EVENTS + 1]:
        around = latents.read(*event)
        pair = {name: around[name][[0, -1]] for name in ("latents", VARIABLES)}
        if np.diff(own := pair["latents"].reshape(2, -1)[:, places], axis=0).any():
            pixels.append(own)
            features.append(tracker.features(pair[VARIABLES]) > 0)
    if not pixels:
        return NONE
    seen, lit = np.concatenate(pixels), np.concatenate(features)
    places, seen = (each[..., np.ptp(seen, axis=0) > 0] for each in (places, seen))
    best, digits, tables = np.zeros(len(places)), np.zeros(len(places)), np.zeros((len(places), MOST_LEVELS))
    for columns in tracker.digit_features:
        table, right = np.zeros_like(tables), np.zeros_like(best)
        for level, column in enumerate(columns):
            is_at = lit[:, places // is_quiet[0].size, column]
            counts = np.stack([((seen == colour) & is_at).sum(axis=0) for colour in range(int(seen.max()) + 1)])
            table[:, level], right = (counts.argmax(axis=0) + 1) * is_at.any(axis=0), right + counts.max(axis=0)
        is_better = right > best
        best[is_better], tables[is_better] = right[is_better], table[is_better]
        digits[is_better] = columns[0] - tracker.feature_count
    varies = ((tables > 0) & (tables < tables.max(axis=1, keepdims=True))).any(axis=1)
    kept = np.flatnonzero(varies & (best >= SURE * len(seen)))
    # A flag may recolour half the screen, and that is the network's to draw.
    if len(kept) > MOST_PIXELS:
        return NONE

    def filled(array: np.ndarray, spare: int) -> np.ndarray:
        padding = [(0, MOST_PIXELS - len(kept)), (0, 0)][: array.ndim]
        return np.pad(array[kept], padding, constant_values=spare).astype(np.float32)

    return {"places": filled(places, -1), "digits": filled(digits, 0), "colours": filled(tables, 0)}


def _quiet_pixels(latents: Any, tracker: Tracker) -> tuple[np.ndarray, list[tuple[int, int, int]]]:
    """And the episode, first frame and end of each change of a count or a flag.

    A console's memory may be a frame ahead of its picture or behind it, so those take in one more on either side.
    """
    changes: Any = 0
    events, (height, width) = [], latents.read(0, 0, 1)["latents"].shape[2:4]
    for episode, start, arrays in _pieces(latents):
        changed = np.diff(arrays["latents"][..., 0], axis=0) != 0
        is_event = (np.diff(arrays[VARIABLES][..., VALUE, :], axis=0) * tracker.are("count", "flag")).any(axis=(1, 2))
        is_kept = np.count_nonzero(changed.reshape(len(changed), -1), axis=1) < CUT * changed[0].size
        slack = np.pad(is_kept, 1).astype(int).tolist()
        for at in np.flatnonzero(is_event & is_kept).tolist():
            events.append((episode, start + at - slack[at], start + at + 2 + slack[at + 2]))
        for axis in (2, 3):
            changed = np.logical_or.reduceat(changed, np.arange(0, changed.shape[axis], CELL), axis)
        is_near = scipy.ndimage.binary_dilation(is_event, border_value=1)
        changes += np.stack([changed[is_kept].sum(axis=0), changed[is_kept & is_near].sum(axis=0)])
    is_quiet = (changes[1] >= SURE * changes[0]) & (changes[0] > 0)
    return is_quiet.repeat(CELL, axis=1).repeat(CELL, axis=2)[:, :height, :width], events


def _pieces(latents: Any) -> Iterator[tuple[int, int, Any]]:
    starts = [
        (episode, at) for episode, length in enumerate(latents.lengths) for at in range(0, length - 1, READ_FRAMES)
    ]
    for episode, at in starts[:: sum(latents.lengths) // MOST_FRAMES + 1]:
        yield episode, at, latents.read(episode, at, min(at + READ_FRAMES + 1, latents.lengths[episode]))
