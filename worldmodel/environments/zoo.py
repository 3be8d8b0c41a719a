"""A model behind PettingZoo's parallel interface."""

from typing import Any

import gymnasium
import numpy as np
import pettingzoo

from worldmodel.core.errors import UserError
from worldmodel.environments.worlds import USUAL_STEPS, Source, Worlds, action_space, view_space
from worldmodel.pictures import contact_sheet

ByAgent = dict[str, Any]


class ParallelEnv(pettingzoo.ParallelEnv):
    """Every seat of one world, as `player_0`, `player_1` and so on."""

    def __init__(self, model: Source, *, max_episode_steps: int = USUAL_STEPS, render_mode: str | None = None) -> None:
        self._worlds, self._rng = Worlds(model, 1, max_episode_steps, render_mode), np.random.default_rng()
        spec, self.render_mode = self._worlds.spec, render_mode
        self.metadata = self._worlds.metadata | {"name": "worldmodel"}
        self.possible_agents, self.agents = [f"player_{number}" for number in range(spec.players)], []
        self.observation_spaces = {agent: view_space(spec) for agent in self.possible_agents}
        self.action_spaces = {agent: action_space(spec) for agent in self.possible_agents}

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ByAgent]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self._worlds.begin(self._rng)
        self.agents = list(self.possible_agents)
        return self._named(self._worlds.views[0].copy()), self._infos()

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise UserError("No game is going on. Call reset before step.")
        if unknown := actions.keys() - set(self.agents):
            raise UserError(f"There is no agent {unknown.pop()!r:.40}. The agents are {', '.join(self.agents)}.")
        result = self._worlds.step({self.agents.index(agent): action for agent, action in actions.items()})
        has_ended, is_cut_short = (dict.fromkeys(self.agents, bool(flags[0])) for flags in result[1:])
        if result.has_ended[0] or result.is_cut_short[0]:
            self.agents = []
        views, rewards = self._named(self._worlds.views[0].copy()), self._named(result.rewards[0].tolist())
        return views, rewards, has_ended, is_cut_short, self._infos()

    def render(self) -> np.ndarray | None:
        return contact_sheet(self._worlds.views[None]) if self.render_mode else None

    def _infos(self) -> ByAgent:
        return self._named(self._worlds.variables(0, player) for player in range(len(self.possible_agents)))

    def _named(self, by_player: Any) -> ByAgent:
        return dict(zip(self.possible_agents, by_player, strict=True))
