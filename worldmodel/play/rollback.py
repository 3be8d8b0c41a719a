"""Lag compensation by rollback: a world makes its last few frames again when an input for one of them arrives."""

import asyncio
import collections
import concurrent.futures
import time
from collections.abc import Awaitable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from worldmodel.engine.past import bytes_of
from worldmodel.engine.speculation import Moment, Speculator

USUAL_ROLLBACK = 0.5
# Everyone waits while frames are made again, and this is for how many seconds of a tick at most.
LONGEST_WAIT = 0.15
TIMED_STEPS = 3


class Step(NamedTuple):
    """Actions are `[players, controls]`."""

    asked: np.ndarray
    taken: np.ndarray
    """With the model's own choice for any seat that it played."""
    extrapolates: bool

    def revised(self, asked: np.ndarray) -> "Step":
        """An agent's choice stands, since it answered what was seen."""
        is_changed = (asked != self.asked).any(axis=1, keepdims=True)
        return Step(asked, np.where(is_changed, asked, self.taken), self.extrapolates)


def seconds_of_a_step(speculator: Speculator, start: Moment) -> float:
    def timed() -> float:
        began = time.perf_counter()
        jax.block_until_ready(speculator.suppose(start, [speculator.rest], False)[0].frames)
        return time.perf_counter() - began

    return min(timed() for _ in range(TIMED_STEPS))


def reach(start: Moment, step_seconds: float, fps: float, seconds: float, most_bytes: int) -> int:
    """The frames of so many `seconds`, or as many as this model has the time and the memory for."""
    affordable = int(LONGEST_WAIT / step_seconds)
    return max(0, min(round(seconds * fps), affordable, most_bytes // bytes_of(start.state) - 1))


class SpareTime:
    """What recent ticks have left of their periods. All rooms' replays come out of it, so they never slow the game."""

    def __init__(self, fps: float, step_seconds: float) -> None:
        self._period, self._step_seconds, self._seconds = 1 / fps, step_seconds, LONGEST_WAIT

    @property
    def frames(self) -> int:
        return int(self._seconds / self._step_seconds)

    def after_tick(self, seconds: float) -> None:
        self._seconds = min(max(self._seconds + self._period - seconds, 0), LONGEST_WAIT)


class Rollback:
    """A world's last steps, and a copy of it before and after each. `worker` takes those ahead of the next step."""

    def __init__(self, speculator: Speculator, worker: concurrent.futures.Executor, frames: int) -> None:
        self._speculator, self._worker = speculator, worker
        self._steps = collections.deque[Step](maxlen=frames)
        self._copies = collections.deque[Awaitable[Moment]](maxlen=frames + 1)

    def __len__(self) -> int:
        return len(self._steps)

    def begin(self, moment: Moment) -> None:
        self._steps.clear()
        self._keep(moment)

    def add(self, step: Step, after: Moment) -> None:
        self._steps.append(step)
        self._keep(after)

    def _keep(self, moment: Moment) -> None:
        if self._steps.maxlen:
            self._copies.append(asyncio.get_running_loop().run_in_executor(self._worker, self._speculator.copy, moment))

    def differs(self, asked: Sequence[np.ndarray]) -> bool:
        """`asked` is for the last few steps."""
        return any((new != step.asked).any() for new, step in zip(reversed(asked), reversed(self._steps), strict=False))

    def taken(self, frames: int) -> list[np.ndarray]:
        return [step.taken for step in self._steps][-frames:]

    def copy(self, frames_back: int) -> Awaitable[Moment]:
        return self._copies[-1 - frames_back]

    async def replayed(self, asked: Sequence[np.ndarray]) -> Moment:
        steps = [self._steps.pop().revised(each) for each in reversed(asked)][::-1]
        for _ in steps:
            self._copies.pop()
        moment, loop = await self._copies[-1], asyncio.get_running_loop()
        for number, step in enumerate(steps):
            # The first leaves its copy whole, for an input that is later still.
            play = self._speculator.play if number else self._speculator.suppose
            (outcome,) = await loop.run_in_executor(self._worker, play, moment, [step.taken.ravel()], step.extrapolates)
            self.add(step, moment := outcome.moment)
        return moment
