"""A run that is to end on time. Its stages take as many steps as fit, and it remembers the time that it has had."""

import time
from collections.abc import Mapping

from etils import epath

from worldmodel.files import read_header, write_header
from worldmodel.training.folder import FORMAT_VERSION

HEADER = "time.json"
# Steps are timed from the end of so many, since the first also fill queues, and the first estimate comes after so many.
WARM_STEPS, FIRST_ESTIMATE = 3, 8
# A stage takes at least this many, however late it begins. The hosts hear of an estimate two steps after it is made.
FEWEST_STEPS = FIRST_ESTIMATE + 2
# The last checkpoint, its scores and its pictures.
ENDING_SECONDS = 5


def time_spent(run: epath.Path) -> tuple[float, float] | None:
    """The minutes that its checkpoints took, and the limit that it last trained to the end of, if it had one."""
    if not (run / HEADER).exists():
        return None
    with read_header(run / HEADER, FORMAT_VERSION, "Restore it from a copy, or train into a new folder.") as header:
        return float(header["minutes"]), float(header["finished"])


class TimeLimit:
    def __init__(
        self, run: epath.Path, minutes: float, began: float, ends: Mapping[str, float], so_far: tuple[float, float]
    ) -> None:
        """`began` is by `time.monotonic`. `ends` has the share of the time by which each named schedule ends."""
        spent, self._finished = so_far
        self._run, self._minutes, self._began, self._ends = run, minutes, began - 60 * spent, ends

    def pace(self, schedule: str) -> "Pace | None":
        share = self._ends.get(schedule)
        return None if share is None else Pace(self._began + 60 * share * self._minutes - ENDING_SECONDS)

    def note(self, is_finished: bool = False) -> None:
        self._finished = self._minutes if is_finished else self._finished
        spent = {"minutes": round((time.monotonic() - self._began) / 60, 3), "finished": self._finished}
        write_header(self._run / HEADER, FORMAT_VERSION, spent)


class Pace:
    """Times a stage's steps, checkpoints and all."""

    def __init__(self, deadline: float) -> None:
        self._deadline, self._taken, self._timed_from = deadline, 0, 0.0

    def steps_left(self) -> int | None:
        """Call it before each step, which it counts too. At first it can't tell."""
        now, self._taken = time.monotonic(), self._taken + 1
        if self._taken <= WARM_STEPS:
            self._timed_from = now
        if self._taken < FIRST_ESTIMATE:
            return None
        return max(1, int((self._deadline - now) * (self._taken - WARM_STEPS) / (now - self._timed_from)))
