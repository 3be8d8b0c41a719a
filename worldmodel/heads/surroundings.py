"""What a player is about to meet: the ground under them, and the others near them."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from worldmodel.core.poses import RIVAL_FEATURES, poses_of, relative, rival_features
from worldmodel.core.tracking import AGE, CHANGE, VALUE, Tracked, Tracker
from worldmodel.layers.plan import Plan

# The plan's channels are read as numbers, and in pairs as directions, such as a wall's.
SIDES, CHANNELS = (12, 24, 72), 8
RIVAL_LEVEL = 3.0


class Surroundings(nnx.Module):
    def __init__(self, tracker: Tracker, players: int, rngs: nnx.Rngs) -> None:
        self.tracker, self.plan, self.has_rivals = tracker, Plan(SIDES, CHANNELS, rngs), players > 1
        self.feature_count = 2 * CHANNELS + RIVAL_FEATURES * self.has_rivals

    def __call__(self, tracked: Tracked) -> Float[Array, "worlds players features"]:
        """Where everyone will be in a frame, if they go on as they are."""
        poses = poses_of(self.tracker, tracked[..., VALUE, :] + tracked[..., CHANGE, :] * (tracked[..., AGE, :] == 0))
        ground = self.plan(poses[..., :2])
        turned = relative(ground.reshape(*ground.shape[:-1], -1, 2), poses[..., None, 2:]).reshape(ground.shape)
        return jnp.concatenate([ground, turned, *[RIVAL_LEVEL * rival_features(poses)] * self.has_rivals], axis=-1)
