"""One player's quests: offered, followed and rewarded."""

import collections
import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from jax.typing import ArrayLike

from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.engine.actions import checked
from worldmodel.engine.engine import Engine, require_engine
from worldmodel.engine.state import State
from worldmodel.quests.choice import best, reachable
from worldmodel.quests.goal import Goal, Named
from worldmodel.quests.rollouts import Rollouts
from worldmodel.quests.wording import worded

FIRST_SKILL, WIN, LOSS = 0.2, 0.15, -0.2
REMEMBERED_FRAMES = 1024
POINTS = 10

Wording = Callable[[str, int], str]


@dataclasses.dataclass
class Quest:
    goal: Goal
    text: str
    points: int
    """What winning it earns."""
    value: float
    """Where the goal's variables stand."""
    frames_left: int
    counts: dict[str, int]
    """Those that it was found to be within reach from."""
    progress: float = 0.0
    spent: int = 0
    outcome: Literal["won", "lost"] | None = None


class Quests:
    """For one player of a model that has variables, in a state of one world."""

    def __init__(
        self,
        engine: Engine,
        player: int = 0,
        seed: int = 0,
        *,
        storyteller: Wording | None = None,
        rollouts: Rollouts | None = None,
    ) -> None:
        """`storyteller` gives a text from a quest's own and a seed. Those that share `rollouts` compile once."""
        require_engine(engine)
        if not engine.spec.variables:
            raise UserError("Quests are made of a game's variables, and this model was trained with none.")
        require_whole_number("player", player, 0, engine.spec.players - 1)
        require_whole_number("seed", seed, 0, 2**32 - 1)
        self._engine, self._player, self._rollouts = engine, player, rollouts or Rollouts(engine)
        self._rng, self._played = np.random.default_rng(seed), collections.deque[np.ndarray](maxlen=REMEMBERED_FRAMES)
        if storyteller is not None and not callable(storyteller):
            raise UserError(f"storyteller must be a function, such as wm.Storyteller(NAME), not {storyteller!r:.60}.")
        self._storyteller = storyteller
        self._values: Named = {}
        self._familiar: set[str] = set()
        self._last: Goal | None = None
        self.current: Quest | None = None
        self.points, self.skill = 0, FIRST_SKILL

    def offer(self, state: State) -> Quest | None:
        """It takes the place of the `current` one. It is None if no rollout from `state` achieves anything."""
        self._values = self._of_player(state)
        self.begin(self.find(state))
        return self.current

    def follow(self, state: State, action: ArrayLike) -> State:
        """Call it with each state that `step` gives, and that step's action. Use the answer, which has any prize."""
        values, moves = self._of_player(state), checked(self._engine.spec, action, (1,))
        prize = self.observe(values, np.asarray(moves)[0, self._player], self.ends_with(state))
        return self.with_prize(state, prize) if prize else state

    def find(self, state: State) -> Quest | None:
        """The slow half of `offer`, which may run on another thread while play goes on."""
        spec, courses = self._engine.spec, self._rollouts(state, self._player, [*self._played.copy()], self._rng)
        if not (found := [*reachable(spec, courses, self.skill)]):
            return None
        goal, share = best(spec, found, self.skill, self._familiar.copy(), self._last, self._rng)
        names = [
            each.name for each in spec.variable_details if each.is_whole and each.name in (*goal.variables, goal.cost)
        ]
        points, counts = round(POINTS * (1 - math.log2(share))), {name: int(courses[name][0, 0]) for name in names}
        text = worded(spec, goal)
        text = self._storyteller(text, int(self._rng.integers(2**31))) if self._storyteller else text
        return Quest(goal, text, points, goal.start, goal.frames, counts)

    def is_stale(self, quest: Quest) -> bool:
        """Whether play has met it, or changed what it rests on, while it was being found."""
        has_changed = any(self._values[name] != count for name, count in quest.counts.items())
        return has_changed or bool(quest.goal.progress(self._values) >= 1)

    def begin(self, quest: Quest | None) -> None:
        self.current = quest
        if quest:
            self._last = quest.goal
            self._familiar.clear()

    def observe(self, values: Named, action: np.ndarray, is_over: bool = False) -> dict[str, int]:
        """As `follow`, for this player's values and controls. It gives what is to be added to some counts."""
        before, self._values, quest = self._values or values, values, self.current
        self._played.append(action)
        self._familiar |= {name for name in values if values[name] != before[name]}
        if quest is None or quest.outcome:
            return {}
        goal, quest.frames_left = quest.goal, quest.frames_left - 1
        quest.value, quest.progress = float(goal.value(values)), float(goal.progress(values))
        quest.spent += max(0, int(before[goal.cost] - values[goal.cost])) if goal.cost else 0
        if quest.progress >= 1 and quest.spent <= goal.allowance and not is_over:
            quest.outcome, self.points, self.skill = "won", self.points + quest.points, min(1.0, self.skill + WIN)
            return {goal.cost: quest.spent + 1} if goal.cost else {}
        if quest.spent > goal.allowance or not quest.frames_left or is_over:
            quest.outcome, self.skill = "lost", max(0.0, self.skill + LOSS)
        return {}

    def ends_with(self, state: State, world: int = 0) -> bool:
        """Whether the game has ended under an open quest."""
        is_open = self.current is not None and not self.current.outcome
        return is_open and self._engine.has_rewards and bool(np.asarray(self._engine.score(state)[1])[world])

    def with_prize(self, state: State, prize: dict[str, int]) -> State:
        spec, values = self._engine.spec, self._engine.variables(state)
        is_own, raised = np.arange(spec.players) == self._player, {}
        for each in (each for each in spec.variable_details if each.name in prize):
            gain = prize[each.name] * (is_own | each.shared)
            raised[each.name] = np.minimum(np.asarray(values[each.name]) + gain, each.measured.high)
        self._values = {**self._values, **{name: each[0, self._player] for name, each in raised.items()}}
        return self._engine.set_variables(state, **raised)

    def _of_player(self, state: State) -> Named:
        if (worlds := self._engine.adopt(state).worlds) != 1:
            raise UserError(f"Quests follow one world, and this state has {worlds}. Take one with engine.pick.")
        return {name: np.asarray(each)[0, self._player] for name, each in self._engine.variables(state).items()}
