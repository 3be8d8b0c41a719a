"""The quests of a room's seats. They are found on a thread of their own, so play goes on meanwhile."""

import asyncio
import concurrent.futures
import math
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np

from worldmodel.core.tracking import VALUE
from worldmodel.engine.engine import Engine
from worldmodel.engine.speculation import Moment
from worldmodel.quests.quests import Quests, Wording
from worldmodel.quests.rollouts import Rollouts


class QuestFinder:
    """What all the rooms share."""

    def __init__(self, engine: Engine, storyteller: Wording | None) -> None:
        self.storyteller = storyteller
        self.engine, self.rollouts, self.thread = engine, Rollouts(engine), concurrent.futures.ThreadPoolExecutor(1)

    @staticmethod
    def suits(engine: Engine) -> bool:
        # Two threads could launch their programs on several devices in different orders, and each wait for the other.
        return bool(engine.spec.variables) and engine.program.mesh.layout.devices == 1


class RoomQuests:
    def __init__(self, finder: QuestFinder, seed: int) -> None:
        self._finder, self._spec = finder, finder.engine.spec
        seats = range(self._spec.players)
        self._seats = [
            Quests(finder.engine, seat, seed, storyteller=finder.storyteller, rollouts=finder.rollouts)
            for seat in seats
        ]
        self._asked: set[int] = set()
        self._searches: dict[int, asyncio.Task[None]] = {}
        self._prizes: list[tuple[Quests, dict[str, int]]] = []

    def ask(self, seat: int) -> None:
        if not self._is_searching(seat):
            self._asked.add(seat)
            self._seats[seat].begin(None)

    def search(self, copy: Callable[[], Awaitable[Moment]]) -> None:
        """For those that have asked. It is called between steps, since a step consumes the moment that is copied."""

        async def one(seat: int, moment: Awaitable[Moment]) -> None:
            quests, loop = self._seats[seat], asyncio.get_running_loop()
            quest = await loop.run_in_executor(self._finder.thread, quests.find, (await moment).state)
            if quest and quests.is_stale(quest):
                self._asked.add(seat)
            else:
                quests.begin(quest)

        for seat in self._asked:
            self._searches[seat] = asyncio.create_task(one(seat, copy()))
            # So that a failure is logged at once.
            self._searches[seat].add_done_callback(lambda task: task.cancelled() or task.result())
        self._asked.clear()

    def _is_searching(self, seat: int) -> bool:
        return seat in self._asked or (seat in self._searches and not self._searches[seat].done())

    def observe(self, moment: Moment, action: np.ndarray) -> None:
        values = np.asarray(moment.state.rows.variables)[moment.world, :, VALUE]
        for quests, own, controls in zip(self._seats, values, action, strict=True):
            named = dict(zip(self._spec.variables, own, strict=True))
            if prize := quests.observe(named, controls, quests.ends_with(moment.state, moment.world)):
                self._prizes.append((quests, prize))

    @property
    def has_prizes(self) -> bool:
        return bool(self._prizes)

    def with_prizes(self, copy: Moment) -> Moment:
        while self._prizes:
            quests, prize = self._prizes.pop()
            copy = copy._replace(state=quests.with_prize(copy.state, prize))
        return copy

    def drop(self) -> None:
        """When the world jumps, what was within reach may not be. Points and skill stay."""
        for search in self._searches.values():
            search.cancel()
        self._searches.clear()
        self._prizes.clear()
        for quests in self._seats:
            quests.begin(None)

    def describe(self, seat: int) -> dict[str, Any]:
        """Rounded, since every change is sent."""
        quests, quest = self._seats[seat], self._seats[seat].current
        if quest is None:
            state = "searching" if self._is_searching(seat) else "nothing" if seat in self._searches else "unasked"
            return {"state": state, "points": quests.points}
        return {
            "state": quest.outcome or "open",
            "points": quests.points,
            "text": quest.text,
            "worth": quest.points,
            "value": float(f"{quest.value:.3g}") if quest.value % 1 else quest.value,
            "progress": round(quest.progress, 2),
            "seconds": math.ceil(quest.frames_left / self._spec.fps),
        }
