"""The two jitted functions of an engine. They need a blueprint and chips, and take the weights as an argument."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt8, UInt32

from parallel.layout import BY_DATA, WHOLE, Chips
from worldmodel.engine.model import Blueprint, Networks
from worldmodel.errors import require_whole_number
from worldmodel.kernels.backend import Backend, backend_for, use_backend
from worldmodel.models.family import Action, Actions, Latent

Frames = UInt8[Array, "worlds players height width 3"]
Context = UInt8[Array, "worlds time players height width 3"]
# `jit` takes a flat list in a fraction of the time that it needs to walk a tree of modules.
Weights = list[Array]

# The passes are unrolled, so compile time grows with their number.
MAX_STEPS = 16
# Named, so that a seed gives the same frames whatever JAX's default is set to.
RANDOM = "threefry2x32"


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


class Program:
    def __init__(
        self, blueprint: Blueprint, chips: Chips, steps: int | None = None, backend: Backend | None = None
    ) -> None:
        self.steps = blueprint.dynamics.sampling_steps if steps is None else steps
        require_whole_number("steps", self.steps, 1, MAX_STEPS)
        self.chips = chips
        self._backend: Backend = backend or backend_for(chips.platform)
        self._structure = jax.tree.structure(blueprint.outline())
        self.begin = jax.jit(chips.on_each(self._begin, (WHOLE, BY_DATA, BY_DATA, WHOLE), BY_DATA))
        self.step = jax.jit(chips.on_each(self._step, (WHOLE, BY_DATA, BY_DATA), (BY_DATA, WHOLE)), donate_argnums=1)

    # Everything below runs on each chip, for the worlds of its group.

    def _begin(self, weights: Weights, frames: Context, actions: Actions, seed: UInt32[Array, ""]) -> Rows:
        chips, networks = self.chips, self._structure.unflatten(weights)
        numbers = chips.data.index() * len(frames) + jnp.arange(len(frames))
        root = jax.random.key(seed, impl=RANDOM)
        keys, later = jax.vmap(lambda number: jax.random.split(jax.random.fold_in(root, number)), out_axes=1)(numbers)
        with use_backend(self._backend):
            latents = jax.vmap(jax.vmap(lambda frame: networks.codec.encode(frame, chips.space)))(frames)
            return Rows(networks.dynamics.begin(latents, actions, keys, chips.seq), jax.random.key_data(later))

    def _step(self, weights: Weights, state: State, action: Action) -> tuple[State, Frames]:
        networks = self._structure.unflatten(weights)
        with use_backend(self._backend):
            rows, latent = self._advance(networks, state.rows, action)
            frames = self._decode(networks, latent)
        return State(rows, state.worlds), self.chips.data.gather(frames, along=0, total=state.worlds)

    @jax.named_scope("advance")
    def _advance(self, networks: Networks, rows: Rows, action: Action) -> tuple[Rows, Latent]:
        keys, later = jax.vmap(jax.random.split, out_axes=1)(jax.random.wrap_key_data(rows.keys, impl=RANDOM))
        dynamics, latent = networks.dynamics.advance(rows.dynamics, action, keys, self.chips.seq, self.steps)
        return Rows(dynamics, jax.random.key_data(later)), latent

    @jax.named_scope("decode")
    def _decode(self, networks: Networks, latent: Latent) -> Frames:
        return jax.vmap(lambda one_world: networks.codec.decode(one_world, self.chips.space))(latent)
