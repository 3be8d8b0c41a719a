"""The room, for the recorder."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from worldmodel.core.registry import register
from worldmodel.core.spec import Action
from worldmodel.games import gym
from worldmodel.games.game import Bot, Game, Step
from worldmodel.games.spaces import Joystick
from worldmodel.recipes.montezuma import legality
from worldmodel.recipes.montezuma.bot import Explorer, Memory
from worldmodel.recipes.montezuma.spec import SPEC

ENVIRONMENT, FIRST_ROOM = "ALE/MontezumaRevenge-v5", 1


@register("montezuma")
class Montezuma(Game):
    """A game ends with the last life, or on leaving the room. Its last picture is the first of the next game, so that
    a model learns to begin again."""

    longest_run = 2048
    rules = staticmethod(legality.rules)

    @classmethod
    @contextlib.contextmanager
    def launch(cls, level: str | None) -> Iterator["Montezuma"]:
        with contextlib.closing(gym.make(ENVIRONMENT, repeat_action_probability=0.0)) as env:
            yield cls(env)

    def __init__(self, env: gymnasium.Env) -> None:
        self.spec, self._env = SPEC, env
        self._joystick = Joystick(env.get_wrapper_attr("get_action_meanings")())
        self._console = env.get_wrapper_attr("ale")
        self._observation, _ = env.reset(seed=0)
        # Quicker than a reset, which runs the console for a second.
        self._opening = self._console.cloneState(), self._observation
        self._memory = Memory.of(self._console.getRAM())

    def truth(self) -> dict[str, np.ndarray]:
        return {name: np.array([value], np.int16) for name, value in self._memory._asdict().items()}

    def observation(self) -> Any:
        return self._observation

    def restart(self, rng: np.random.Generator | None = None) -> np.ndarray:
        state, self._observation = self._opening
        self._console.restoreState(state)
        self._memory = Memory.of(self._console.getRAM())
        return self._observation

    def step(self, action: Action) -> Step:
        choice = self._joystick.to_choice(action)
        self._observation, reward, is_over, _, _ = self._env.step(choice)
        self._memory = Memory.of(self._console.getRAM())
        if is_over := is_over or self._memory.room != FIRST_ROOM:
            self.restart()
        return Step(self._observation, self._joystick.to_controls(choice), float(reward), is_over, is_over)

    def bot(self, rng: np.random.Generator) -> Bot:
        explorer = Explorer(rng)
        return lambda: SPEC.action(**dict.fromkeys(explorer(self._memory), 1))
