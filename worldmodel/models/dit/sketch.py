"""A latent from a frame's conditions alone. Where those say where the player is, it is a map of the level."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from worldmodel.core.parameters import Table
from worldmodel.core.spec import Spec
from worldmodel.kernels.blocks import EPSILON
from worldmodel.layers.conditioning import feature_count, from_rest, own_first
from worldmodel.layers.dense import Dense
from worldmodel.models.dit.grid import Whole

# How the conditions enter a column varies smoothly across the view, as a sum of this many cosines.
COSINES = 4


def cosines(columns: int) -> Float[np.ndarray, "columns cosines"]:
    orders, across = np.arange(COSINES), (np.arange(columns)[:, None] + 0.5) / columns
    return (np.cos(np.pi * orders * across) / np.sqrt(1 + orders)).astype(np.float32)


class Sketch(nnx.Module):
    """One MLP draws every column of every view.

    A turn or a scroll shows the same things in other columns, so each example teaches all of them. An MLP that draws
    the whole view must learn each column apart, and with twice the weights it still loses small things.
    """

    def __init__(self, spec: Spec, latent_shape: tuple[int, ...], width: int, layers: int, rngs: nnx.Rngs) -> None:
        self.spec, (players, rows, columns, channels) = spec, latent_shape
        self.enter = Dense(players * feature_count(spec), COSINES * width, rngs, gain=1.5, bias=False)
        self.place = Table(
            0.3 * jax.random.normal(rngs.params(), (players, columns, width)), axes=("players", "columns", "embed")
        )
        self.gated = nnx.List(Dense(width, 2 * width, rngs, bias=False) for _ in range(layers))
        self.mixed = nnx.List(Dense(width, width, rngs, gain=0.5, bias=False) for _ in range(layers))
        self.leave = Dense(width, rows * channels, rngs, gain=0.1, bias=False)
        self.backdrop = Table(jnp.zeros(latent_shape), axes=("players", "rows", "columns", "channels"))

    def __call__(self, actions: Float[Array, "worlds frames players controls"]) -> Whole:
        (players, rows, columns, _), lead = self.backdrop.shape, actions.shape[:2]
        everyone = own_first(from_rest(self.spec, actions))
        stream = (
            jnp.matmul(cosines(columns), self.enter(everyone).reshape(*lead, players, COSINES, -1)) + self.place[...]
        )
        for gated, mixed in zip(self.gated, self.mixed, strict=True):
            normed = stream * jax.lax.rsqrt(jnp.mean(stream**2, axis=-1, keepdims=True) + EPSILON)
            gate, value = jnp.split(gated(normed), 2, axis=-1)
            stream += mixed(jax.nn.silu(gate) * value)
        return self.leave(stream).reshape(*lead, players, columns, rows, -1).swapaxes(3, 4) + self.backdrop[...]
