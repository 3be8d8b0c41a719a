"""A latent from a frame's conditions alone. Where those say where the player is, it is a map of the level."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from parallel.axis import Axis
from worldmodel.core.family import Actions, choose
from worldmodel.core.parameters import Table
from worldmodel.core.part import Metrics
from worldmodel.core.spec import Spec
from worldmodel.kernels.blocks import EPSILON
from worldmodel.layers.conditioning import feature_count, from_rest, own_first
from worldmodel.layers.dense import Dense
from worldmodel.models.dit.config import DiTSettings
from worldmodel.models.dit.distances import distance, missing_edges
from worldmodel.models.dit.grid import Grid, Whole

# How the conditions enter a column varies smoothly across the view, as a sum of this many cosines.
COSINES = 4


def cosines(columns: int) -> Float[np.ndarray, "columns cosines"]:
    orders, across = np.arange(COSINES), (np.arange(columns)[:, None] + 0.5) / columns
    return (np.cos(np.pi * orders * across) / np.sqrt(1 + orders)).astype(np.float32)


class Sketches(NamedTuple):
    """A clip's first frame has no conditions, so the second's sketch stands in for its own."""

    before: Whole
    now: Whole


class Sketch(nnx.Module):
    """One MLP draws every column of every view.

    A turn or a scroll shows the same things in other columns, so each example teaches all of them. An MLP that draws
    the whole view must learn each column apart, and with twice the weights it still loses small things.
    """

    def __init__(self, config: DiTSettings, spec: Spec, grid: Grid, rngs: nnx.Rngs) -> None:
        self.edge_weight, self.spec, self.grid = config.edge_weight, spec, grid
        (players, rows, columns, channels), width, layers = grid.shape, config.sketch_width, config.sketch_layers
        self.enter = Dense(players * feature_count(spec), COSINES * width, rngs, gain=1.5, bias=False)
        self.place = Table(
            0.3 * jax.random.normal(rngs.params(), (players, columns, width)), axes=("players", "columns", "embed")
        )
        self.gated = nnx.List(Dense(width, 2 * width, rngs, bias=False) for _ in range(layers))
        self.mixed = nnx.List(Dense(width, width, rngs, gain=0.5, bias=False) for _ in range(layers))
        self.leave = Dense(width, rows * channels, rngs, gain=0.1, bias=False)
        self.backdrop = Table(jnp.zeros(grid.shape), axes=("players", "rows", "columns", "channels"))

    def __call__(self, actions: Actions) -> Whole:
        (players, rows, columns, _), lead = self.grid.shape, actions.shape[:2]
        everyone = own_first(from_rest(self.spec, actions))
        stream = (
            jnp.matmul(cosines(columns), self.enter(everyone).reshape(*lead, players, COSINES, -1)) + self.place[...]
        )
        for gated, mixed in zip(self.gated, self.mixed, strict=True):
            normed = stream * jax.lax.rsqrt(jnp.mean(stream**2, axis=-1, keepdims=True) + EPSILON)
            gate, value = jnp.split(gated(normed), 2, axis=-1)
            stream += mixed(jax.nn.silu(gate) * value)
        return self.leave(stream).reshape(*lead, players, columns, rows, -1).swapaxes(3, 4) + self.backdrop[...]

    def of_clip(self, actions: Actions) -> Sketches:
        # It is trained beforehand.
        now = jax.lax.stop_gradient(self(actions))
        return Sketches(jnp.concatenate([now[:, :1], now[:, :-1]], axis=1), now)

    def of_step(self, last_two: Actions, frame: Int[Array, " worlds"]) -> Sketches:
        before, now = jnp.split(self(last_two), 2, axis=1)
        return Sketches(choose(frame > 0, before, now), now)

    def loss(self, latents: Whole, actions: Actions) -> Metrics:
        """Each of the `actions` leads to the latent at its own time."""
        guess, target = (self.grid.split(each, Axis()) for each in (self(actions), latents))
        drawing, edges = distance(guess, target).mean(), missing_edges(guess, target).mean()
        return {"loss": drawing + self.edge_weight * edges, "drawing": drawing, "edges": edges}
