"""One player's world, whose likeliest next frames can be made before the player acts."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float32

from parallel.layout import host_device
from worldmodel.engine.engine import Engine
from worldmodel.engine.program import Frames, State
from worldmodel.errors import UserError, require_whole_number

Action = Float32[np.ndarray, " controls"]
MAX_GUESSES = 8
# A guess less likely than this isn't worth a frame.
LEAST_CHANCE = 1e-4


class Moment(NamedTuple):
    state: State
    """A world for each group of the layout's `data`."""
    world: int
    """Which of them is this one."""
    actions: Float32[np.ndarray, "time controls"]
    """The last few, which the guesser reads."""


class Outcome(NamedTuple):
    moment: Moment
    frames: Frames
    """Of every world in the state. The decoder may still be at work on them."""
    skipped: bool


class Speculator:
    """It steers the first player, and any others rest.

    A guess runs the very step that play does, on a copy of the state. So its frame is the one that play would give,
    and a miss is undone by dropping the copy.
    """

    def __init__(self, engine: Engine, guesses: int) -> None:
        require_guesses(guesses, engine._guesser)
        self._engine, self._program, self._guesses = engine, engine._program, guesses
        self._width, self._rest = self._program.chips.data.size, engine.spec.action()
        weights, structure = jax.tree.flatten(engine._guesser)
        # On the host, where it never waits behind a frame.
        self._weights = jax.device_put(weights, host_device())
        self._rank = jax.jit(lambda weights, actions: structure.unflatten(weights).ranked(actions))

    def start(self, seed: int) -> Moment:
        guesser = self._engine._guesser
        history = np.tile(self._rest, (guesser.config.history if guesser else 1, 1))
        return Moment(self._engine.reset(worlds=self._width, seed=seed), 0, history)

    def guesses(self, moment: Moment) -> list[list[Action]]:
        """The likeliest next actions, best first, in batches that take one step each."""
        options, chances = jax.device_get(self._rank(self._weights, moment.actions))
        likely = list(options[chances > LEAST_CHANCE][: self._guesses])
        return [likely[first : first + self._width] for first in range(0, len(likely), self._width)]

    def suppose(self, moment: Moment, actions: list[Action], extrapolates: bool) -> list[Outcome]:
        """What each action would lead to. `moment` stays as it is."""
        copy = self._program.branch(moment.state, moment.world)
        return self._step(Moment(copy, 0, moment.actions), actions, extrapolates)

    def play(self, moment: Moment, actions: list[Action], extrapolates: bool) -> list[Outcome]:
        """The same for one action. It saves the copy if it can, and so may consume `moment`."""
        return (self.suppose if moment.world else self._step)(moment, actions, extrapolates)

    def _step(self, moment: Moment, actions: list[Action], extrapolates: bool) -> list[Outcome]:
        """World i takes action i. It waits for the state, but not for the frames."""
        spec, state = self._engine.spec, self._program.switched(moment.state, extrapolates)
        every = np.tile(self._rest, (self._width, spec.players, 1))
        every[:, 0] = np.resize(actions, (self._width, len(self._rest)))
        state, frames = self._engine.step(state, every)
        skipped = jax.block_until_ready(state).skipped
        return [
            Outcome(Moment(state, world, np.vstack([moment.actions[1:], action])), frames, bool(skipped[world]))
            for world, action in enumerate(actions)
        ]


def require_guesses(guesses: int, guesser: object | None) -> None:
    require_whole_number("speculate", guesses, 0, MAX_GUESSES)
    if guesses and guesser is None:
        raise UserError(
            "speculate needs a guesser, and this model has none. Leave it out, or train one: repeat the model's "
            "train command with --guesser-training.steps 300."
        )
