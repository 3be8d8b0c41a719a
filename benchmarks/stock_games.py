"""Registers the games of any_game.py with Gymnasium. Needs the atari extra, and `pip install crafter`."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from ale_py import roms


class Crafter(gymnasium.Env):
    """Hafner's Crafter (2021), which has the older Gym's interface."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 5}

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode, self.action_space = render_mode, gymnasium.spaces.Discrete(17)
        self.observation_space = gymnasium.spaces.Box(0, 255, (64, 64, 3), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        import crafter

        self._game = crafter.Env(seed=seed)
        self._picture = self._game.reset()
        return self._picture, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._picture, reward, has_ended, _ = self._game.step(int(action))
        return self._picture, reward, has_ended, False, {}

    def render(self) -> np.ndarray:
        return self._picture


gymnasium.register("crafter", Crafter)
for rom in roms.get_all_rom_ids():
    # With sticky actions the game would sometimes ignore the recorded one.
    settings = {"game": rom, "frameskip": 4, "repeat_action_probability": 0.0}
    gymnasium.register(rom, "ale_py.env:AtariEnv", kwargs=settings)
