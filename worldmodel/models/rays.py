"""What each column of a view looks at, for a camera that goes and turns with its player.

A column is a ray across the level's plan. Where the camera sits, and how wide and far it sees, are learned.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from worldmodel.core.parameters import Table
from worldmodel.core.poses import Poses, absolute, relative, rivals_of
from worldmodel.layers.dense import Dense
from worldmodel.layers.plan import REACH, Plan

SIDES, BODY_SIDES, CHANNELS = (12, 48, 192), (6, 24), 8
TAPS, CELL_WIDTH = 3, 32
# The camera is found at the whole learning rate, or the network would learn to do without it. It then shakes by more
# than the details to come, so after this share of training only a part with this share of the rate goes on.
SEARCHING, FINE_RATE = 0.15, 0.1
# In the units of a place: the ends of a ray before training, and about half of the longest body.
NEAR, FAR, BODY = 0.1, 1.5, 0.06
# How many times each wave goes round: in a turn of the sky, and in a rival's turn.
AROUND, TURNED = 2 ** np.arange(7, dtype=np.float32), np.array([1, 2], np.float32)


def _waves(angles: Array, rates: np.ndarray) -> Array:
    phases = angles[..., None] * rates
    return jnp.concatenate([jnp.sin(phases), jnp.cos(phases)], axis=-1) / np.tile(rates**0.5, 2)


def _angle(facing: Array) -> Array:
    return jnp.arctan2(facing[..., 1], facing[..., 0])


class Sights(NamedTuple):
    columns: Float[Array, "... players columns width"]
    along: Float[Array, "... players columns depths features"]
    """What lies at each distance."""
    meets_rival: Float[Array, "... players columns"]


class Rays(nnx.Module):
    def __init__(self, players: int, columns: int, depths: int, width: int, rngs: nnx.Rngs) -> None:
        self.columns, self.depths, self.plan = columns, depths, Plan(SIDES, CHANNELS, rngs)
        self.has_rivals = players > 1
        if self.has_rivals:
            # A rival is a small plan in its own colours, which moves over the level's.
            self.body = Plan(BODY_SIDES, CHANNELS, rngs)
            self.livery = Table(jax.random.normal(rngs.params(), (players, CHANNELS)), axes=("players", "channels"))
        # Both parts. Even which side of the picture is the player's left is not known.
        self.camera = nnx.Param(jnp.zeros((2, 7)))
        self.features = CHANNELS * (1 + self.has_rivals)
        inputs = depths * self.features + 2 * (len(AROUND) + len(TURNED) * self.has_rivals)
        self.enter = Dense(inputs, width, rngs, bias=False)

    def __call__(self, poses: Poses, progress: Array | float = 1.0) -> Sights:
        # Before a world's first step its conditions are zeros, which face no way.
        poses = jnp.where(poses.any(axis=-1, keepdims=True), poses, np.array([0, 0, 1, 0], np.float32))
        place, facing = poses[..., None, :2], poses[..., None, 2:]
        across = np.linspace(-1, 1, 2 * self.columns + 1, dtype=np.float32)[1::2]
        coarse, fine = self.camera[...]
        camera = jnp.where(progress < SEARCHING, coarse, jax.lax.stop_gradient(coarse)) + FINE_RATE * fine
        eye, log_ends, (aim, spread, sky_spread) = jnp.split(camera, [2, 4])
        facing = absolute(jnp.stack([jnp.cos(aim), jnp.sin(aim)]), facing)
        rays = absolute(jnp.stack([jnp.ones_like(across), across * spread], axis=-1), facing)
        near, far = np.array([NEAR, FAR], np.float32) * jnp.exp(log_ends)
        depths = near * (far / near) ** np.linspace(0, 1, self.depths, dtype=np.float32)[:, None]
        points = (place + absolute(eye, facing))[..., None, :] + depths * rays[..., None, :]
        # A game may slide its sky past at a speed of its own.
        features = [_waves(_angle(facing) + across * (spread + sky_spread), AROUND)]
        along, meets = self.plan(points), jnp.zeros((*rays.shape[:-1], 1, 1))
        if self.has_rivals:
            rivals = rivals_of(poses)[..., None, None, :, :]
            within = relative(points[..., None, :] - rivals[..., :2], rivals[..., 2:]) / BODY
            is_inside = jnp.clip(3 * (REACH - jnp.abs(within).max(axis=-1, keepdims=True)), 0, 1)
            bodies = is_inside * self.body(within) * rivals_of(self.livery[...])[:, None, None]
            along, meets = jnp.concatenate([along, bodies.sum(axis=-2)], axis=-1), is_inside.max(axis=-3)
            turned = _waves(_angle(relative(rivals[..., 0, :, 2:], rays[..., None, :])), TURNED)
            features.append(jnp.sum(meets * turned, axis=-2))
        columns = self.enter(jnp.concatenate([along.reshape(*rays.shape[:-1], -1), *features], axis=-1))
        return Sights(columns, along, meets.max(axis=(-2, -1)))


class Cells(nnx.Module):
    """Each row reads its own distances, and one small MLP draws them all. So the ground is learnt once, not by row."""

    def __init__(self, rays: Rays, rows: int, width: int, channels: int, rngs: nnx.Rngs) -> None:
        self.rows = rows
        self.taps = nnx.Param(jax.random.normal(rngs.params(), (rows * TAPS, rays.depths)) / rays.depths**0.5)
        self.told = Dense(width, rows * CHANNELS, rngs, bias=False)
        self.enter = Dense(CHANNELS + TAPS * rays.features, 2 * CELL_WIDTH, rngs)
        self.leave = Dense(CELL_WIDTH, channels, rngs, gain=0.3, bias=False)

    def __call__(self, columns: Float[Array, "*columns width"], sights: Sights) -> Float[Array, "*columns drawn"]:
        by_row = (*columns.shape[:-1], self.rows, -1)
        read = jnp.einsum("td,...df->...tf", self.taps[...], sights.along).reshape(by_row)
        gate, value = jnp.split(self.enter(jnp.concatenate([read, self.told(columns).reshape(by_row)], -1)), 2, -1)
        return self.leave(jax.nn.relu(gate) * value).reshape(*columns.shape[:-1], -1)
