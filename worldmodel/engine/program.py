"""The jitted functions of an engine. They need a blueprint and chips, and take the weights as an argument."""

import dataclasses
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt8, UInt32

from parallel.layout import BY_DATA, WHOLE, Chips
from worldmodel.engine.model import Blueprint, Networks
from worldmodel.errors import UserError, require_whole_number
from worldmodel.kernels.backend import Backend, backend_for, use_backend
from worldmodel.layers.dense import Precision, in_precision
from worldmodel.models.family import Action, Actions, Latent, Latents

Frames = UInt8[Array, "worlds players height width 3"]
Context = UInt8[Array, "worlds time players height width 3"]
Seed = UInt32[Array, ""]
# `jit` takes a flat list in a fraction of the time that it needs to walk a tree of modules.
Leaves = list[Array]

# The passes are unrolled, so compile time grows with their number.
MAX_STEPS = 16
# Named, so that a seed gives the same frames whatever JAX's default is set to.
RANDOM = "threefry2x32"


class Weights(NamedTuple):
    codec: Leaves
    dynamics: Leaves


class Rows(NamedTuple):
    """Every array has the worlds as its first axis, and one row of each is all there is to a world."""

    dynamics: Any
    keys: UInt32[Array, "worlds 2"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """Some worlds in mid-play. It is a pytree, and `step` consumes it: copy it first to keep it."""

    rows: Rows
    """Padded to a multiple of the layout's `data`."""
    worlds: int = dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Undecoded:
    """What the world model hands to the decoder, padded as the state is."""

    latent: Latent
    worlds: int = dataclasses.field(metadata={"static": True})


class Program:
    """`begin` and `step` are one jitted function each, or under a split layout two, with the latent sent between."""

    def __init__(
        self,
        blueprint: Blueprint,
        chips: Chips,
        steps: int | None = None,
        precision: Precision = "float32",
        backend: Backend | None = None,
    ) -> None:
        self.steps = blueprint.dynamics.sampling_steps if steps is None else steps
        require_whole_number("steps", self.steps, 1, MAX_STEPS)
        if precision not in get_args(Precision):
            raise UserError(f"precision must be {' or '.join(get_args(Precision))}, not {precision!r}.")
        self.chips, self.precision = chips, precision
        self._backend: Backend = backend or backend_for(chips.platform)
        self._codec, self._dynamics = map(jax.tree.structure, blueprint.outline())
        self.begin: Any
        self.step: Any
        if chips.layout.split:
            self.begin, self.step = self._on_two_meshes()
        else:
            self.begin, self.step = self._on_one_mesh()

    def place(self, networks: Networks) -> Weights:
        """Each network on the chips that run it, in this program's precision."""
        codec, dynamics = (
            jax.device_put(in_precision(jax.tree.leaves(network), self.precision), chips.sharding(WHOLE))
            for network, chips in zip(networks, (self.chips.for_space, self.chips), strict=True)
        )
        return Weights(codec, dynamics)

    def _on_one_mesh(self) -> tuple[Any, Any]:
        def begin(weights: Weights, frames: Context, actions: Actions, seed: Seed) -> Rows:
            return self._start(weights.dynamics, self._encode(weights.codec, frames), actions, seed)

        def step(weights: Weights, state: State, action: Action) -> tuple[State, Frames]:
            state, latent = self._advance(weights.dynamics, state, action)
            return state, self._decode(weights.codec, latent)

        return (
            jax.jit(self.chips.on_each(begin, (WHOLE, BY_DATA, BY_DATA, WHOLE), BY_DATA)),
            jax.jit(self.chips.on_each(step, (WHOLE, BY_DATA, BY_DATA), (BY_DATA, WHOLE)), donate_argnums=1),
        )

    def _on_two_meshes(self) -> tuple[Any, Any]:
        for_seq, for_space = self.chips, self.chips.for_space
        encode = jax.jit(for_space.on_each(self._encode, (WHOLE, BY_DATA), BY_DATA))
        start = jax.jit(for_seq.on_each(self._start, (WHOLE, BY_DATA, BY_DATA, WHOLE), BY_DATA))
        advance = jax.jit(for_seq.on_each(self._advance, (WHOLE, BY_DATA, BY_DATA), BY_DATA), donate_argnums=1)
        decode = jax.jit(for_space.on_each(self._decode, (WHOLE, BY_DATA), WHOLE))

        def begin(weights: Weights, frames: Context, actions: Actions, seed: Seed) -> Rows:
            latents = encode(weights.codec, for_space.receive(frames))
            return start(weights.dynamics, for_seq.receive(latents), actions, seed)

        def step(weights: Weights, state: State, action: Action) -> tuple[State, Frames]:
            # Nothing here waits, and the state needs nothing from the decoder, so the next step can start at once.
            state, latent = advance(weights.dynamics, state, action)
            return state, decode(weights.codec, jax.tree.map(for_space.receive, latent))

        return begin, step

    # Everything below runs on each chip, for the worlds of its group.

    def _encode(self, weights: Leaves, frames: Context) -> Latents:
        codec = self._codec.unflatten(weights)
        with use_backend(self._backend):
            return jax.vmap(jax.vmap(lambda frame: codec.encode(frame, self.chips.for_space.space)))(frames)

    def _start(self, weights: Leaves, latents: Latents, actions: Actions, seed: Seed) -> Rows:
        numbers = self.chips.data.index() * len(latents) + jnp.arange(len(latents))
        root = jax.random.key(seed, impl=RANDOM)
        keys, later = jax.vmap(lambda number: jax.random.split(jax.random.fold_in(root, number)), out_axes=1)(numbers)
        with use_backend(self._backend):
            dynamics = self._dynamics.unflatten(weights).begin(latents, actions, keys, self.chips.seq)
        return Rows(dynamics, jax.random.key_data(later))

    @jax.named_scope("advance")
    def _advance(self, weights: Leaves, state: State, action: Action) -> tuple[State, Undecoded]:
        family, rows = self._dynamics.unflatten(weights), state.rows
        keys, later = jax.vmap(jax.random.split, out_axes=1)(jax.random.wrap_key_data(rows.keys, impl=RANDOM))
        with use_backend(self._backend):
            dynamics, latent = family.advance(rows.dynamics, action, keys, self.chips.seq, self.steps)
        return State(Rows(dynamics, jax.random.key_data(later)), state.worlds), Undecoded(latent, state.worlds)

    @jax.named_scope("decode")
    def _decode(self, weights: Leaves, undecoded: Undecoded) -> Frames:
        codec, chips = self._codec.unflatten(weights), self.chips.for_space
        with use_backend(self._backend):
            frames = jax.vmap(lambda one_world: codec.decode(one_world, chips.space))(undecoded.latent)
        return chips.data.gather(frames, along=0, total=undecoded.worlds)
