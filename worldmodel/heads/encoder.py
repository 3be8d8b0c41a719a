"""The trunk of the reward model and the agent: it sums up each view from its last two latents, whatever the codec."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from worldmodel.core.codec import LatentShape
from worldmodel.core.family import Action, Actions, Latent, Latents
from worldmodel.layers.convolution import fold
from worldmodel.layers.dense import Dense

# Things change little from frame to frame, and their speed is in that change.
CHANGE_GAIN = 4.0
# A place for each of a picture's pixels would take millions of weights.
PICTURE_PATCH = 8


class Transition(NamedTuple):
    """The last step of each world."""

    before: Latent
    last: Latent
    action: Action
    """It led from `before` to `last`."""

    @classmethod
    def of(cls, latents: Latents, actions: Actions) -> "Transition":
        """At the end of some clips. A clip of one frame stands still."""
        action = actions[:, -1] if actions.shape[1] else jnp.zeros((len(actions), *actions.shape[2:]))
        return cls(latents[:, max(-2, -latents.shape[1])], latents[:, -1], action)

    def then(self, action: Action, latent: Latent) -> "Transition":
        return Transition(self.last, latent.astype(self.last.dtype), action)


class TransitionEncoder(nnx.Module):
    def __init__(self, latent: LatentShape, width: int, rngs: nnx.Rngs) -> None:
        self.latent, players = latent, latent.shape[0]
        grid, depth = cells_of(latent)
        self.enter = Dense(2 * depth, width, rngs)
        self.places = nnx.Param(0.5 * jax.random.normal(rngs.params(), (players, grid, width)))
        self.mix, self.leave = Dense(width, width, rngs), Dense(width, width, rngs)

    def __call__(self, recent: Transition) -> Float[Array, "worlds players width"]:
        before, last = (as_numbers(self.latent, each) for each in recent[:2])
        places = self.places[...]
        parts = last, (last - before) * (1 if self.latent.levels else CHANGE_GAIN)
        cells = jnp.concatenate([part.reshape(len(last), *places.shape[:2], -1) for part in parts], axis=-1)
        features = self.mix(jax.nn.silu(self.enter(cells) + places))
        # A mean would drown a small thing in all the cells that lack it.
        return jax.nn.silu(self.leave(jax.nn.silu(features.max(axis=2))))


def cells_of(latent: LatentShape) -> tuple[int, int]:
    """The places in a view, and the numbers that `as_numbers` gives for each."""
    view = jax.ShapeDtypeStruct(latent.shape[1:], latent.dtype)
    *grid, depth = jax.eval_shape(lambda view: as_numbers(latent, view), view).shape
    return math.prod(grid), depth


def as_numbers(latent: LatentShape, latents: Array) -> Array:
    """Any codec's latents, for a dense layer to read place by place. Channels that `latent` lacks are left out."""
    latents = latents[..., : latent.shape[-1]]
    if latent.is_picture:
        bits = latents.astype(jnp.int32) >> jnp.arange((latent.levels - 1).bit_length()) & 1
        return fold(bits.astype(jnp.float32), PICTURE_PATCH)
    return jax.nn.one_hot(latents, latent.levels).reshape(*latents.shape[:-1], -1) if latent.levels else latents
