"""When a world's next frame may be made."""

import math

# After an early frame, the next ones are this many periods apart until the clock has caught up.
CATCHING_UP = 1.15


class Clock:
    """An input brings the next frame forward, so that it is answered at once. The game is never a whole frame ahead."""

    def __init__(self, fps: float, now: float) -> None:
        self._period, self._due, self._last = 1 / fps, now, math.inf

    def tick(self, now: float) -> None:
        """A frame is begun. A late one makes the game slower for a moment, and is not made up for by a burst."""
        self._due, self._last = max(self._due + self._period, now), now

    @property
    def earliest(self) -> float:
        return self._due - self._period

    @property
    def latest(self) -> float:
        return min(self._due, self._last + CATCHING_UP * self._period)
