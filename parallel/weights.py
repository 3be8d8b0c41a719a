"""Weights that are split among chips, and put together only for as long as they are read."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec

from parallel.axis import Axis


@dataclasses.dataclass(frozen=True)
class Shard:
    """Stands in for a matrix in a module. Each `weight[...]` is one all-gather."""

    rows: jax.Array
    axis: Axis
    total: int

    def __getitem__(self, index: Any) -> jax.Array:
        return self.axis.gather(self.rows, along=0, total=self.total)[index]


def when_needed(weight: Any, operand: jax.Array) -> tuple[Any, jax.Array]:
    """Both as they were, but a shard can't be gathered before `operand` exists.

    XLA would otherwise gather each matrix once for all the passes, and hold the whole model in between.
    """

    def tied(leaf: Any) -> Any:
        nonlocal operand
        if not isinstance(leaf, Shard):
            return leaf
        rows, operand = jax.lax.optimization_barrier((leaf.rows, operand))
        return dataclasses.replace(leaf, rows=rows)

    return jax.tree.map(tied, weight), operand


@dataclasses.dataclass(frozen=True)
class Sharded:
    """A list of weights of these `shapes`, with each matrix's rows split over `axis`. One chip splits nothing."""

    shapes: Sequence[tuple[int, ...]]
    axis: Axis

    def specs(self) -> list[PartitionSpec]:
        return [PartitionSpec(self.axis.names) if self._is_split(shape) else PartitionSpec() for shape in self.shapes]

    def padded_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """With as many rows for each chip."""
        return (shape[0] + -shape[0] % self.axis.size, shape[1]) if self._is_split(shape) else shape

    def padded(self, weight: Any) -> Any:
        shape = self.padded_shape(weight.shape)
        return weight if shape == weight.shape else np.pad(weight, ((0, shape[0] - len(weight)), (0, 0)))

    def readable(self, shares: Sequence[jax.Array]) -> list[Any]:
        """Inside `shard_map`: what to build the module from."""
        pairs = zip(shares, self.shapes, strict=True)
        return [Shard(share, self.axis, shape[0]) if self._is_split(shape) else share for share, shape in pairs]

    def _is_split(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == 2 and self.axis.size > 1
