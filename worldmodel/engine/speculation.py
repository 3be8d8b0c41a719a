"""Worlds that are played live: several in one step, or one whose likeliest next frames are made before it acts."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float32

from parallel import hosts
from parallel.mesh import host_device
from worldmodel.core.codec import STYLE_LEVEL
from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.core.parameters import named_weights
from worldmodel.engine.actions import clipped
from worldmodel.engine.editing import Context
from worldmodel.engine.engine import Engine
from worldmodel.engine.mirror import mirrored
from worldmodel.engine.program import Frames
from worldmodel.engine.state import Rows, State, refitted
from worldmodel.prompts.request import Request

# Every player's controls, end to end.
Action = Float32[np.ndarray, " players*controls"]
MAX_GUESSES = 8
# A guess less likely than this isn't worth a frame.
LEAST_CHANCE = 1e-4


class Moment(NamedTuple):
    state: State
    """At least a world for each group of the layout's `data`."""
    world: int
    """Which of them is this one."""
    actions: Float32[np.ndarray, "time players*controls"]
    """The last few, which the action predictor reads."""
    company: int = 1
    """How many worlds in play have this state, as its first rows. Only all of them together may consume it."""


class Outcome(NamedTuple):
    moment: Moment
    frames: Frames
    """Of every world in the state. The decoder may still be at work on them."""
    skipped: bool
    values: np.ndarray | None = None
    """Of this world's variables, as `[players, variables]`."""


class Speculator:
    """A guess runs the very step that play does, on a copy of the state. So its frame is the one that play would give,
    and a miss is undone by dropping the copy.
    """

    def __init__(self, engine: Engine, guesses: int) -> None:
        require_guesses(guesses, engine.action_predictor)
        self._engine, self._program, self._guesses = engine, engine.program, guesses
        self.width, self._controls = self._program.mesh.data.size, len(engine.spec.controls)
        self.rest = np.tile(engine.spec.action(), engine.spec.players)
        weights, structure = jax.tree.flatten(engine.action_predictor)
        # On the host, where it never waits behind a frame.
        self._weights = jax.device_put(weights, host_device())
        self._rank = jax.jit(lambda weights, actions: structure.unflatten(weights).ranked(actions))

    def start(self, seed: int, context: Context | tuple[()] = (), before: Moment | None = None) -> Moment:
        """`before` is the world that `context` was taken from."""
        predictor = self._engine.action_predictor
        history = np.tile(self.rest, (predictor.config.history if predictor else 1, 1))
        given: Any = (context.frames, clipped(self._engine.spec, context.actions)) if context else ()
        if not (before and context and context.is_same_world and self._engine.spec.variables):
            return Moment(self._engine.reset(*given, worlds=self.width, seed=seed), 0, history)
        same = self.copy(before).state
        # Read from an edited picture they would be wrong, and the step back to the true ones would look like a cut.
        known = {name: np.asarray(each) for name, each in self._engine.variables(same).items()}
        state = self._engine.reset(*given, variables=known, worlds=self.width, seed=seed)
        return Moment(_with_variables_of(state, same), 0, history)

    def suggestions(self, moments: list[Moment]) -> list[tuple[np.ndarray, np.ndarray]]:
        """The model's own choice for each player, and their last rewards. Worlds stepped together take one call."""
        engine, states = self._engine, {id(moment.state): moment.state for moment in moments}

        def of(state: State) -> list[tuple[np.ndarray, np.ndarray]]:
            chosen = np.asarray(engine.suggest(state))
            rewards = np.asarray(engine.score(state)[0]) if engine.has_rewards else np.zeros(chosen.shape[:2])
            return list(zip(chosen, rewards, strict=True))

        found = {name: of(state) for name, state in states.items()}
        return [found[id(moment.state)][moment.world] for moment in moments]

    def guesses(self, moment: Moment) -> list[list[Action]]:
        """The first player's likeliest next actions, in batches that take one step each. Any others keep theirs."""
        first, others = np.split(moment.actions, [self._controls], axis=1)
        options, chances = jax.device_get(self._rank(self._weights, first))
        likely = [np.concatenate([each, others[-1]]) for each in options[chances > LEAST_CHANCE][: self._guesses]]
        return [likely[first : first + self.width] for first in range(0, len(likely), self.width)]

    def suppose(self, moment: Moment, actions: list[Action], extrapolates: bool) -> list[Outcome]:
        """What each action would lead to. `moment` stays as it is."""
        return self._step(self.copy(moment).state, [moment] * len(actions), actions, [extrapolates], company=1)

    def play(self, moment: Moment, actions: list[Action], extrapolates: bool) -> list[Outcome]:
        """The same for one action. It saves the copy if it can, and so may consume `moment`."""
        return self.play_together([moment], actions, [extrapolates], self.width)

    def play_together(
        self, moments: list[Moment], actions: list[Action], extrapolates: list[bool], size: int
    ) -> list[Outcome]:
        """One step of `size` rows, a multiple of `width`. Nothing is copied while the same worlds stay together."""
        state, count = moments[0].state, len(moments)
        in_place = all(m.state is state and (m.world, m.company) == (row, count) for row, m in enumerate(moments))
        if not in_place or state.worlds != size:
            copies = [self.copy(moment).state for moment in moments]
            state = (
                copies[0]
                if count == 1
                else self._program.gathered(_filled(copies, size), self.width * np.arange(size, dtype=np.int32))
            )
        return self._step(state, moments, actions, extrapolates, company=count)

    def copy(self, moment: Moment) -> Moment:
        """In a state of its own, which no step of the original consumes."""
        return Moment(
            self._program.gathered([moment.state], np.full(self.width, moment.world, np.int32)), 0, moment.actions
        )

    def prompted(self, moment: Moment, request: Request) -> Moment:
        """A copy, since other worlds may share its state."""
        copy = self.copy(moment)
        return copy._replace(state=self._program.prompted(copy.state, *request[1:]))

    def put_back(self, arrays: dict[str, np.ndarray], like: Moment) -> Moment:
        """The world that `as_arrays` gave, under any layout or precision. `like` is a start of this engine's."""
        arrays = _migrated(arrays)
        return like._replace(state=_placed_like(like.state, [arrays[name] for name in named_weights(like.state.rows)]))

    def _step(
        self, state: State, moments: list[Moment], actions: list[Action], extrapolates: list[bool], company: int
    ) -> list[Outcome]:
        """Row i takes action i. It waits for the state, but not for the frames."""
        every = np.reshape(_filled(actions, state.worlds), (state.worlds, -1, self._controls))
        # The engine would refuse a player's wildest mouse, and that would stop every room.
        every = clipped(self._engine.spec, every)
        state, frames, *by_row = _stepped(self._engine, state, every, np.array(_filled(extrapolates, state.worlds)))
        return [
            Outcome(Moment(state, row, np.vstack([moment.actions[1:], action]), company), frames, *own)
            for row, (moment, action, *own) in enumerate(zip(moments, actions, *by_row, strict=False))
        ]


