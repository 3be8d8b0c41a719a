"""Counts of the small patterns in a picture. They stay the same as sprites move, and change as those come and go."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

# A pattern is a pixel's colour with those so far to its right and below it. They are hashed into a prime of bins.
REACH, BINS = 2, 509
# Of rows, and of columns. They tell roughly where something happened.
BANDS = 32
COUNTS = BINS + 2 * BANDS
# In pixels: a change counts in proportion up to about here.
FEW = 4


def census(pictures: Integer[Array, "*views height width 1"]) -> Float[Array, "*views counts"]:
    def of_one(colours: Array) -> Array:
        right, below = (jnp.roll(colours, -REACH, axis) for axis in (1, 0))
        patterns = (colours * 7919 + right * 104_729 + below * 1_299_709) % 65_521 % BINS
        # The commonest colour is 0.
        sums = [(colours > 0).sum(axis=axis, dtype=jnp.float32) for axis in (1, 0)]
        bands = [jax.ops.segment_sum(each, np.arange(len(each)) * BANDS // len(each), BANDS) for each in sums]
        return jnp.concatenate([jnp.bincount(patterns.ravel(), length=BINS).astype(jnp.float32), *bands])

    views = pictures.reshape(-1, *pictures.shape[-3:-1]).astype(jnp.int32)
    return jax.vmap(of_one)(views).reshape(*pictures.shape[:-3], COUNTS)


def compared(
    before: Float[Array, "*views counts"], last: Float[Array, "*views counts"]
) -> Float[Array, "*views 2*counts"]:
    return jnp.concatenate([jnp.arcsinh((last - before) / FEW), jnp.arcsinh(last / FEW) / 8], axis=-1)
