"""An agent that keeps to a player's level, by easing off while it is ahead."""

import numpy as np

from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.engine.engine import Engine, require_engine
from worldmodel.engine.state import State

# In seconds of the usual reward: the lead at which it begins to ease off, and at which it all but stops.
FAIR_LEAD, LONG_LEAD = 0.4, 2.5
# Of its frames, that it then rests in.
MOST_RESTING = 0.9
# Seconds in which a lead is forgotten, so that nobody races against an old mistake.
MEMORY = 60


class Pacer:
    """For a model that has an agent and rewards, in a state of one world."""

    def __init__(self, engine: Engine, player: int = 0, seed: int = 0) -> None:
        require_engine(engine)
        if not self.suits(engine):
            raise UserError("Pacing needs a model for several players that has an agent and rewards.")
        require_whole_number("player", player, 0, engine.spec.players - 1)
        require_whole_number("seed", seed, 0, 2**32 - 1)
        self._engine, self._is_person = engine, np.arange(engine.spec.players) == player
        self._rng, self._earned = np.random.default_rng(seed), np.zeros(engine.spec.players)

    @staticmethod
    def suits(engine: Engine) -> bool:
        return engine.has_agent and engine.has_rewards and engine.spec.players > 1

    def suggest(self, state: State) -> np.ndarray:
        """As `engine.suggest`, with the other seats held to the player's level. Call it once for each frame."""
        if (worlds := self._engine.adopt(state).worlds) != 1:
            raise UserError(f"A pacer follows one world, and this state has {worlds}. Take one with engine.pick.")
        action, rewards = (np.asarray(each)[0] for each in (self._engine.suggest(state), self._engine.score(state)[0]))
        return self.paced(action, rewards, self._is_person)[None]

    def paced(self, action: np.ndarray, rewards: np.ndarray, is_person: np.ndarray) -> np.ndarray:
        """Each has a row for each seat. With several people it follows the best, and with none it does its best."""
        spec = self._engine.spec
        self._earned *= 1 - 1 / (MEMORY * spec.fps)
        self._earned += np.nan_to_num(rewards) / (self._engine.usual_reward * spec.fps)
        lead = self._earned - max(self._earned[is_person], default=np.inf)
        rests = self._rng.random(len(lead)) < np.interp(lead, (FAIR_LEAD, LONG_LEAD), (0, MOST_RESTING))
        return np.where(rests[:, None], spec.action(), action)

    def restart(self) -> None:
        """For a new game."""
        self._earned[:] = 0
