"""Which frames skip the world model, and how the step goes round it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from parallel.axis import Axis
from parallel.sequence import Seq
from worldmodel.core.codec import LatentShape
from worldmodel.core.family import Action, Latent, choose
from worldmodel.core.sampler import Sampler, Steering

# The most frames in a row that the world model leaves to the predictor.
MAX_RUN = 3
# Frames that may not be skipped save their share for later ones, up to this many.
MAX_CREDIT = 2.0
# The scopes of the two branches, by which `plan` tells them apart.
DRAW, PREDICT = "draw", "predict"

Predict = Callable[[Latent, Latent, Action, Seq], Latent]


class History(NamedTuple):
    """Of each world."""

    before: Latent
    last: Latent
    action: Action
    """It led from `before` to `last`."""
    known: Int[Array, " worlds"]
    """How many of those two latents have been made yet."""
    run: Int[Array, " worlds"]
    """Frames skipped since the world model last ran."""
    credit: Float[Array, " worlds"]
    """Each frame adds `share`, and a skip costs 1."""
    share: Float[Array, " worlds"]

    @classmethod
    def empty(cls, latent: LatentShape, action: tuple[int, ...], share: float) -> "History":
        """`action` is the shape of one, with the worlds first."""
        latents, each = (action[0], *latent.shape), action[:1]
        counts = jnp.zeros(each, jnp.int32), jnp.zeros(each, jnp.int32)
        zeros = jnp.zeros(latents, latent.dtype), jnp.zeros(latents, latent.dtype), jnp.zeros(action)
        return cls(*zeros, *counts, jnp.zeros(each), jnp.full(each, share, jnp.float32))

    def skips(self, action: Action) -> Bool[Array, " worlds"]:
        is_held = (action == self.action).all(axis=(1, 2))
        return is_held & (self.known == 2) & (self.run < MAX_RUN) & (self.share > 0) & (self.credit + self.share >= 1)

    def after(self, skips: Bool[Array, " worlds"], action: Action, latent: Latent) -> "History":
        credit = jnp.minimum(self.credit + self.share - skips, MAX_CREDIT)
        return History(
            self.last, latent, action, jnp.minimum(self.known + 1, 2), skips * (self.run + 1), credit, self.share
        )


def most_skipped(share: float) -> float:
    """The share of frames that is skipped while an action is held."""
    return min(share, MAX_RUN / (MAX_RUN + 1))


def advance_or_skip(
    world: Sampler, predict: Predict, state: Any, history: History, steering: Steering, keys: PRNGKeyArray, data: Axis
) -> tuple[Any, History, Latent]:
    """Each world chooses for itself. A network is left out only when no world needs it.

    Each network appears once in the program, so not even the rounding of one world depends on another's choice.
    """
    action, skips = steering.action, history.skips(steering.action)
    if steering.variables is not None:
        # The predictor is not told of a shot or a death.
        skips &= ~world.channels.tracker.has_event(steering.variables)
    # Every chip takes the same branch, since a collective that some of its groups leave out may never end.
    drawing, predicting = data.sum(jnp.stack([~skips, skips]).sum(axis=1))
    with jax.named_scope(PREDICT):
        predicted = jax.lax.cond(
            predicting > 0, lambda: predict(history.before, history.last, action, world.seq), lambda: history.last
        )
    with jax.named_scope(DRAW):
        advanced, drawn = jax.lax.cond(
            drawing > 0, lambda state: world.advance(state, steering, keys), lambda state: (state, history.last), state
        )
    latent = choose(skips, predicted, drawn)
    return world.skip(state, advanced, skips, steering, latent), history.after(skips, action, latent), latent
