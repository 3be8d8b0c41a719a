"""Clips in which a count or a flag is wrong. No recording has one, so a missed change would be missed for good."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from worldmodel.core.tracking import AGE, Tracker
from worldmodel.core.variables import OLDEST

ANOTHERS_SHARE = 0.8

Clips = Float[Array, "clips time players rows variables"]


def with_mistakes(
    tracker: Tracker, clips: Clips, share: float, keys: PRNGKeyArray
) -> tuple[Clips, Bool[Array, "clips variables"]]:
    """And the variables that each clip may still teach.

    In `share` of the clips one variable stays as it first was there or in another clip, for one player or for all.
    Where the other variables don't give that away, staying remains likeliest.
    """
    counted = np.flatnonzero(tracker.are("count", "flag"))
    if not (share and len(counted)):
        return clips, jnp.ones((len(clips), len(tracker)), bool)
    _, frames, players, _, count = clips.shape
    chance, which, whose, how = jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, 2), (4,)), out_axes=1)(
        keys
    )
    has_mistake = (chance < share)[:, None]
    is_wrong = has_mistake & (jnp.asarray(counted)[(which * len(counted)).astype(int), None] == np.arange(count))
    player = (whose * (players + 1)).astype(int)[:, None, None]
    is_hit = is_wrong[:, None] & ((player == np.arange(players)[:, None]) | (player == players) | tracker.shared)

    is_anothers = (how < ANOTHERS_SHARE)[:, None, None, None, None]
    first = jnp.where(is_anothers, jnp.roll(clips[:, :1], 1, axis=0), clips[:, :1])
    ages = jnp.minimum(first[..., AGE, :] + np.arange(frames)[:, None, None], OLDEST)
    stuck = jnp.broadcast_to(first, clips.shape).at[..., AGE, :].set(ages)
    return jnp.where(is_hit[:, None, :, None], stuck, clips), is_wrong | ~has_mistake
