"""Turns actions and noise levels into the vector that modulates a network."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from worldmodel.core.spec import Spec
from worldmodel.layers.dense import Dense

FREQUENCIES = np.pi * np.array([0.5, 1.0, 2.0, 4.0], np.float32)
# A choice among more options than this is most likely a quantity.
MAX_OPTIONS = 256
# A mouse mostly moves by a small part of its longest flick. Up to about this part, its feature grows in proportion.
GENTLE_MOVEMENT = 1 / 16


def from_rest(spec: Spec, actions: Float[Any, "*moments controls"]) -> Float[Any, "*moments features"]:
    """Each control as 0 at rest, and as 2 or -2 at the far end of its range. It works on the host too.

    A choice's numbers are only names, so each option but rest becomes a button.
    """
    xp, controls = actions.__array_namespace__(), spec.control_details
    shares = (actions - spec.action()) / np.array([max(c.high - c.rest, c.rest - c.low) for c in controls], np.float32)
    if spec.is_movement.any():
        bent = xp.arcsinh(shares / GENTLE_MOVEMENT) / math.asinh(1 / GENTLE_MOVEMENT)
        shares = xp.where(spec.is_movement, bent, shares)
    choices = [index for index, c in enumerate(controls) if c.kind == "choice" and c.high - c.low < MAX_OPTIONS]
    features = [xp.delete(shares, np.array(choices), axis=-1) if choices else shares]
    for index in choices:
        options = np.setdiff1d(np.arange(controls[index].low, controls[index].high + 1), controls[index].rest)
        features.append(xp.round(actions[..., index, None]) == options.astype(np.float32))
    return 2 * xp.concatenate(features, axis=-1)


def feature_count(spec: Spec) -> int:
    return len(from_rest(spec, spec.action()))


def own_first(each: Float[Array, "*moments players features"]) -> Float[Array, "*moments players joined"]:
    """Every player's features for each player, who comes first. So one network can serve them all."""
    return jnp.concatenate([jnp.roll(each, -turn, axis=-2) for turn in range(each.shape[-2])], axis=-1)


class Conditioning(nnx.Module):
    """One embedding of every player's last `moments` actions and of `levels` numbers from 0 to 1."""

    def __init__(self, spec: Spec, moments: int, levels: int, width: int, rngs: nnx.Rngs) -> None:
        self.spec = spec
        inputs = moments * spec.players * feature_count(spec) + 2 * levels * len(FREQUENCIES)
        self.first = Dense(inputs, 2 * width, rngs, gain=2.0)
        self.second = Dense(2 * width, width, rngs)

    def __call__(
        self, actions: Float[Array, "*frames moments players controls"], levels: Float[Array, "*frames levels"]
    ) -> Float[Array, "*frames width"]:
        phases = levels[..., None] * FREQUENCIES
        features = [from_rest(self.spec, actions), jnp.sin(phases) / 2, (jnp.cos(phases) - 1) / 2]
        joined = jnp.concatenate([feature.reshape(*levels.shape[:-1], -1) for feature in features], axis=-1)
        return jax.nn.silu(self.second(jax.nn.silu(self.first(joined))))
