"""A player's controls, frame by frame."""

import collections
from typing import NamedTuple

import numpy as np

from worldmodel.core.spec import Action, Spec

FURTHEST = float(np.finfo(np.float32).max)
# Inputs wait for the next frame, and a world may stand still. This is several seconds of the most that a page may send.
MOST_WAITING = 4096


class _During(NamedTuple):
    """What the inputs of one frame came to."""

    held: Action
    pressed: Action
    moved: np.ndarray


class Inputs:
    """Keeps what is held, and also what was pressed and let go within a frame, so that no tap is lost.

    Movement is not held. It adds up within its frame. An input may belong to a frame that has been made already.
    """

    def __init__(self, spec: Spec) -> None:
        self._rest, self._is_movement = spec.action(), spec.is_movement
        self._arrived = collections.deque[tuple[int | None, Action | None]](maxlen=MOST_WAITING)
        self._by_frame = {-1: self._holding(self._rest)}

    def _holding(self, action: Action) -> _During:
        return _During(action, self._rest, np.zeros(len(action)))

    def hold(self, action: Action, frame: int | None = None) -> None:
        """From that frame on, or by default from the next."""
        self._arrived.append((frame, action))

    def release(self) -> None:
        self._arrived.clear()
        self._arrived.append((None, None))

    def place(self, oldest: int, next_frame: int) -> int:
        """Gives what has arrived its frames, from `oldest` on. Returns the first whose action may have changed."""
        first = next_frame
        for wanted, action in self._arrived:
            # No input goes before one that was sent earlier.
            frame = min(max(next_frame if wanted is None else wanted, oldest, max(self._by_frame)), next_frame)
            held, pressed, moved = self._during(frame)
            if action is not None:
                pressed = np.where((action != held) & (action != self._rest), action, pressed)
                moved = moved + action.astype(np.float64) - self._rest
            self._by_frame[frame] = self._holding(self._rest) if action is None else _During(action, pressed, moved)
            first = min(first, frame)
        self._arrived.clear()
        for frame in sorted(each for each in self._by_frame if each < oldest)[:-1]:
            del self._by_frame[frame]
        return first

    def _during(self, frame: int) -> _During:
        last = max(each for each in self._by_frame if each <= frame)
        return self._by_frame[last] if last == frame else self._holding(self._by_frame[last].held)

    def at(self, frame: int) -> Action:
        """The action that leads to it."""
        held, pressed, moved = self._during(frame)
        moved = np.clip(self._rest + moved, -FURTHEST, FURTHEST).astype(np.float32)
        return np.where(self._is_movement, moved, np.where(held != self._rest, held, pressed))
