"""The jitted functions of an engine. They need a model's settings and chips, and take the weights as an argument."""

import dataclasses
import functools
import hashlib
import warnings
from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.sharding import PartitionSpec
from jaxtyping import Array, Bool, Float32, Shaped, UInt8, UInt32

from parallel import hosts
from parallel.mesh import BY_DATA, WHOLE, DeviceMesh
from worldmodel.codecs.pixels import as_frame, as_levels
from worldmodel.core.codec import STYLE_LEVEL
from worldmodel.core.errors import UserError
from worldmodel.core.family import Action, Actions, Latent, Latents, Player
from worldmodel.core.sampler import Sampler, Steering
from worldmodel.core.tracking import VALUE, Values
from worldmodel.engine.actions import as_trained
from worldmodel.engine.config import ModelConfig, Parts
from worldmodel.engine.extrapolation import History, advance_or_skip
from worldmodel.engine.jitted import Jitted
from worldmodel.engine.mirror import mirrored
from worldmodel.engine.options import Options
from worldmodel.engine.packing import Packing, Weights
from worldmodel.engine.state import Rows, State, first_keys, next_keys, refitted, suggesting_keys
from worldmodel.engine.variables import adjusted, assigned, over_context
from worldmodel.heads.encoder import Transition
from worldmodel.heads.predictor import linear
from worldmodel.kernels.backend import Backend, use_backend
from worldmodel.kernels.dispatch import require_named_kernels_used
from worldmodel.kernels.xla_options import compiler_options

Frames = UInt8[Array, "worlds players height width 3"]
Pictures = Float32[Array, "worlds players height width 3"]
Context = Shaped[Array, "worlds time players height width 3"]
Seed = UInt32[Array, ""]


