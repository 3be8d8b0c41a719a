"""An image split into strips of rows, one a chip."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from parallel.axis import Axis


@dataclasses.dataclass(frozen=True)
class Strips:
    """An image of `rows` rows, shared among the chips of `axis`. Rows past the image's end are padding."""

    axis: Axis
    rows: int

    def resized(self, rows: int) -> "Strips":
        return Strips(self.axis, rows)

    def with_halo(
        self, strip: Float[Array, "views rows columns channels"]
    ) -> Float[Array, "views rows+2 columns channels"]:
        """The strip with one row of each neighbour's, for a 3×3 convolution. Beyond the image there are zeros."""
        height = strip.shape[1]
        if height * self.axis.size > self.rows:
            # Biases have made the padding non-zero, and the image's last row must not see that.
            is_real = self.axis.index() * height + jnp.arange(height) < self.rows
            strip = jnp.where(is_real[:, None, None], strip, 0)
        above = self._from_neighbour(strip[:, -1:], step=1)
        below = self._from_neighbour(strip[:, :1], step=-1)
        return jnp.concatenate([above, strip, below], axis=1)

    def _from_neighbour(self, row: Array, step: int) -> Array:
        """Every chip sends `row` one `step` along. A chip that nobody sends to gets zeros."""
        chips = range(self.axis.size)
        pairs = [(chip, chip + step) for chip in chips if chip + step in chips]
        return jax.lax.ppermute(row, self.axis.names, pairs) if pairs else jnp.zeros_like(row)
