"""The DiT's sketch, which is itself a latent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int

from parallel.axis import Axis
from worldmodel.core.family import Actions, choose
from worldmodel.core.part import Metrics
from worldmodel.core.spec import Spec
from worldmodel.models.dit.config import DiTSettings
from worldmodel.models.dit.distances import distance, missing_edges
from worldmodel.models.dit.grid import Grid, Whole
from worldmodel.models.sketch import Sketch

# Added to the weight of a column that shows a rival, who is small and what a player watches.
RIVAL_WEIGHT = 2.0


class Sketches(NamedTuple):
    """A clip's first frame has no conditions, so the second's sketch stands in for its own."""

    before: Whole
    now: Whole


class LatentSketch(Sketch):
    def __init__(self, config: DiTSettings, spec: Spec, grid: Grid, rngs: nnx.Rngs) -> None:
        super().__init__(config, spec, grid.shape, rngs)
        self.edge_weight, self.grid = config.edge_weight, grid

    def of_clip(self, actions: Actions) -> Sketches:
        # It is trained beforehand.
        now = jax.lax.stop_gradient(self(actions))
        return Sketches(jnp.concatenate([now[:, :1], now[:, :-1]], axis=1), now)

    def of_step(self, last_two: Actions, frame: Int[Array, " worlds"]) -> Sketches:
        before, now = jnp.split(self(last_two), 2, axis=1)
        return Sketches(choose(frame > 0, before, now), now)

    def loss(self, latents: Whole, actions: Actions, progress: Array | float = 1.0) -> Metrics:
        """Each of the `actions` leads to the latent at its own time."""
        sights = self.sights(actions, progress)
        guess, target = (self.grid.split(each, Axis()) for each in (self.drawn(actions, sights), latents))
        meets = sights.meets_rival[..., None, :, None] if sights else 0
        weights = jnp.broadcast_to(1 + RIVAL_WEIGHT * jax.lax.stop_gradient(meets), (*latents.shape[:-1], 1))
        weights = self.grid.split(weights, Axis())[..., 0]
        drawing = jnp.mean(weights * distance(guess, target))
        edges = jnp.mean(weights.mean(axis=-1) * missing_edges(guess, target))
        return {"loss": drawing + self.edge_weight * edges, "drawing": drawing, "edges": edges}
