"""The same model with no cache, on one device: what the step is measured against."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from parallel.axis import Axis
from parallel.sequence import Seq
from worldmodel.codecs.pixels import as_frame
from worldmodel.core.parameters import float_precision
from worldmodel.engine.model import Model
from worldmodel.layers.dense import in_precision


class Uncached:
    """Every pass goes over the whole context. The sampler and the decoder are jitted apart, or not at all."""

    def __init__(self, model: Model, steps: int, precision: str, *, jitted: bool) -> None:
        self._model, self._steps = model, steps
        networks = in_precision((model.codec, model.dynamics), precision, float_precision(jax.default_backend()))
        self._weights, self._structure = jax.tree.flatten(jax.device_put(networks))
        wrap: Any = jax.jit if jitted else lambda function: function
        self._advance, self._decode = wrap(self._advancing), wrap(self._decoding)

    def reset(self, frames: np.ndarray, actions: np.ndarray, variables: dict | None = None, seed: int = 0) -> Any:
        """As the engine's, but a short context is filled with its first frame, at rest. It keeps no variables."""
        missing = self._model.config.dynamics.context_frames - frames.shape[1]
        encode = functools.partial(self._structure.unflatten(self._weights)[0].encode, space=Axis())
        latents = jax.jit(jax.vmap(jax.vmap(encode)))(frames[:, np.maximum(np.arange(-missing, frames.shape[1]), 0)])
        rest = np.broadcast_to(self._model.config.spec.action(), (len(frames), max(0, missing), *actions.shape[2:]))
        return latents, jnp.concatenate([rest, actions[:, max(0, -missing) :]], axis=1), jax.random.key(seed)

    def step(self, state: Any, action: np.ndarray) -> tuple[Any, jax.Array]:
        state = self._advance(self._weights, *state, action)
        return state, self._decode(self._weights, state[0])

    def _advancing(
        self, weights: list[Any], latents: jax.Array, actions: jax.Array, key: jax.Array, action: Any
    ) -> Any:
        keys = jax.random.split(key, len(latents) + 1)
        world = self._model.config.sampler({"dynamics": self._structure.unflatten(weights)[1]}, Seq(), self._steps)
        latent = world.advance_uncached(latents, actions, action, keys[1:])
        pairs = (latents, latent), (actions, action)
        return *(jnp.concatenate([past, newest[:, None]], axis=1)[:, 1:] for past, newest in pairs), keys[0]

    def _decoding(self, weights: list[Any], latents: jax.Array) -> jax.Array:
        codec, spec = self._structure.unflatten(weights)[0], self._model.config.spec
        return jax.vmap(lambda latent: as_frame(codec.decode(latent, Axis()), spec, Axis()))(latents[:, -1])
