"""A latent as a grid of tokens, shared among the devices of `seq`."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from parallel.axis import Axis
from worldmodel.layers.convolution import fold, unfold
from worldmodel.layers.resample import resample
from worldmodel.models.dit.optical_flow import measured_flow

# This chip's tokens, each as the latent cells of its patch.
Patches = Float[Array, "worlds frames share cells channels"]
Whole = Float[Array, "worlds frames players rows columns channels"]
# For each cell of a token, how far down, and then how far across, its content was in the previous latent.
Flow = Float[Array, "worlds frames share offsets"]


@dataclasses.dataclass(frozen=True)
class Grid:
    """How a latent of `shape` is cut into tokens: player by player, then row by row."""

    shape: tuple[int, ...]
    patch: int

    @property
    def token_shape(self) -> tuple[int, int, int]:
        players, rows, columns, _ = self.shape
        return players, math.ceil(rows / self.patch), math.ceil(columns / self.patch)

    @property
    def tokens(self) -> int:
        return math.prod(self.token_shape)

    def split(self, latents: Whole, seq: Axis) -> Patches:
        patches = fold(latents, self.patch).reshape(*latents.shape[:2], self.tokens, -1, latents.shape[-1])
        return seq.share(patches, along=2)

    def join(self, patches: Patches, seq: Axis) -> Whole:
        whole = seq.gather(patches, along=2, total=self.tokens).reshape(*patches.shape[:2], *self.token_shape, -1)
        return unfold(whole, self.patch)[..., : self.shape[1], : self.shape[2], :]

    def places(self, seq: Axis) -> Int[Array, "3 share"]:
        """The player, row and column of each of this chip's tokens, padding included."""
        return seq.share(jnp.asarray(np.indices(self.token_shape).reshape(3, -1)), along=1)

    def flow_between(self, before: Whole, after: Whole, seq: Axis) -> Flow:
        flow = measured_flow(*(each.reshape(-1, *self.shape[1:]) for each in (before, after)))
        patches = self.split(flow.reshape(*before.shape[:-1], 2), seq)
        return jnp.concatenate(jnp.unstack(patches, axis=-1), axis=-1)

    def moved(self, latents: Whole, flow: Flow, seq: Axis) -> Patches:
        """This chip's tokens, read from where `flow` points. What lay outside the picture is unknown, and is zero."""
        worlds, frames, players, rows, columns, channels = latents.shape
        player, row, column = self.places(seq)[:, :, None]
        within = np.indices((self.patch, self.patch)).reshape(2, -1)
        down, across = jnp.split(flow, 2, axis=-1)
        row, column = row * self.patch + within[0] + down, column * self.patch + within[1] + across
        view = jnp.broadcast_to(players * jnp.arange(worlds * frames).reshape(worlds, frames, 1, 1) + player, row.shape)
        outside = jnp.maximum(jnp.maximum(-row, row - rows + 1), jnp.maximum(-column, column - columns + 1))
        known = jax.lax.stop_gradient(jnp.clip(1.5 - outside, 0, 1))
        return known[..., None] * resample(latents.reshape(-1, rows, columns, channels), view, row, column)
