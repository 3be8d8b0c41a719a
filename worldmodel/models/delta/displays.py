"""The pixels that show a count or a flag, such as a HUD's digits. They are looked up, and so are never a guess."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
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
# With events in more of the frames than this, any change at all would be soon after one.
RARE = 0.1
# Fine-tuning must not keep another game's.
NONE = {"places": np.full(MOST_PIXELS, -1, np.float32)}

# Its episode, the frame before it, and the end of the frames after it.
Event = tuple[int, int, int]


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
    """The weights of `Displays`. Such a pixel's cell changes only with a variable, and a digit tells its colour.

    A console's picture may be a frame behind its memory. One that is ahead is the variable's cause, and is left free.
    """
    if not tracker.digit_features:
        return NONE
    (at_once, events), (late, settled) = _quiet_pixels(latents, tracker)
    found = [*_tables(latents, tracker, at_once, events), *_tables(latents, tracker, late & ~at_once, settled)]
    # A flag may recolour half the screen, and that is the network's to draw.
    if not 0 < len(found) <= MOST_PIXELS:
        return NONE

    def filled(column: int, spare: int) -> np.ndarray:
        array = np.array([each[column] for each in found], np.float32)
        return np.pad(array, [(0, MOST_PIXELS - len(found)), (0, 0)][: array.ndim], constant_values=spare)

    return {"places": filled(0, -1), "digits": filled(1, 0), "colours": filled(2, 0)}


def _tables(latents: Any, tracker: Tracker, is_quiet: np.ndarray, events: list[Event]) -> list[tuple[Any, Any, Any]]:
    """The place, digit and colours of each quiet pixel that has a digit."""
    places, pixels, features = np.flatnonzero(is_quiet), [], []
    for event in events[:: len(events) // MOST_EVENTS + 1] if len(places) else ():
        around = latents.read(*event)
        if np.diff(own := around["latents"][[0, -1]].reshape(2, -1)[:, places], axis=0).any():
            pixels.append(own)
            features.append(tracker.features(around[VARIABLES][[0, -1]]) > 0)
    if not pixels:
        return []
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
    return list(zip(places[kept], digits[kept], tables[kept], strict=True))


def _quiet_pixels(latents: Any, tracker: Tracker) -> list[tuple[np.ndarray, list[Event]]]:
    """Those that change with a count or a flag, and those that may take a frame more, each with their events."""
    changes: Any = 0
    events, settled, moves, (height, width) = [], [], 0, latents.read(0, 0, 1)["latents"].shape[2:4]
    for episode, start, arrays in _pieces(latents):
        changed = np.diff(arrays["latents"][..., 0], axis=0) != 0
        is_event = (np.diff(arrays[VARIABLES][..., VALUE, :], axis=0) * tracker.are("count", "flag")).any(axis=(1, 2))
        is_kept = np.count_nonzero(changed.reshape(len(changed), -1), axis=1) < CUT * changed[0].size
        # There may be an event just before the piece.
        is_after, is_calm_next = np.append(True, is_event[:-1]), np.append((is_kept & ~is_event)[1:], False)
        times = start + np.arange(len(changed))
        events += [(episode, at, at + 2) for at in times[is_event & is_kept].tolist()]
        settled += [(episode, at, at + 3) for at in times[is_event & is_kept & ~is_after & is_calm_next].tolist()]
        for axis in (2, 3):
            changed = np.logical_or.reduceat(changed, np.arange(0, changed.shape[axis], CELL), axis)
        changes += np.stack([changed[is_kept & each].sum(axis=0) for each in (True, is_event, is_event | is_after)])
        moves += len(changed)
    is_quiet = (changes[1:] >= SURE * changes[0]) & (changes[0] > 0)
    at_once, late = is_quiet.repeat(CELL, axis=2).repeat(CELL, axis=3)[..., :height, :width]
    return [(at_once, events), (late, settled if len(events) < RARE * moves else [])]


def _pieces(latents: Any) -> Iterator[tuple[int, int, Any]]:
    starts = [
        (episode, at) for episode, length in enumerate(latents.lengths) for at in range(0, length - 1, READ_FRAMES)
    ]
    for episode, at in starts[:: sum(latents.lengths) // MOST_FRAMES + 1]:
        yield episode, at, latents.read(episode, at, min(at + READ_FRAMES + 1, latents.lengths[episode]))
