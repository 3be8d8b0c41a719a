"""Weights that are split among chips, and put together only for as long as they are read."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from parallel.axis import Axis


@dataclasses.dataclass(frozen=True)
class Shard:
    """Stands in for a matrix in a module. Each `weight[...]` is one all-gather."""

    rows: jax.Array
    axis: Axis
    total: int

    def __getitem__(self, index: Any) -> jax.Array:
        # Without the barrier XLA would gather once for all the passes, and hold every matrix whole in between.
        return self.axis.gather(jax.lax.optimization_barrier(self.rows), along=0, total=self.total)[index]


@dataclasses.dataclass(frozen=True)
class Sharded:
    """A list of weights of these `shapes`, with each matrix's rows split over `axis`. One chip splits nothing."""

    shapes: Sequence[tuple[int, ...]]
    axis: Axis

    def specs(self) -> list[PartitionSpec]:
        return [PartitionSpec(self.axis.names) if self._is_split(shape) else PartitionSpec() for shape in self.shapes]

    def padded(self, weight: jax.Array) -> jax.Array:
        """With as many rows for each chip."""
        return jnp.pad(weight, ((0, -len(weight) % self.axis.size), (0, 0))) if self._is_split(weight.shape) else weight

    def readable(self, shares: Sequence[jax.Array]) -> list[Any]:
        """Inside `shard_map`: what to build the module from."""
        pairs = zip(shares, self.shapes, strict=True)
        return [Shard(share, self.axis, shape[0]) if self._is_split(shape) else share for share, shape in pairs]

    def _is_split(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == 2 and self.axis.size > 1
