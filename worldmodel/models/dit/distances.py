"""How far one latent is from another, token by token."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from worldmodel.models.dit.grid import Patches

# Errors above this size count linearly, so that a surprise doesn't drown the small errors that build up in play.
SMALL_ERROR = 0.1


def root_mean_square(patches: Patches) -> Float[Array, "worlds frames share"]:
    return jnp.sqrt(jnp.mean(jnp.square(patches), axis=(-2, -1)))


def distance(guess: Patches, target: Patches) -> Float[Array, "worlds frames share cells"]:
    return jnp.sqrt(jnp.mean(jnp.square(guess - target), axis=-1) + SMALL_ERROR**2) - SMALL_ERROR


def missing_edges(guess: Patches, target: Patches) -> Float[Array, "worlds frames share"]:
    """How much of the real edges within each token the guess lacks.

    Where an edge's place is in doubt the least error comes from softening it, and in play that adds up. Only what
    lines up with the real edges counts here. A loss on roughness alone is met with dots and speckle.
    """
    side = math.isqrt(target.shape[-2])
    if side == 1:
        return jnp.zeros(target.shape[:-2])

    def steps(patches: Patches) -> Array:
        square = patches.reshape(*patches.shape[:-2], side, side, -1)
        return jnp.concatenate([jnp.diff(square, axis=axis).reshape(*patches.shape[:-2], -1) for axis in (-3, -2)], -1)

    real = steps(target)
    strength = jnp.sqrt(jnp.mean(real * real, axis=-1) + SMALL_ERROR**2)
    return jax.nn.relu(jnp.mean(real * (real - steps(guess)), axis=-1)) / strength
