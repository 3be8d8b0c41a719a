"""Counts of the small patterns in a picture. They stay the same as sprites move, and change as those come and go."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Integer

from worldmodel.core.tracking import ROWS, Tracked

# A pattern is a pixel's colour with those so far to its right and below it. They are hashed into a prime of bins.
REACH, BINS = 2, 509
# Of rows, and of columns. They tell roughly where something happened.
BANDS = 32
COUNTS = BINS + 2 * BANDS
# In pixels: a change counts in proportion up to about here.
FEW = 4
# The numbers that are kept of a frame.
TRACE = 6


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
    return jnp.concatenate([_change(before, last), jnp.arcsinh(last / FEW) / 8], axis=-1)


def _change(before: Array, last: Array) -> Array:
    return jnp.arcsinh((last - before) / FEW)


class Traces(nnx.Module):
    """A few numbers of what changed in each of the last frames. A life may go long after the ball has.

    A world keeps them under its variables' own rows, the newest first, and so whatever carries those carries them.
    """

    def __init__(self, frames: int, rngs: nnx.Rngs) -> None:
        self.frames, self.size = frames, frames * TRACE
        self.enter = nnx.Param(jax.random.normal(rngs.params(), (COUNTS, TRACE)) / COUNTS**0.5)

    def of(self, before: Array, last: Array) -> Float[Array, "*views trace"]:
        return jnp.tanh(_change(before, last) @ self.enter[...])

    def in_clips(self, counts: Float[Array, "clips time players counts"], times: np.ndarray) -> Array:
        """As a world would hold them at those times, if it had begun with the clip."""
        each = jnp.pad(self.of(counts[:, :-1], counts[:, 1:]), ((0, 0), (self.frames, 0), (0, 0), (0, 0)))
        return jnp.concatenate([each[:, times + self.frames - 1 - ago] for ago in range(self.frames)], axis=-1)

    def after(self, tracked: Tracked, before: Array, last: Array) -> Float[Array, "worlds players traces"]:
        held = self.kept_in(tracked)[..., ROWS:, :].reshape(*tracked.shape[:-2], -1)
        return jnp.concatenate([self.of(before, last), held], axis=-1)[..., : self.size]

    def kept_in(self, tracked: Tracked, traces: Array | None = None) -> Tracked:
        """Variables that come from a recording have none yet."""
        lead, count = tracked.shape[:-2], tracked.shape[-1]
        if traces is None and tracked.shape[-2] > ROWS:
            return tracked
        traces = jnp.zeros((*lead, self.size)) if traces is None else traces
        padded = jnp.pad(traces, [(0, 0)] * len(lead) + [(0, -self.size % count)])
        return jnp.concatenate([tracked[..., :ROWS, :], padded.reshape(*lead, -1, count)], axis=-2)