@mirrored
def _stepped(
    engine: Engine, state: State, actions: np.ndarray, extrapolates: np.ndarray
) -> tuple[State, Frames, list[bool], Any]:
    """All of a frame's work on the devices, so that other hosts hear of it in one message."""
    state, frames = engine.step(engine.program.switched(state, extrapolates), actions)
    values = np.asarray(engine.program.values(state)) if engine.spec.variables else [None] * state.worlds
    return state, frames, jax.block_until_ready(state).skipped.tolist(), values


@mirrored
def _placed_like(like: State, arrays: list[np.ndarray]) -> State:
    return jax.tree.map(refitted, jax.tree.structure(like).unflatten(arrays), like)


@mirrored
def _with_variables_of(state: State, other: State) -> State:
    return state.replace(variables=other.rows.variables)


@mirrored
def _readable(state: State) -> Rows:
    return jax.tree.map(hosts.replicated, state.rows)


def _filled(items: list, size: int) -> list:
    """Spare rows repeat the last world, so they never need the world model when it doesn't."""
    return items + items[-1:] * (size - len(items))


def as_arrays(moment: Moment) -> dict[str, np.ndarray]:
    """One world on the host, by dotted paths. bfloat16 is widened, since NumPy has no name for it."""
    rows = {name: np.asarray(each)[moment.world, None] for name, each in named_weights(_readable(moment.state)).items()}
    return {name: row.astype(np.float32) if row.dtype.name == "bfloat16" else row for name, row in rows.items()}


def _migrated(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Release 0.1 kept the prompt and the style inside the world model's state, and applied a style a frame later."""
    if (prompt := arrays.get("dynamics.prompt")) is None:
        return arrays
    style = np.where(prompt.any(), STYLE_LEVEL * prompt, arrays.get("dynamics.look", prompt))
    renamed = {name.replace("dynamics.own.", "dynamics."): array for name, array in arrays.items()}
    return renamed | {"prompt": prompt, "style": style}


def require_guesses(guesses: int, predictor: object | None) -> None:
    require_whole_number("speculate", guesses, 0, MAX_GUESSES)
    if guesses and predictor is None:
        raise UserError(
            "speculate needs an action predictor, and this model has none. Leave it out, or train one: repeat "
            "the model's train command with --guesser-training.steps 300."
        )
