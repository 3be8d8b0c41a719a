"""The engine: a model placed on devices, with a `reset`, a jitted `step`, and the pure functions that it is made of."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.typing import ArrayLike

from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.core.family import Latent
from worldmodel.core.spec import Spec
from worldmodel.engine.actions import as_array, checked
from worldmodel.engine.heads import Heads
from worldmodel.engine.jitted import isolated
from worldmodel.engine.mirror import Shared, mirrored
from worldmodel.engine.model import Model
from worldmodel.engine.options import Options
from worldmodel.engine.packing import Weights
from worldmodel.engine.placing import place, require_agreement, require_same_versions
from worldmodel.engine.program import Frames, Pictures, Program
from worldmodel.engine.state import State
from worldmodel.engine.variables import as_values, by_name, with_starts
from worldmodel.prompts.interpreter import NO_PROMPTS, Interpreter
from worldmodel.prompts.request import Request

MAX_WORLDS = 65536


class Engine(Shared):
    """Made by `worldmodel.load` and `worldmodel.create`."""

    @isolated
    def __init__(self, model: Model, program: Program) -> None:
        if program.mesh.spans_hosts:
            require_same_versions()
            given = program.options.given() | {"encoder": None}, program.mesh.layout
            require_agreement("layouts or options", given, "Give all the same.")
            described = model.config, model.digest()
            require_agreement("models", described, "Give all the same folder, and not one that is still in training.")
        self.config, self.starts, self.program = model.config, model.starts, program
        self._start_values, self.about, self.origin = model.start_values, model.about, model.origin
        self._weights, self._heads = program.place(model.parts), Heads(model, program.mesh)
        self._last_action: tuple[Any, Any] = None, None
        self.has_rewards, self.has_agent = "scorekeeper" in model.parts, "agent" in model.parts
        self.usual_reward = model.parts["scorekeeper"].usual if self.has_rewards else 0.0
        self.action_predictor, prompts = model.parts.get("guesser"), model.config.heads.get("prompts")
        given = self.spec, prompts, model.parts.get("prompts"), program.options.encoder
        self.interpreter = Interpreter(*given) if prompts or self.spec.variables else None

    @property
    def spec(self) -> Spec:
        return self.config.spec

    @property
    def weights(self) -> Weights:
        """Those of the codec and the world model by their dotted paths, as the layout holds them."""
        return dict(self._weights)

    @mirrored
    @isolated
    def reset(
        self,
        frames: Any = None,
        actions: ArrayLike | None = None,
        variables: Mapping[str, ArrayLike] | None = None,
        *,
        worlds: int = 1,
        seed: Any = 0,
    ) -> State:
        """Starts worlds from `frames`, or else from the starts stored with the weights.

        `frames` is uint8 `[worlds, time, players, height, width, 3]`, and `actions` is what led from each to the
        next, `[worlds, time - 1, players, controls]`: rest, if left out. One clip can start any number of `worlds`.
        `variables` are as for `set_variables`, or `[worlds, time, players]`. Others are guessed from the frames.
        """
        require_whole_number("worlds", worlds, 1, MAX_WORLDS)
        seed, count = _as_seed(seed), len(self.starts)
        if frames is None:
            if actions is not None:
                raise UserError("reset was given actions without frames. Give both, or neither.")
            starts = seed.__array_namespace__().asarray(self.starts)
            frames = starts[(seed % count + np.arange(worlds, dtype=np.uint32)) % count, None]
        clip = as_array(frames)
        if clip.dtype != np.uint8 or clip.shape[2:] != self.spec.frame_shape or 0 in clip.shape:
            raise UserError(
                f"frames must be uint8 {['worlds', 'time', *self.spec.frame_shape]}, with time from 1 up. "
                f"Got {clip.dtype} {list(clip.shape)}."
            )
        if worlds > 1 and len(clip) not in (1, worlds):
            raise UserError(f"frames holds {len(clip)} worlds, and worlds={worlds}. Leave worlds out.")
        worlds, time, program = max(int(worlds), len(clip)), clip.shape[1], self.program
        moves = checked(self.spec, self.spec.action() if actions is None else actions, (worlds, time - 1))
        first = max(0, time - self.config.dynamics.context_frames)
        known = as_values(self.spec, variables, (worlds, time)) if variables or self.spec.variables else None
        clip, moves = (program.padded(part[:, first:], worlds) for part in (clip, moves))
        if known is not None:
            known = with_starts(program.padded(known[:, first:], worlds), clip, self.starts, self._start_values)
            known = program.mesh.put(known)
        return State(program.begin(self._weights, clip, program.mesh.put(moves), seed, known), worlds, program.home)

    @mirrored
    @isolated
    def step(self, state: State, action: ArrayLike) -> tuple[State, Frames]:
        """The next state, and uint8 RGB `[worlds, players, height, width, 3]`. It consumes `state`.

        `action` has a number for each control, and broadcasts to `[worlds, players, controls]`.
        """
        state = self.adopt(state)
        return self.program.step(self._weights, state, self._placed_action(action, state.worlds))

    @isolated
    def apply(self, weights: Weights, state: State, action: ArrayLike) -> tuple[State, Frames]:
        """`step` as a pure function, which consumes nothing. Under your own `jit` the weights stay arguments."""
        state = self.adopt(state)
        return self.program.step(
            self._checked(weights), state, self._placed_action(action, state.worlds), consume=False
        )

    @isolated
    def advance(self, state: State, action: ArrayLike, *, weights: Weights | None = None) -> tuple[State, Latent]:
        """The next state and its latent, `[worlds, players, ...]`. It consumes nothing."""
        state = self.adopt(state)
        state, latent = self.program.advance(self._checked(weights), state, self._placed_action(action, state.worlds))
        return state, latent[: state.worlds]

    @isolated
    def encode(self, frames: Any, *, weights: Weights | None = None) -> Latent:
        """From `[worlds, players, height, width, 3]`: uint8, or floats from 0 to 1, which a gradient can reach."""
        frames = as_array(frames)
        is_float = jnp.issubdtype(frames.dtype, jnp.floating)
        if not (is_float or frames.dtype == np.uint8) or frames.shape[1:] != self.spec.frame_shape or not len(frames):
            raise UserError(
                f"frames must be {['worlds', *self.spec.frame_shape]}, as uint8 or floats from 0 to 1. "
                f"Got {frames.dtype} {list(frames.shape)}."
            )
        if is_float and not isinstance(frames, Tracer) and frames.max() > 2:
            raise UserError(f"Frames of floats go from 0 to 1, and these reach {frames.max():g}. Divide them by 255.")
        levels = self.program.padded(255 * frames.astype(np.float32) if is_float else frames, len(frames))
        return self.program.encode(self._checked(weights), levels[:, None])[: len(frames), 0]

    @isolated
    def decode(self, latent: Any, *, weights: Weights | None = None) -> Pictures:
        """As float32 `[worlds, players, height, width, 3]`, from 0 to 1."""
        latent, wanted = as_array(latent), self.program.latent
        is_of_kind = jnp.issubdtype(latent.dtype, jnp.integer if wanted.levels else jnp.floating)
        if not is_of_kind or latent.shape[1:] != wanted.shape or not len(latent):
            raise UserError(
                f"A latent must be {wanted.dtype} {['worlds', *wanted.shape]}, as advance and encode give it. "
                f"Got {latent.dtype} {list(latent.shape)}."
            )
        rows = self.program.padded(latent.astype(wanted.dtype), len(latent))
        return self.program.decode(self._checked(weights), rows, len(latent))

    @isolated
    def pick(self, state: State, worlds: ArrayLike) -> State:
        """A copy of the worlds with these numbers, in this order. A world may be picked twice."""
        state, numbers = self.adopt(state), as_array(worlds).reshape(-1)
        is_valid = numbers.dtype.kind in "iu" and 0 < len(numbers) <= MAX_WORLDS
        if not is_valid or not (
            isinstance(numbers, Tracer) or -state.worlds <= min(numbers) <= max(numbers) < state.worlds
        ):
            raise UserError(f"pick takes the numbers of some worlds, from 0 to {state.worlds - 1}. Got {worlds!r:.60}.")
        return self.program.gathered([state], numbers.astype(np.int32) % state.worlds)

    @isolated
    def join(self, states: Sequence[State]) -> State:
        """A copy of all their worlds, as one state."""
        if not isinstance(states, Sequence) or not states:
            raise UserError(f"join takes a list of one or more states, not {states!r:.40}.")
        states = [*map(self.adopt, states)]
        is_real = np.concatenate([np.arange(len(state.rows.keys)) < state.worlds for state in states])
        return self.program.gathered(states, np.flatnonzero(is_real).astype(np.int32))

    @isolated
    def fork(self, state: State, copies: int = 1, *, seed: Any = None) -> State:
        """Each world `copies` times in a row. A `seed` gives each its own random numbers, so that they diverge."""
        state = self.adopt(state)
        require_whole_number("copies", copies, 1, MAX_WORLDS // state.worlds)
        forked = self.pick(state, np.arange(state.worlds).repeat(copies))
        return forked if seed is None else self.program.reseeded(forked, _as_seed(seed))

    @mirrored
    @isolated
    def suggest(self, state: State) -> jax.Array:
        """What the model's agent would do, or else its world model, as `[worlds, players, controls]`."""
        if not self.program.plays_itself:
            raise UserError(
                "This model predicts no actions, so it can't play by itself. Train it with --imitation.steps to give "
                "it an agent."
            )
        rows = self.adopt(state).rows
        return (self._heads.act(rows) if self.has_agent else self.program.suggest(self._weights, rows))[: state.worlds]

    @mirrored
    @isolated
    def score(self, state: State) -> tuple[jax.Array, jax.Array]:
        """What the last step earned, as `[worlds, players]`, and whether it ended the game, as `[worlds]`."""
        if not self.has_rewards:
            raise UserError(
                "This model learned no rewards. That takes a store with the extra 'rewards', "
                "and --scorekeeper-training.steps."
            )
        rewards, ends = self._heads.score(self.adopt(state).rows)
        return rewards[: state.worlds], ends[: state.worlds]

    @isolated
    def prompt(self, state: State, text: str | None) -> State:
        """The same worlds, changed as these words say. None ends a caption. Use the answer in place of `state`."""
        request = self._request(text)
        return self.program.prompted(self.adopt(state), *request[1:])

    def explain(self, text: str | None) -> str:
        """What `prompt` makes of these words."""
        return self._request(text).said

    def _request(self, text: str | None) -> Request:
        if self.interpreter is None:
            raise UserError(NO_PROMPTS)
        return self.interpreter.request(text)

    @mirrored
    @isolated
    def variables(self, state: State) -> dict[str, jax.Array]:
        """Each of `spec.variables` as `[worlds, players]`, as the last frame shows it. Counts and flags are int32."""
        state = self.adopt(state)
        return by_name(self.spec, self.program.values(state)) if self.spec.variables else {}

    @mirrored
    @isolated
    def set_variables(self, state: State, /, **values: ArrayLike) -> State:
        """The same worlds, with these changed. Each broadcasts to `[worlds, players]`. Use the answer as `state`."""
        state = self.adopt(state)
        return self.program.with_values(state, as_values(self.spec, values, (state.worlds,))) if values else state

    @isolated
    def adopt(self, state: State) -> State:
        """A state from any layout or options, as this engine holds it. Every method does this first."""
        if not isinstance(state, State):
            raise UserError(f"A state is what reset returns, or the first thing that step does, not {state!r:.40}.")
        # On several devices, JAX would crash the process.
        if _is_consumed(state.rows.keys):
            raise UserError(
                "This state has been stepped already, which consumes it. Use the state that step returned, or keep "
                "a copy first with jax.tree.map(jnp.copy, state)."
            )
        if state.rows.keys.ndim > 2:
            raise UserError(
                "This state came from vmap, and has its axis. Step it under vmap too, or reset with worlds=."
            )
        return state if state.home == self.program.home else self.program.adopt(state)

    def _placed_action(self, action: ArrayLike, worlds: int) -> jax.Array:
        """Most frames repeat the last action. Checking and sending it again would take a tenth of a small step."""
        array = as_array(action)
        key = (array.tobytes(), array.shape, array.dtype, worlds) if isinstance(array, np.ndarray) else None
        last, placed = self._last_action
        if key is None or key != last:
            placed = self.program.mesh.put(self.program.padded(checked(self.spec, array, (worlds,)), worlds))
            if not isinstance(placed, Tracer):
                self._last_action = key, placed
        return placed

    def _checked(self, weights: Weights | None) -> Weights:
        if weights is None:
            return self._weights
        if not isinstance(weights, dict) or weights.keys() != self._weights.keys():
            raise UserError("weights must be a dictionary with the names that engine.weights has.")
        for name, own in self._weights.items():
            if (np.shape(weights[name]), getattr(weights[name], "dtype", None)) != (own.shape, own.dtype):
                raise UserError(f"The weight {name} must be {own.dtype} {list(own.shape)}, as in engine.weights.")
        return weights


def _as_seed(seed: Any) -> Any:
    """A whole number, or in JAX's hands a traced one or a random key."""
    if isinstance(seed, jax.Array) and seed.shape == ():
        if jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
            return jax.random.bits(seed, dtype=np.uint32)
        if jnp.issubdtype(seed.dtype, jnp.integer):
            return seed.astype(np.uint32)
    require_whole_number("seed", seed, 0, 2**32 - 1)
    return np.asarray(seed, np.uint32)


@isolated
def on_one_device(model: str | os.PathLike[str]) -> Engine:
    opened = Model.open(model)
    return Engine(opened, Program(opened.config, place(None), Options()))


@mirrored
def engine_of(model: Model, program: Program) -> Engine:
    """`Engine`, for the host that leads the others."""
    return Engine(model, program)


def require_engine(engine: object) -> None:
    if not isinstance(engine, Engine):
        raise UserError(f"An engine is what load or create returns, not {engine!r:.40}.")


def _is_consumed(array: Any) -> bool:
    return isinstance(array, jax.Array) and not isinstance(array, Tracer) and array.is_deleted()