class Program:
    """`begin` and `step` are one jitted function each, or under a split layout two, with the latent sent between.

    Arrays have a row for each world, and more until every group of `data` has as many.
    """

    def __init__(self, config: ModelConfig, mesh: DeviceMesh, options: Options, backend: Backend | None = None) -> None:
        if mesh.layout.fsdp > 1:
            raise UserError("fsdp is for training. To split the weights in play, use seq with weights=sharded.")
        self._config, self._spec, abstract = config, config.spec, options.sampled(config).abstract()
        self.options: Any = options.settled(config, abstract, mesh.platform)
        precision, share = self.options.precision, self.options.extrapolate
        self.backend = backend or Backend.of(mesh, options.kernels, precision)
        self._keeps_transition = any(head.reads_transition for head in config.heads.values())
        self._kind = self._digest()
        self.mesh, self.home = mesh, f"{self._kind} as {mesh.layout} in {precision}, extrapolating {share}"
        self.latent, family, for_space = abstract["codec"].latent, abstract["dynamics"], mesh.for_space
        self._codec = Packing({"codec": abstract["codec"]}, precision, for_space, None)
        self._dynamics = Packing(self.advancing(abstract), precision, mesh, mesh.storage)
        self.weight_shapes = {"codec": self._codec.shapes, "dynamics": self._dynamics.shapes}
        optional = share, self._keeps_transition, config.channels.prompt, config.channels.style, config.spec.variables
        specs: Any = family.placement(mesh.seq), BY_DATA, *(BY_DATA if each else None for each in optional)
        self._rows = Rows(*specs)
        self.strip_rows = config.spec.height
        """How many of a frame's rows each device of `space` decodes, once that has been traced."""
        self.plays_itself = isinstance(family, Player) or "agent" in config.heads
        tuned = compiler_options(mesh.platform, precision, sum(weight.size for weight in jax.tree.leaves(family)))
        self.compiler_options = tuned

        advance = mesh.shard_map(
            self._advance_per_device, (self._dynamics.specs, self._rows, BY_DATA), (self._rows, BY_DATA)
        )
        self._encode = jax.jit(for_space.shard_map(self._encode_per_device, (WHOLE, BY_DATA), BY_DATA))
        self._suggest = jax.jit(mesh.shard_map(self._suggest_per_device, (self._dynamics.specs, self._rows), WHOLE))
        self._gather = jax.jit(_gathered, out_shardings=jax.tree.map(mesh.sharding, self._rows))
        self._decode = Jitted(self._decoding, tuned, static=(2, 3))
        self._advance, self._step = Jitted(advance, tuned, donate=1), Jitted(self._on_one_mesh, tuned, donate=1)
        self._begin = jax.jit(self._beginning)
        self._values = jax.jit(lambda tracked: tracked[..., VALUE, :], out_shardings=mesh.sharding(WHOLE))
        self._assign = jax.jit(functools.partial(assigned, config.tracker), out_shardings=mesh.sharding(BY_DATA))
        self._adjust = jax.jit(functools.partial(adjusted, config.tracker), out_shardings=mesh.sharding(BY_DATA))
        self._restyle = jax.jit(_restyled, out_shardings=mesh.sharding(BY_DATA))

    def _digest(self) -> str:
        """The same for models whose states mean the same, such as a run's checkpoints."""
        parts = self._spec, self._config.codec, self._config.dynamics, self._config.heads.get("prompts")
        parts += tuple(each.seen for each in self._spec.variable_details)
        return hashlib.sha256(repr((parts, self._keeps_transition)).encode()).hexdigest()[:16]

    def place(self, parts: Parts) -> Weights:
        """Each network on the chips that run it, in this program's precision."""
        return self._codec.packed({"codec": parts["codec"]}) | self._dynamics.packed(self.advancing(parts))

    def advancing(self, parts: Parts) -> Parts:
        """Those that make the first state and the next latent."""
        heads = [name for name, head in self._config.heads.items() if head.for_variables]
        heads += ["predictor"] * (self.options.extrapolator == "learned")
        return {name: parts[name] for name in ["dynamics", *heads]}

    def begin(self, weights: Weights, frames: Context, actions: Actions, seed: Seed, known: Values | None) -> Rows:
        """`known` has the variables of each frame, and NaN for those that are to be guessed."""
        latents = self.mesh.put(self.encode(weights, frames))
        return self._begin(self._dynamics.own(weights), latents, actions, seed, known)

    def step(self, weights: Weights, state: State, action: Action, consume: bool = True) -> tuple[State, Frames]:
        if not self.mesh.layout.split:
            return self._step(weights, state, action, consume=consume)
        if isinstance(state.rows.keys, Tracer):
            raise UserError("A layout with + is two programs, and can't go into one jit or scan. Use commas alone.")
        # Nothing here waits, and the state needs nothing from the decoder, so the next step can start at once.
        state, latent = self.advance(weights, state, action, consume)
        return state, self.decode(weights, latent, state.worlds, as_uint8=True)

    def advance(self, weights: Weights, state: State, action: Action, consume: bool = False) -> tuple[State, Latent]:
        rows, latent = self._advance(self._dynamics.own(weights), state.rows, action, consume=consume)
        return dataclasses.replace(state, rows=rows), latent

    def encode(self, weights: Weights, frames: Context) -> Latents:
        return self._encode(self._codec.own(weights), self.mesh.for_space.put(frames))

    def decode(self, weights: Weights, latent: Latent, worlds: int, as_uint8: bool = False) -> Frames | Pictures:
        return self._decode(self._codec.own(weights), self.mesh.for_space.put(latent), worlds, as_uint8)

    def suggest(self, weights: Weights, rows: Rows) -> Action:
        return self._suggest(self._dynamics.own(weights), rows)

    def _beginning(
        self, weights: Weights, latents: Latents, actions: Actions, seed: Seed, known: Values | None = None
    ) -> Rows:
        specs = self._dynamics.specs, BY_DATA, BY_DATA, WHOLE, BY_DATA
        begin = self.mesh.shard_map(self._begin_per_device, specs, self._rows)
        # JAX 0.11's partitioner crashes on an empty array going into a `shard_map`.
        return begin(weights, latents, actions if actions.size else None, seed, known)

    def _decoding(self, weights: Weights, latent: Latent, worlds: int, as_uint8: bool) -> Frames | Pictures:
        def per_device(weights: Weights, latent: Latent) -> Frames | Pictures:
            return self._decode_per_device(weights, latent, worlds, as_uint8)

        return self.mesh.for_space.shard_map(per_device, (WHOLE, BY_DATA), WHOLE)(weights, latent)

    def _on_one_mesh(self, weights: Weights, state: State, action: Action) -> tuple[State, Frames]:
        def per_device(weights: Weights, rows: Rows, action: Action) -> tuple[Rows, Frames]:
            rows, latent = self._advance_per_device(weights, rows, action)
            return rows, self._decode_per_device(weights, latent, state.worlds, as_uint8=True)

        specs = (self._codec.specs | self._dynamics.specs, self._rows, BY_DATA), (self._rows, WHOLE)
        rows, frames = self.mesh.shard_map(per_device, *specs)(weights, state.rows, action)
        return dataclasses.replace(state, rows=rows), frames

    def row_count(self, worlds: int) -> int:
        return self.mesh.data.share_size(worlds) * self.mesh.data.size

    def padded(self, per_world: Any, worlds: int) -> Any:
        """With its last row repeated."""
        rows = self.row_count(worlds)
        return per_world if len(per_world) == rows else per_world[np.minimum(np.arange(rows), len(per_world) - 1)]

    def shapes(self, worlds: int) -> tuple[Weights, State, Any]:
        """The arguments of `step`, as shapes that know their chips."""
        count, moves = self.row_count(worlds), (self._spec.players, len(self._spec.controls))
        rows = jax.eval_shape(
            self._beginning,
            self._dynamics.shapes,
            jax.ShapeDtypeStruct((count, 1, *self.latent.shape), self.latent.dtype),
            jax.ShapeDtypeStruct((count, 0, *moves), jnp.float32),
            jax.ShapeDtypeStruct((), jnp.uint32),
        )

        def placed(spec: PartitionSpec, part: Any) -> Any:
            return jax.tree.map(lambda array: array.update(sharding=self.mesh.sharding(spec), weak_type=False), part)

        action = placed(BY_DATA, jax.ShapeDtypeStruct((count, *moves), jnp.float32))
        state = State(jax.tree.map(placed, self._rows, rows), worlds, self.home)
        return self._codec.shapes | self._dynamics.shapes, state, action

    def traced(self, worlds: int) -> dict[str, jax.stages.Traced]:
        """The very programs that `step` runs, ready to lower and compile, from shapes alone."""
        if self.mesh.layout.split:
            return {"advance": self.traced_advance(worlds), "decode": self.traced_decode(worlds)}
        return {"step": self._step.trace(*self.shapes(worlds))}

    def traced_advance(self, worlds: int) -> jax.stages.Traced:
        _, state, action = self.shapes(worlds)
        return self._advance.trace(self._dynamics.shapes, state.rows, action)

    def traced_decode(self, worlds: int) -> jax.stages.Traced:
        shape, sharding = (self.row_count(worlds), *self.latent.shape), self.mesh.for_space.sharding(BY_DATA)
        latent = jax.ShapeDtypeStruct(shape, self.latent.dtype, sharding=sharding)
        return self._decode.trace(self._codec.shapes, latent, worlds, True)

    def adopt(self, state: State) -> State:
        """A state from another layout or other options, padded, rounded and placed for this one."""
        if not state.home.startswith(self._kind):
            raise UserError("This state is of another model. Begin one with this engine's reset.")
        _, wanted, action = self.shapes(state.worlds)
        history, old = self._history(action.shape), state.rows.history
        if history and old:
            history = old._replace(share=history.share)
        return State(jax.tree.map(refitted, state.rows._replace(history=history), wanted.rows), state.worlds, self.home)

    @mirrored
    def gathered(self, states: Sequence[State], rows: Any) -> State:
        """A copy of these `rows`, which count through all the states, padding included."""
        return State(self._gather([state.rows for state in states], self.padded(rows, len(rows))), len(rows), self.home)

    def reseeded(self, state: State, seed: Any) -> State:
        """With the random keys that `begin` would leave."""
        keys = first_keys(seed, jnp.arange(len(state.rows.keys)))[1]
        return state.replace(keys=self.mesh.put(jax.random.key_data(keys)))

    def switched(self, state: State, extrapolates: Bool[np.ndarray, " worlds"]) -> State:
        """With each world's extrapolation paused or going on, which needs no other program."""
        history, share = state.rows.history, np.float32(self.options.extrapolate) * extrapolates
        if history is None or np.all(hosts.fetched(history.share) == share):
            return state
        return state.replace(history=history._replace(share=self.mesh.put(share)))

    @mirrored
    def prompted(
        self, state: State, numbers: np.ndarray | None, looks: np.ndarray | None, values: np.ndarray | None
    ) -> State:
        """By the parts of a `Request`."""
        if numbers is not None:
            state = state.replace(prompt=self.mesh.put(np.tile(numbers, (len(state.rows.keys), 1))))
        if looks is not None:
            state = state.replace(style=self._restyle(state.rows.style, looks))
        if values is not None:
            state = state.replace(variables=self._adjust(state.rows.variables, values))
        return self._interrupted(state)

    def values(self, state: State) -> Values:
        return self._values(state.rows.variables)[: state.worlds]

    def with_values(self, state: State, values: Values) -> State:
        """NaN leaves a variable as it is."""
        values = self.mesh.put(self.padded(values, state.worlds))
        return self._interrupted(state.replace(variables=self._assign(state.rows.variables, values)))

    def _interrupted(self, state: State) -> State:
        """The world model must see the frame in which a change arrives, and what came before foretells nothing."""
        history, count = state.rows.history, len(state.rows.keys)
        return state.replace(history=history and history._replace(known=self.mesh.put(np.zeros(count, np.int32))))

    def _history(self, action: tuple[int, ...]) -> History | None:
        return History.empty(self.latent, action, self.options.extrapolate) if self.options.extrapolate else None

    # Everything below runs on each chip, for the worlds of its group.

    def _sampler(self, parts: Parts) -> Sampler:
        return self._config.sampler(parts, self.mesh.seq, self.options.steps)

    def _encode_per_device(self, weights: Weights, frames: Context) -> Latents:
        codec = self._codec.unpacked(weights)["codec"]
        with use_backend(self.backend.mapped(len(frames) * frames.shape[1])):
            latents = jax.vmap(jax.vmap(lambda frame: codec.encode(frame, self.mesh.for_space.space)))(frames)
        chex.assert_shape(latents, (*frames.shape[:2], *self.latent.shape), custom_message="From the codec's encode.")
        return latents

    def _begin_per_device(
        self, weights: Weights, latents: Latents, actions: Actions | None, seed: Seed, known: Values | None
    ) -> Rows:
        worlds, channels = len(latents), self._config.channels
        if actions is None:
            actions = jnp.zeros((worlds, 0, self._spec.players, len(self._spec.controls)))
        actions = as_trained(self._config, actions)
        keys, later = first_keys(seed, self.mesh.data.index() * worlds + jnp.arange(worlds))
        parts = self._dynamics.unpacked(weights)
        with use_backend(self.backend):
            tracked = over_context(parts, latents, actions, keys, known) if self._spec.variables else None
            dynamics = self._sampler(parts).begin(latents, actions, keys, tracked)
        return Rows(
            dynamics,
            jax.random.key_data(later),
            self._history((worlds, *actions.shape[2:])),
            Transition.of(latents.astype(self.latent.dtype), actions) if self._keeps_transition else None,
            jnp.zeros((worlds, channels.prompt)) if channels.prompt else None,
            channels.style_of(latents),
            None if tracked is None else tracked[:, -1],
        )

    @jax.named_scope("advance")
    def _advance_per_device(self, weights: Weights, rows: Rows, action: Action) -> tuple[Rows, Latent]:
        parts, (keys, later) = self._dynamics.unpacked(weights), next_keys(rows.keys)
        world, steering = self._sampler(parts), Steering(action, rows.prompt, rows.style, rows.variables)
        with use_backend(self.backend):
            steering = world.steered(steering, as_trained(self._config, action), rows.recent, keys)
            if rows.history is None:
                (dynamics, latent), history = world.advance(rows.dynamics, steering, keys), None
            else:
                given = rows.dynamics, rows.history, steering, keys, self.mesh.data
                dynamics, history, latent = advance_or_skip(world, parts.get("predictor", linear), *given)
        chex.assert_shape(latent, (len(action), *self.latent.shape), custom_message="From the family's advance.")
        recent = rows.recent and rows.recent.then(steering.action, latent)
        return Rows(dynamics, jax.random.key_data(later), history, recent, *steering[1:]), latent

    def _suggest_per_device(self, weights: Weights, rows: Rows) -> Action:
        with use_backend(self.backend):
            action = self._sampler(self._dynamics.unpacked(weights)).suggest(rows.dynamics, suggesting_keys(rows.keys))
        return self.mesh.data.gather(action, along=0, total=len(action) * self.mesh.data.size)

    @jax.named_scope("decode")
    def _decode_per_device(self, weights: Weights, latent: Latent, worlds: int, as_uint8: bool) -> Frames | Pictures:
        codec, mesh, spec = self._codec.unpacked(weights)["codec"], self.mesh.for_space, self._spec

        def one_world(latent: Array) -> Array:
            strip = codec.decode(latent, mesh.space)
            self.strip_rows = strip.shape[1]
            if as_uint8:
                return as_frame(_warning_of_gradients(strip), spec, mesh.space)
            return mesh.space.gather(as_levels(strip[:, :, : spec.width]) / 255, along=1, total=spec.height)

        with use_backend(self.backend.mapped(len(latent))):
            # The reshapes that `vmap` puts round a convolution keep XLA from fusing a pad or a sum into it.
            frames = one_world(latent[0])[None] if len(latent) == 1 else jax.vmap(one_world)(latent)
        if as_uint8:
            require_named_kernels_used(self.backend)
        chex.assert_shape(frames, (len(latent), *spec.frame_shape), custom_message="From the codec's decode.")
        return mesh.data.gather(frames, along=0, total=worlds)


def _restyled(style: Array, looks: Array) -> Array:
    return STYLE_LEVEL * jax.nn.one_hot(looks[style.argmax(axis=-1)], len(looks), dtype=style.dtype)


def _gathered(each: Sequence[Rows], rows: Array) -> Rows:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays).at[rows].get(mode="clip"), *each)


@jax.custom_jvp
def _warning_of_gradients(pixels: Array) -> Array:
    """It can't refuse them, since the same step may be differentiated for its state or its rewards."""
    return pixels


@_warning_of_gradients.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    warnings.warn(
        "A step's frames are uint8, and have no gradient. Use engine.advance and engine.decode.", stacklevel=1
    )
    return primals[0], tangents[0]
