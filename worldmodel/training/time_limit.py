"""A run that is to end on time. Its stages take as many steps as fit, and it remembers the time that it has had."""

import time
from collections.abc import Callable
from typing import NamedTuple

from etils import epath

from worldmodel.files import read_header, write_header
from worldmodel.progress import say
from worldmodel.training.folder import FORMAT_VERSION, WAY_OUT, with_checkpoints

HEADER = "time.json"
# Steps are timed from the end of so many, since the first also fill queues, and the first estimate comes after so many.
WARM_STEPS, FIRST_ESTIMATE = 3, 8
# A stage takes at least this many, however late it begins. The hosts hear of an estimate two steps after it is made.
FEWEST_STEPS = FIRST_ESTIMATE + 2
# The last checkpoint, its scores and its pictures.
ENDING_SECONDS = 5
# Of the minutes that are left, if the game has variables.
VARIABLE_SHARES = {"variables": 0.12, "reader": 0.03, "sketch": 0.15}
# Of those, for the world model to be worth playing.
LEAST_SHARE = 0.15


class Times(NamedTuple):
    """In minutes."""

    limit: float
    sized_for: float
    """The limit that its networks were chosen for."""
    spent: float = 0.0
    """Up to its last checkpoint."""
    is_finished: bool = False


def times_of(run: epath.Path) -> Times | None:
    if not (run / HEADER).exists():
        return None
    with read_header(run / HEADER, FORMAT_VERSION, WAY_OUT) as header:
        return Times(
            float(header["limit"]), float(header["sized_for"]), float(header["spent"]), bool(header["is_finished"])
        )


class TimeLimit:
    def __init__(self, run: epath.Path, times: Times, began: float, codec_share: float) -> None:
        """`began` is by `time.monotonic`."""
        self._run, self._times, self._codec_share = run, times, codec_share
        self._began = began - 60 * times.spent

    def pace(self, schedule: str) -> "Pace | None":
        if schedule == "codec_training":
            # From its first step. A codec is kept for good, so compiling must not use up a short run's share.
            return Pace(lambda first: first + 60 * (self._codec_share * self._times.limit - self._times.spent))
        seconds, stage = 60 * (self._times.limit - self._times.spent), schedule.removesuffix("_training")
        if share := VARIABLE_SHARES.get(stage):
            # Once a later stage has begun it is finished, and a resume leaves it so.
            later = [*VARIABLE_SHARES, "dynamics"][[*VARIABLE_SHARES].index(stage) + 1 :]
            return None if with_checkpoints(self._run, *later) else Pace(lambda first: first + share * seconds)
        if stage != "dynamics":
            return None
        end = self._began + 60 * self._times.limit - ENDING_SECONDS
        if end - time.monotonic() < LEAST_SHARE * seconds and not with_checkpoints(self._run, stage):
            say(
                "warning: encoding and the earlier stages took nearly all the time, so the world model will be all "
                f"but untrained. Repeat the command with --minutes {2 * (time.monotonic() - self._began) / 60 + 1:.0f} "
                "or more."
            )
        return Pace(lambda first: end)

    def note(self, is_finished: bool = False) -> None:
        times = self._times._replace(spent=round((time.monotonic() - self._began) / 60, 3), is_finished=is_finished)
        write_header(self._run / HEADER, FORMAT_VERSION, times._asdict())


class Pace:
    """Times a stage's steps, checkpoints and all."""

    def __init__(self, deadline: Callable[[float], float]) -> None:
        """`deadline` is given the time from which the steps are timed."""
        self._deadline, self._taken, self._timed_from = deadline, 0, 0.0

    def steps_left(self) -> int | None:
        """Call it before each step, which it counts too. At first it can't tell."""
        now, self._taken = time.monotonic(), self._taken + 1
        if self._taken <= WARM_STEPS:
            self._timed_from = now
        if self._taken < FIRST_ESTIMATE:
            return None
        rate = (self._taken - WARM_STEPS) / (now - self._timed_from)
        return max(1, int((self._deadline(self._timed_from) - now) * rate))
