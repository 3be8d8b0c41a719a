"""The copies of a world's state from which it can go back."""

import collections
import copy
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from worldmodel.engine.state import State

PAST_SECONDS = 30

Saved = TypeVar("Saved")


class Copy(NamedTuple, Generic[Saved]):
    time: int
    saved: Saved
    recent: tuple[tuple[Any, np.ndarray], ...]
    """The frames of the context, each with the action that led to it."""


def bytes_of(state: State) -> int:
    """On each chip."""
    return sum(array.addressable_shards[0].data.nbytes for array in jax.tree.leaves(state))


class Past(Generic[Saved]):
    """One copy is due each second. The oldest go once they are too old, or don't fit in `most_bytes` of each chip."""

    def __init__(self, like: State, fps: float, most_bytes: int) -> None:
        most = max(1, most_bytes // bytes_of(like))
        self.kept = collections.deque[Copy[Saved]](maxlen=most)
        self._stride = max(1, round(fps))
        # How far back it is sure to reach, once it has been played for that long with no edits.
        self.seconds = min(PAST_SECONDS, most - 1)

    def is_due(self, time: int) -> bool:
        return not self.kept or time >= self.kept[-1].time + self._stride

    def keep(self, newest: Copy[Saved]) -> None:
        """In place of any other of its time."""
        if self.kept and self.kept[-1].time == newest.time:
            self.kept.pop()
        self.kept.append(newest)
        while len(self.kept) > 1 and self.kept[1].time <= newest.time - PAST_SECONDS * self._stride:
            self.kept.popleft()

    def up_to(self, time: int) -> "Past[Saved]":
        """Another, without the copies after `time`. The oldest always stays."""
        earlier = copy.copy(self)
        earlier.kept = self.kept.copy()
        while len(earlier.kept) > 1 and earlier.kept[-1].time > time:
            earlier.kept.pop()
        return earlier
