"""Turns actions and noise levels into the vector that modulates a network."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from worldmodel.layers.dense import Dense
from worldmodel.spec import Spec

FREQUENCIES = np.pi * np.array([0.5, 1.0, 2.0, 4.0], np.float32)


def from_rest(spec: Spec, actions: Float[Array, "*moments controls"]) -> Float[Array, "*moments controls"]:
    """Each control as 0 at rest, and as 2 or -2 at the far end of its range."""
    reach = np.array([max(c.high - c.rest, c.rest - c.low) for c in spec.control_details], np.float32)
    return 2 * (actions - spec.action()) / reach


class Conditioning(nnx.Module):
    """One embedding of every player's last `moments` actions and of `levels` numbers from 0 to 1."""

    def __init__(self, spec: Spec, moments: int, levels: int, width: int, rngs: nnx.Rngs) -> None:
        self.spec = spec
        inputs = moments * spec.players * len(spec.controls) + 2 * levels * len(FREQUENCIES)
        self.first = Dense(inputs, 2 * width, rngs, gain=2.0)
        self.second = Dense(2 * width, width, rngs)

    def __call__(
        self, actions: Float[Array, "*frames moments players controls"], levels: Float[Array, "*frames levels"]
    ) -> Float[Array, "*frames width"]:
        phases = levels[..., None] * FREQUENCIES
        features = [from_rest(self.spec, actions), jnp.sin(phases) / 2, (jnp.cos(phases) - 1) / 2]
        joined = jnp.concatenate([feature.reshape(*levels.shape[:-1], -1) for feature in features], axis=-1)
        return jax.nn.silu(self.second(jax.nn.silu(self.first(joined))))
