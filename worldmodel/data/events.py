"""Finds the rare events in a store's latents: a score that goes up, a shot, a ball that is served."""

import math

import numpy as np
import scipy.ndimage

from worldmodel.core.tracking import VALUE, VARIABLES, Tracker
from worldmodel.data.clips import Events, Reader, even_pieces
from worldmodel.data.outcomes import ENDS, REWARDS

# Of a larger store, an even sample is searched.
MAX_SEARCHED_STEPS = 2**18
# Changes are noted on a grid with at most this many places along a side.
PLACES = 32
# An event is a change at a place where, as at its neighbours, nothing has changed for this many frames.
QUIET_FRAMES = 2
# Added to each place's changes, or a single glitch would weigh as much as all of a score's events.
FEW_CHANGES = 20
# Of a latent of numbers, whose spread is 1.
LEAST_CHANGE = 0.5


def rewards_and_ends(latents: Reader) -> Events:
    """Each weighs the more, the fewer there are with its outcome."""
    found: list[np.ndarray] = [np.zeros((0, 4))]
    for sequence, start, stop in even_pieces(latents, MAX_SEARCHED_STEPS, 1):
        arrays = latents.read(sequence, start, stop)
        outcomes = np.stack([np.abs(np.nan_to_num(arrays[REWARDS])).sum(axis=1), arrays[ENDS]], 1)[: stop - start - 1]
        moves = np.flatnonzero(outcomes.any(axis=1))
        found.append(np.column_stack([np.full_like(moves, sequence), start + moves + 1, outcomes[moves]]))
    return _by_rarity(np.concatenate(found))


def variable_events(latents: Reader, tracker: Tracker) -> Events:
    """The changes of counts and flags. Each weighs the more, the fewer there are of that size in that variable."""
    found: list[np.ndarray] = [np.zeros((0, 4))]
    for sequence, start, stop in even_pieces(latents, MAX_SEARCHED_STEPS, 1):
        changes = np.diff(latents.read(sequence, start, stop)[VARIABLES][..., VALUE, :], axis=0)
        moves, _, which = places = np.nonzero(changes * tracker.are("count", "flag"))
        found.append(np.column_stack([np.full_like(moves, sequence), start + moves + 1, which, changes[places]]))
    return _by_rarity(np.concatenate(found))


def _by_rarity(rows: np.ndarray) -> Events:
    """A row is a sequence, a step, and then what kind of event it is."""
    _, kind, counts = np.unique(rows[:, 2:], axis=0, return_inverse=True, return_counts=True)
    return Events(rows[:, 0].astype(int), rows[:, 1].astype(int), counts[kind.ravel()] ** -0.5)


def together(*sorts: Events) -> Events:
    """Each sort is drawn as often as another."""
    alike = [each._replace(weights=each.weights / (each.weights.sum() or 1)) for each in sorts]
    return Events(*map(np.concatenate, zip(*alike, strict=True)))


def rare_events(latents: Reader) -> Events:
    """The less often its place changes at all, the more an event weighs. A thing that only sets off counts little."""
    found, counts = [np.zeros((0, 3), np.int64)], np.zeros(1)
    for sequence, start, stop in even_pieces(latents, MAX_SEARCHED_STEPS, QUIET_FRAMES + 1):
        changes = _changes(latents, sequence, start, stop)
        counts = counts + changes.sum(axis=0).ravel()
        nearby = scipy.ndimage.maximum_filter(changes, (1, 1, 3, 3))
        was_busy = np.any([nearby[ago : ago - QUIET_FRAMES] for ago in range(QUIET_FRAMES)], axis=0)
        steps, places = np.nonzero((changes[QUIET_FRAMES:] & ~was_busy).reshape(len(was_busy), -1))
        found.append(np.stack([np.full_like(steps, sequence), start + QUIET_FRAMES + 1 + steps, places], axis=1))
    onsets = np.concatenate(found)
    moments, which = np.unique(onsets[:, :2], axis=0, return_inverse=True)
    weights = np.zeros(len(moments))
    np.maximum.at(weights, which.ravel(), 1 / (counts[onsets[:, 2]] + FEW_CHANGES))
    # A new screen has far more to learn than a digit, though not in proportion to its size.
    sizes = np.bincount(which.ravel(), minlength=len(moments))
    return Events(moments[:, 0], moments[:, 1], weights * np.sqrt(sizes))


def _changes(reader: Reader, sequence: int, start: int, stop: int) -> np.ndarray:
    """As `[moves, players, rows, columns]` of places. It reads a little at a time, since a picture is large."""
    parts = []
    for first in range(start, stop - 1, 64):
        latents = reader.read(sequence, first, min(first + 65, stop))["latents"]
        if latents.ndim != 5:
            latents = latents.reshape(*latents.shape[:2], 1, 1, -1)
        is_numbers = latents.dtype.kind == "f"
        changed = np.abs(np.diff(latents, axis=0)) > LEAST_CHANGE if is_numbers else latents[1:] != latents[:-1]
        side = math.ceil(max(latents.shape[2:4]) / PLACES)
        for axis in (2, 3):
            edges = range(0, changed.shape[axis], side)
            bands = (changed[(slice(None),) * axis + (slice(edge, edge + side),)].any(axis=axis) for edge in edges)
            changed = np.stack([*bands], axis=axis)
        parts.append(changed.any(axis=-1))
    return np.concatenate(parts)
