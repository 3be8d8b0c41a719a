"""A learned plan of a level, seen from above."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from worldmodel.core.parameters import Table

# Players go from -1 to 1, and see things beyond that.
REACH = 1.5
# Adam moves a value by about its rate, and most cells are seldom read.
GAIN = 4.0


class Plan(nnx.Module):
    """Grids of several fineness, added up. The coarse ones learn soon, and tell whatever reads them where to look."""

    def __init__(self, sides: Sequence[int], channels: int, rngs: nnx.Rngs) -> None:
        self.grids = nnx.List(
            Table(
                jax.random.normal(rngs.params(), (side, side, channels)) / side,
                axes=("rows", "columns", "channels"),
            )
            for side in sides
        )

    def __call__(self, places: Float[Array, "*points 2"]) -> Float[Array, "*points channels"]:
        shape = self.grids[-1].shape
        grid = GAIN * jnp.asarray(sum(jax.image.resize(each[...], shape, "linear") for each in self.grids))
        # With its three neighbours beside it, a cell is one row to read.
        corners = jnp.concatenate([grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]], axis=-1)
        at = jnp.clip((places / REACH + 1) / 2, 0, 1 - 1e-6) * len(corners)
        cell = jnp.floor(at).astype(jnp.int32)
        read = jax.lax.collapse(corners, 0, 2).take(cell[..., 0] * len(corners) + cell[..., 1], axis=0, mode="clip")
        (down, across), (first, second, third, fourth) = jnp.split(at - cell, 2, axis=-1), jnp.split(read, 4, axis=-1)
        upper, lower = first + across * (second - first), third + across * (fourth - third)
        return upper + down * (lower - upper)
