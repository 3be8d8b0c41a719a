"""The jitted functions of an engine. They need a blueprint and chips, and take the weights as an argument."""

import dataclasses
import math
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, UInt8, UInt32

from parallel.axis import Axis
from parallel.layout import BY_DATA, WHOLE, Chips
from parallel.weights import Sharded
from worldmodel.engine.model import Blueprint, Networks
from worldmodel.engine.stage import Stage, compiler_options
from worldmodel.errors import UserError, require_whole_number
from worldmodel.kernels.backend import Backend, use_backend
from worldmodel.layers.dense import Precision, in_precision
from worldmodel.models.family import Action, Actions, Family, Latent, Latents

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
    home: str = dataclasses.field(metadata={"static": True})
    """The layout and precision that it is padded, split and rounded for."""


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
        precision: Precision | None = None,
        kernels: str | Backend = "default",
    ) -> None:
        self.steps = blueprint.dynamics.sampling_steps if steps is None else steps
        require_whole_number("steps", self.steps, 1, MAX_STEPS)
        self.precision = precision or ("float32" if chips.platform == "cpu" else "bfloat16")
        if self.precision not in get_args(Precision):
            raise UserError(f"precision must be {' or '.join(get_args(Precision))}, not {precision!r}.")
        self.backend = kernels if isinstance(kernels, Backend) else Backend.on(chips.platform, kernels)
        self.chips, self.home = chips, f"{chips.layout} in {self.precision}"
        self._spec, self._outline = blueprint.spec, blueprint.outline()
        self._codec, self._dynamics = map(jax.tree.structure, self._outline)
        shapes = [weight.shape for weight in jax.tree.leaves(self._outline.dynamics)]
        self._sharded = Sharded(shapes, chips.seq if chips.layout.weights == "sharded" else Axis())
        self._rows = Rows(self._outline.dynamics.placement(chips.seq), BY_DATA)  # pyright: ignore[reportArgumentType]

        for_seq, for_space, dynamics = chips, chips.for_space, self._sharded.specs()
        self._encode = for_space.on_each(self._encode_on_chip, (WHOLE, BY_DATA), BY_DATA)
        self._start = for_seq.on_each(self._start_on_chip, (dynamics, BY_DATA, BY_DATA, WHOLE), self._rows)
        self._options = compiler_options(chips.platform, sum(map(math.prod, shapes)))
        self._stages: dict[str, Stage]
        self.begin: Any
        self.step: Any
        if chips.layout.split:
            self.begin, self.step = self._on_two_meshes()
        else:
            self.begin, self.step = self._on_one_mesh()

    def _on_one_mesh(self) -> tuple[Any, Any]:
        def begin(weights: Weights, frames: Context, actions: Actions, seed: Seed) -> Rows:
            return self._start(weights.dynamics, self._encode(weights.codec, frames), actions, seed)

        def step(weights: Weights, state: State, action: Action) -> tuple[State, Frames]:
            def on_chip(codec: Leaves, dynamics: Leaves, rows: Rows, action: Action) -> tuple[Rows, Frames]:
                rows, latent = self._advance_on_chip(dynamics, rows, action)
                return rows, self._decode_on_chip(codec, Undecoded(latent, state.worlds))

            specs = (WHOLE, self._sharded.specs(), self._rows, BY_DATA), (self._rows, WHOLE)
            rows, frames = self.chips.on_each(on_chip, *specs)(*weights, state.rows, action)
            return dataclasses.replace(state, rows=rows), frames

        self._stages = {"step": Stage(step, self._options, donate=(1,))}
        return jax.jit(begin), self._stages["step"]

    def _on_two_meshes(self) -> tuple[Any, Any]:
        for_seq, for_space = self.chips, self.chips.for_space
        encode, start = jax.jit(self._encode), jax.jit(self._start)
        specs = (self._sharded.specs(), self._rows, BY_DATA), (self._rows, BY_DATA)
        advance = Stage(for_seq.on_each(self._advance_on_chip, *specs), self._options, donate=(1,))
        decode = Stage(for_space.on_each(self._decode_on_chip, (WHOLE, BY_DATA), WHOLE), self._options)

        def begin(weights: Weights, frames: Context, actions: Actions, seed: Seed) -> Rows:
            return start(weights.dynamics, for_seq.put(encode(weights.codec, for_space.put(frames))), actions, seed)

        def step(weights: Weights, state: State, action: Action) -> tuple[State, Frames]:
            # Nothing here waits, and the state needs nothing from the decoder, so the next step can start at once.
            rows, latent = advance(weights.dynamics, state.rows, action)
            frames = decode(weights.codec, Undecoded(for_space.put(latent), state.worlds))
            return dataclasses.replace(state, rows=rows), frames

        self._stages = {"advance": advance, "decode": decode}
        return begin, step

    def place(self, networks: Networks) -> Weights:
        """Each network on the chips that run it, in this program's precision."""
        return jax.device_put(self._prepared(networks), self._weight_shardings())

    def _prepared(self, networks: Networks) -> Weights:
        codec, dynamics = (in_precision(jax.tree.leaves(network), self.precision) for network in networks)
        return Weights(codec, [self._sharded.padded(weight) for weight in dynamics])

    def _weight_shardings(self) -> Any:
        dynamics: Any = [self.chips.sharding(spec) for spec in self._sharded.specs()]
        return Weights([self.chips.for_space.sharding(WHOLE)] * self._codec.num_leaves, dynamics)  # pyright: ignore

    def shapes(self, worlds: int) -> tuple[Weights, State, Any]:
        """The arguments of `step`, as shapes that know their chips."""
        weights = jax.tree.map(_placed, jax.eval_shape(self._prepared, self._outline), self._weight_shardings())
        count, latent = self.chips.data.share_size(worlds) * self.chips.data.size, self._outline.codec.latent
        moves = self._spec.players, len(self._spec.controls)
        rows = jax.eval_shape(
            self._start,
            weights.dynamics,
            jax.ShapeDtypeStruct((count, 1, *latent.shape), latent.dtype),
            jax.ShapeDtypeStruct((count, 0, *moves), jnp.float32),
            jax.ShapeDtypeStruct((), jnp.uint32),
        )

        def place_part(spec: PartitionSpec, part: Any) -> Any:
            return jax.tree.map(lambda array: _placed(array, self.chips.sharding(spec)), part)

        action = place_part(BY_DATA, jax.ShapeDtypeStruct((count, *moves), jnp.float32))
        return weights, State(jax.tree.map(place_part, self._rows, rows), worlds, self.home), action

    def lowered(self, worlds: int) -> dict[str, jax.stages.Lowered]:
        """The very programs that `step` runs, ready to compile, from shapes alone."""
        weights, state, action = self.shapes(worlds)
        if not self.chips.layout.split:
            return {"step": self._stages["step"].lower(weights, state, action)}
        latent = self._outline.codec.latent
        sent = jax.ShapeDtypeStruct((len(action), *latent.shape), latent.dtype)
        undecoded = Undecoded(_placed(sent, self.chips.for_space.sharding(BY_DATA)), worlds)
        return {
            "advance": self._stages["advance"].lower(weights.dynamics, state.rows, action),
            "decode": self._stages["decode"].lower(weights.codec, undecoded),
        }

    def adopt(self, state: State) -> State:
        """A state from another layout or precision, padded, rounded and placed for this one."""

        def refitted(array: Any, wanted: jax.ShapeDtypeStruct) -> Array:
            cropped = array[tuple(slice(size) for size in wanted.shape)].astype(wanted.dtype)
            padding = [(0, size - have) for size, have in zip(wanted.shape, cropped.shape, strict=True)]
            return jax.device_put(array.__array_namespace__().pad(cropped, padding, "edge"), wanted.sharding)

        return State(jax.tree.map(refitted, state.rows, self.shapes(state.worlds)[1].rows), state.worlds, self.home)

    # Everything below runs on each chip, for the worlds of its group.

    def _family(self, weights: Leaves) -> Family:
        return self._dynamics.unflatten(self._sharded.readable(weights))

    def _encode_on_chip(self, weights: Leaves, frames: Context) -> Latents:
        codec = self._codec.unflatten(weights)
        with use_backend(self.backend):
            return jax.vmap(jax.vmap(lambda frame: codec.encode(frame, self.chips.for_space.space)))(frames)

    def _start_on_chip(self, weights: Leaves, latents: Latents, actions: Actions, seed: Seed) -> Rows:
        numbers = self.chips.data.index() * len(latents) + jnp.arange(len(latents))
        root = jax.random.key(seed, impl=RANDOM)
        keys, later = jax.vmap(lambda number: jax.random.split(jax.random.fold_in(root, number)), out_axes=1)(numbers)
        with use_backend(self.backend):
            dynamics = self._family(weights).begin(latents, actions, keys, self.chips.seq)
        return Rows(dynamics, jax.random.key_data(later))

    @jax.named_scope("advance")
    def _advance_on_chip(self, weights: Leaves, rows: Rows, action: Action) -> tuple[Rows, Latent]:
        keys, later = next_keys(rows.keys)
        with use_backend(self.backend):
            dynamics, latent = self._family(weights).advance(rows.dynamics, action, keys, self.chips.seq, self.steps)
        return Rows(dynamics, jax.random.key_data(later)), latent

    @jax.named_scope("decode")
    def _decode_on_chip(self, weights: Leaves, undecoded: Undecoded) -> Frames:
        codec, chips = self._codec.unflatten(weights), self.chips.for_space
        with use_backend(self.backend):
            frames = jax.vmap(lambda one_world: codec.decode(one_world, chips.space))(undecoded.latent)
        return chips.data.gather(frames, along=0, total=undecoded.worlds)


def next_keys(stored: UInt32[Array, "worlds 2"]) -> Array:
    """Each world's key for this frame, and its key for all the later ones."""
    return jax.vmap(jax.random.split, out_axes=1)(jax.random.wrap_key_data(stored, impl=RANDOM))


def _placed(array: Any, sharding: Any) -> Any:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)
