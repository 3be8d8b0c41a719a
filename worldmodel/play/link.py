"""How many frames may be on their way to one page, and how coarse they are.

As in TCP Vegas, a round trip that is longer than the shortest tells of a queue. So a far page gets every frame, and a
narrow link gets smaller and then fewer ones, none of them stale.
"""

import collections
import math
import statistics

FIRST_WINDOW, FEWEST, MOST = 3, 2, 32
# JPEG's, from the best. The first is the frame as it was made.
QUALITIES = (None, 80, 60, 40, 20)
# In frames. A queue that is shorter leaves room for more, and one that takes less than these seconds is none.
LONG_QUEUE, BRIEF_SECONDS = 1.5, 0.05
JUDGED_SECONDS, CALM_SECONDS, TRUSTED_SECONDS = 0.5, 4, 20


class Link:
    def __init__(self) -> None:
        self._window, self._level, self._has_dropped = FIRST_WINDOW, 0, False
        self._on_the_way, self._trips = collections.deque[float](), list[float]()
        self._shortest, self._is_probing = math.inf, False
        self._judged_at = self._calm_since = self._shortest_at = -math.inf

    @property
    def has_room(self) -> bool:
        return len(self._on_the_way) < (1 if self._is_probing else self._window)

    @property
    def quality(self) -> int | None:
        return QUALITIES[self._level]

    def sent(self, now: float) -> None:
        if self._is_probing:
            self._is_probing, self._shortest = False, math.inf
        self._on_the_way.append(now)

    def dropped(self) -> None:
        """A frame was replaced by a newer one while it waited."""
        self._has_dropped = True

    def shown(self, now: float) -> None:
        if not self._on_the_way:
            return
        self._trips.append(trip := now - self._on_the_way.popleft())
        if trip <= self._shortest:
            self._shortest, self._shortest_at = trip, now
        if now > self._judged_at + JUDGED_SECONDS:
            self._judge(now)

    def _judge(self, now: float) -> None:
        trip = statistics.median(self._trips)
        waited = trip - self._shortest
        is_queueing = waited > BRIEF_SECONDS and self._window * waited / trip >= LONG_QUEUE
        if self._has_dropped and is_queueing:
            self._window, self._level = max(self._window - 1, FEWEST), min(self._level + 1, len(QUALITIES) - 1)
            # The route may have grown longer. As in BBR, the link is emptied to find out.
            self._calm_since, self._is_probing = now, now > self._shortest_at + TRUSTED_SECONDS
        elif self._has_dropped:
            self._window = min(self._window + 1, MOST)
        elif self._level and now > self._calm_since + CALM_SECONDS:
            self._level, self._calm_since = self._level - 1, now
        self._trips, self._has_dropped, self._judged_at = [], False, now
