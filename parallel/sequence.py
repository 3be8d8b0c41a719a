"""The chips that share a sequence's tokens, and the two ways for attention to see across them."""

import dataclasses
import math
from typing import Literal

import jax
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float

from parallel.axis import Axis

Exchange = Literal["gather", "all-to-all"]


@dataclasses.dataclass(frozen=True)
class Seq(Axis):
    """With `gather`, a chip keeps its own queries and collects everyone's keys and values.

    With `all-to-all` (Ulysses; Jacobs et al., 2023) it trades its tokens of every head for every token of some heads.
    """

    exchange: Exchange | None = None
    tile: int = 1
    """A share is a whole number of these. On a TPU, shares that end within a tile can't be joined without a copy."""

    def share_size(self, total: int) -> int:
        size = super().share_size(total)
        return size if self.size == 1 else math.ceil(size / self.tile) * self.tile

    def splits_heads(self, heads: int) -> bool:
        """Unless told, it does when each chip can have a head, since that sends less and splits the cache too."""
        return self.size > 1 and (heads >= self.size if self.exchange is None else self.exchange == "all-to-all")

    def own_heads(self, heads: int) -> int:
        """How many heads a chip attends for, padding included."""
        return math.ceil(heads / self.size) if self.splits_heads(heads) else heads

    def to_heads(self, parts: Float[Array, "chips frames share width"]) -> Float[Array, "frames chips*share width"]:
        """One all-to-all. Each part has one chip's heads side by side, which a TPU stores without padding."""
        return self._traded(parts).swapaxes(0, 1).reshape(parts.shape[1], -1, parts.shape[3])

    def to_tokens(self, heads: Float[Array, "frames chips*share width"]) -> Float[Array, "chips frames share width"]:
        """The way back, in one more all-to-all."""
        return self._traded(heads.reshape(len(heads), self.size, -1, heads.shape[-1]).swapaxes(0, 1))

    def _traded(self, parts: Float[Array, "chips frames rows width"]) -> Float[Array, "chips frames rows width"]:
        """Part i goes to chip i. Given any other axis to split, a TPU lays the array out anew, twice."""
        flat = parts.reshape(self.size, -1, parts.shape[-1])
        return jax.lax.all_to_all(flat, self.names, 0, 0).reshape(parts.shape)

    def placement(self, along: int | None = None) -> PartitionSpec:
        """Of an array whose first axis is split over `data`, and whose axis `along` is split among these chips."""
        return PartitionSpec("data") if along is None else PartitionSpec("data", *[None] * (along - 1), self.names)
