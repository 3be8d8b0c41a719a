"""A model behind Gymnasium's two interfaces."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from worldmodel.core.errors import require_whole_number
from worldmodel.environments.worlds import RENDER_MODES, USUAL_STEPS, Source, Worlds, action_space, view_space

Info = dict[str, Any]


class Env(gymnasium.Env):
    """One seat of one world. `model` is an engine, a bundled name or a run folder."""

    metadata = {"render_modes": RENDER_MODES}  # noqa: RUF012

    def __init__(
        self, model: Source, *, player: int = 0, max_episode_steps: int = USUAL_STEPS, render_mode: str | None = None
    ) -> None:
        self._worlds, self._player = Worlds(model, 1, max_episode_steps, render_mode), player
        spec, self.metadata, self.render_mode = self._worlds.spec, self._worlds.metadata, render_mode
        require_whole_number("player", player, 0, spec.players - 1)
        self.observation_space, self.action_space = view_space(spec), action_space(spec)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._worlds.begin(self.np_random)
        return self._view(), self._worlds.variables(0, self._player)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        rewards, has_ended, is_cut_short = self._worlds.step({self._player: action})
        info = self._worlds.variables(0, self._player)
        return self._view(), float(rewards[0, self._player]), bool(has_ended[0]), bool(is_cut_short[0]), info

    def render(self) -> Any:
        return self._view() if self.render_mode else None

    def _view(self) -> np.ndarray:
        return self._worlds.views[0, self._player].copy()


class VectorEnv(gymnasium.vector.VectorEnv):
    """One seat of many worlds, in one step. A world that is over begins again on its next."""

    def __init__(
        self,
        model: Source,
        num_envs: int,
        *,
        player: int = 0,
        max_episode_steps: int = USUAL_STEPS,
        render_mode: str | None = None,
    ) -> None:
        self._worlds, self._player = Worlds(model, num_envs, max_episode_steps, render_mode), player
        spec, self.num_envs, self.render_mode = self._worlds.spec, num_envs, render_mode
        require_whole_number("player", player, 0, spec.players - 1)
        self.metadata = self._worlds.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = view_space(spec), action_space(spec)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._is_over = np.zeros(num_envs, bool)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        self._worlds.begin(self.np_random)
        self._is_over[:] = False
        return self._views(), self._info()

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        (rewards, has_ended, is_cut_short), goes_on = self._worlds.step({self._player: actions}), ~self._is_over
        if self._is_over.any():
            self._worlds.begin(self.np_random, self._is_over)
        self._is_over = (has_ended | is_cut_short) & goes_on
        earned = rewards[:, self._player] * goes_on
        return self._views(), earned, has_ended & goes_on, is_cut_short & goes_on, self._info()

    def render(self) -> Any:
        return tuple(self._views()) if self.render_mode else None

    def _info(self) -> Info:
        """Gymnasium has a mask beside each key, for the worlds that gave it."""
        variables = self._worlds.variables(np.s_[:], self._player)
        return variables | {f"_{name}": np.ones(self.num_envs, bool) for name in variables}

    def _views(self) -> np.ndarray:
        return self._worlds.views[:, self._player].copy()
