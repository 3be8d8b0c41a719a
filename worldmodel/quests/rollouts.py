"""What may become of a world's variables, found by playing it many ways in the model."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from worldmodel.engine.engine import Engine
from worldmodel.engine.packing import Weights
from worldmodel.engine.players import random_keys
from worldmodel.engine.state import State
from worldmodel.quests.goal import Named

SECONDS, MOST_FRAMES = 10, 300
# If nothing reads the picture, XLA leaves the world model out, and a rollout costs next to nothing.
WORLDS_WITH_PICTURE, WORLDS_WITHOUT = 12, 256
# The player's own play is cut into pieces of this many frames, and shuffled.
PIECE = 12


class Rollouts:
    def __init__(self, engine: Engine) -> None:
        self._engine, self.frames = engine, min(MOST_FRAMES, max(2, round(SECONDS * engine.spec.fps)))
        heads, spec = engine.config.heads, engine.spec
        reads_picture = heads["variables"].picture_width or (
            engine.has_rewards and heads["scorekeeper"].reads_picture(spec)
        )
        self._worlds = WORLDS_WITH_PICTURE if reads_picture else WORLDS_WITHOUT
        self._played = jax.jit(self._playing)

    def __call__(self, state: State, player: int, played: Sequence[np.ndarray], rng: np.random.Generator) -> Named:
        """Of the first world, as `[rollouts, 1 + frames]`. Other players rest, and in the first rollout all do."""
        spec = self._engine.spec
        actions = np.tile(spec.action(), (self.frames, self._worlds, spec.players, 1))
        for world in range(1, self._worlds):
            if world % 2 and len(played) > PIECE:
                times = rng.integers(len(played) - PIECE, size=(self.frames, 1)) + np.arange(PIECE)
                actions[:, world, player] = [played[time] for time in times.ravel()[: self.frames]]
            else:
                actions[:, world, player] = random_keys(spec, self.frames, int(rng.integers(2**31)))[:, player]
        courses = self._played(self._engine.weights, state, actions, np.uint32(rng.integers(2**31)))
        return {name: np.asarray(course)[..., player].T for name, course in courses.items()}

    def _playing(self, weights: Weights, state: State, actions: jax.Array, seed: jax.Array) -> dict[str, jax.Array]:
        engine = self._engine

        def step(carry: tuple, action: jax.Array) -> tuple[tuple, dict[str, jax.Array]]:
            state, values, is_over = carry
            state, _ = engine.advance(state, action, weights=weights)
            # What a new game brings is no achievement.
            is_over = is_over | engine.score(state)[1][:, None] if engine.has_rewards else is_over
            values = jax.tree.map(lambda old, new: jnp.where(is_over, old, new), values, engine.variables(state))
            return (state, values, is_over), values

        state = engine.fork(engine.pick(state, 0), self._worlds, seed=seed)
        first = engine.variables(state)
        _, later = jax.lax.scan(step, (state, first, jnp.zeros((self._worlds, 1), bool)), actions)
        return {name: jnp.concatenate([first[name][None], later[name]]) for name in first}
