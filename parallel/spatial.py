"""An image split into strips of rows, one a chip."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from parallel.axis import Axis

Strip = Float[Array, "views rows columns channels"]
Row = Float[Array, "views 1 columns channels"]


@dataclasses.dataclass(frozen=True)
class Strips:
    """An image of `rows` rows, shared among the chips of `axis`. Rows past the image's end are padding."""

    axis: Axis
    rows: int

    def resized(self, rows: int) -> "Strips":
        return Strips(self.axis, rows)

    def halo(self, strip: Strip) -> tuple[Row, Strip, Row]:
        """The row above, the strip and the row below, for a 3×3 convolution. Beyond the image there are zeros."""
        height = strip.shape[1]
        if height * self.axis.size > self.rows:
            # Biases have made the padding non-zero, and the image's last row must not see that.
            is_real = self.axis.index() * height + jnp.arange(height) < self.rows
            strip = jnp.where(is_real[:, None, None], strip, 0)
        return self._from_neighbour(strip[:, -1:], step=1), strip, self._from_neighbour(strip[:, :1], step=-1)

    def with_halo(self, strip: Strip) -> Float[Array, "views rows+2 columns channels"]:
        if self.axis.size == 1:
            # XLA folds a pad into the convolution, where it would copy a concatenation.
            return jnp.pad(strip, ((0, 0), (1, 1), (0, 0), (0, 0)))
        return jnp.concatenate(self.halo(strip), axis=1)

    def _from_neighbour(self, row: Row, step: int) -> Row:
        """Every chip sends `row` one `step` along. A chip that nobody sends to gets zeros."""
        chips = range(self.axis.size)
        pairs = [(chip, chip + step) for chip in chips if chip + step in chips]
        return jax.lax.ppermute(row, self.axis.names, pairs) if pairs else jnp.zeros_like(row)
