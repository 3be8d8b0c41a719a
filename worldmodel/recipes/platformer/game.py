"""The platformer, for the recorder."""

import numpy as np

from worldmodel.core.registry import register
from worldmodel.core.spec import Action
from worldmodel.engine.model import About
from worldmodel.games.game import Bot, Game, Step
from worldmodel.recipes.platformer import bot, physics
from worldmodel.recipes.platformer.level import SPEC
from worldmodel.recipes.platformer.picture import render
from worldmodel.recipes.platformer.rules import rules

WIN_REWARD = 10


@register("platformer")
class Platformer(Game):
    """A run goes on through the end of a game and into the next, so that a model learns to begin again."""

    spec, default_level, longest_run = SPEC, "meadow", 2048
    rules = staticmethod(rules)

    @classmethod
    def about(cls, level: str | None) -> About:
        return About("Run right to the flag. Take coins, and jump on slimes.")

    def __init__(self) -> None:
        self._state = physics.START

    def truth(self) -> dict[str, np.ndarray]:
        state = self._state
        known = {"x": state.x, "y": state.y, "camera": state.camera} | dict(zip(SPEC.variables, state.hud, strict=True))
        return {name: np.array([value], np.int16) for name, value in known.items()}

    def observation(self) -> np.ndarray:
        return render(self._state)

    def restart(self, rng: np.random.Generator) -> np.ndarray:
        self._state = physics.START
        return render(self._state)

    def step(self, action: Action) -> Step:
        before, after = self._state, physics.step(self._state, action)
        self._state, has_ended = after, after.is_ending and not before.is_ending
        reward = max(after.collected - before.collected, 0) + WIN_REWARD * (has_ended and after.pose == "won")
        return Step(render(after), action, float(reward), has_ended=has_ended)

    def bot(self, rng: np.random.Generator) -> Bot:
        return bot.play(lambda: self._state, rng).__next__
