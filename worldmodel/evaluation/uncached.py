"""The same model with no cache, on one device: what the step is measured against."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from parallel.axis import Axis
from parallel.sequence import Seq
from worldmodel.codecs.pixels import as_frame
from worldmodel.core.family import Actions, Latents
from worldmodel.core.parameters import float_precision
from worldmodel.core.sampler import Steering
from worldmodel.core.tracking import Tracked
from worldmodel.engine.actions import as_trained
from worldmodel.engine.model import Model
from worldmodel.engine.variables import as_values, over_context
from worldmodel.heads.encoder import Transition
from worldmodel.layers.dense import in_precision


class Context(NamedTuple):
    latents: Latents
    actions: Actions
    variables: Tracked | None
    """Of each latent."""
    key: PRNGKeyArray


class Uncached:
    """Every pass goes over the whole context. The sampler and the decoder are jitted apart, or not at all."""

    def __init__(self, model: Model, steps: int, precision: str, *, jitted: bool) -> None:
        self._config, self._steps, self.spec = model.config, steps, model.config.spec
        heads = {name: model.parts[name] for name, head in model.config.heads.items() if head.for_variables}
        networks = {name: model.parts[name] for name in ("codec", "dynamics")}
        networks = in_precision(networks, precision, float_precision(jax.default_backend())) | heads
        self._weights, self._structure = jax.tree.flatten(jax.device_put(networks))
        wrap: Any = jax.jit if jitted else lambda function: function
        self._advance, self._decode = wrap(self._advancing), wrap(self._decoding)

    def reset(self, frames: np.ndarray, actions: np.ndarray, variables: dict | None = None, seed: int = 0) -> Context:
        """As the engine's, but a short context is filled with its first frame, at rest."""
        parts, key = self._structure.unflatten(self._weights), jax.random.key(seed)
        missing = self._config.dynamics.context_frames - frames.shape[1]
        times = np.maximum(np.arange(-missing, frames.shape[1]), 0)
        latents = jax.jit(jax.vmap(jax.vmap(functools.partial(parts["codec"].encode, space=Axis()))))(frames[:, times])
        rest = np.broadcast_to(self.spec.action(), (len(frames), max(0, missing), *actions.shape[2:]))
        moves, tracked = jnp.concatenate([rest, actions[:, max(0, -missing) :]], axis=1), None
        moves = as_trained(self._config, moves)
        if self.spec.variables:
            known = as_values(self.spec, variables, frames.shape[:2])[:, times]
            tracked = jax.jit(over_context)(parts, latents, moves, jax.random.split(key, len(frames)), known)
        return Context(latents, moves, tracked, key)

    def step(self, state: Context, action: np.ndarray) -> tuple[Context, jax.Array]:
        state = self._advance(self._weights, state, action)
        return state, self._decode(self._weights, state.latents)

    def _advancing(self, weights: list[Any], context: Context, action: Any) -> Context:
        (latents, actions, variables, key), action = context, as_trained(self._config, action)
        keys = jax.random.split(key, len(latents) + 1)
        world = self._config.sampler(self._structure.unflatten(weights), Seq(), self._steps)
        before = Steering(action, variables=None if variables is None else variables[:, -1])
        steering = world.steered(before, action, Transition.of(latents, actions), keys[1:])
        latent = world.advance_uncached(latents, actions, variables, steering, keys[1:])
        pasts, newest = (latents, actions, variables), (latent, action, steering.variables)
        latents, actions, variables = jax.tree.map(
            lambda past, new: jnp.concatenate([past, new[:, None]], axis=1)[:, 1:], pasts, newest
        )
        return Context(latents, actions, variables, keys[0])

    def _decoding(self, weights: list[Any], latents: jax.Array) -> jax.Array:
        codec = self._structure.unflatten(weights)["codec"]
        return jax.vmap(lambda latent: as_frame(codec.decode(latent, Axis()), self.spec, Axis()))(latents[:, -1])
