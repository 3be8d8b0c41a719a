"""The chips that share a sequence's tokens, and the two ways for attention to see across them."""

import dataclasses
import math
from typing import Literal

import jax
import jax.numpy as jnp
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

    def to_heads(
        self, tokens: Float[Array, "frames share heads*size"], heads: int
    ) -> Float[Array, "frames chips*share own_heads*size"]:
        """One all-to-all. The heads stay side by side in the last axis, which a TPU stores without padding."""
        frames, share, width = tokens.shape
        own_width = self.own_heads(heads) * (width // heads)
        padded = jnp.pad(tokens, ((0, 0), (0, 0), (0, own_width * self.size - width)))
        received = self._traded(padded.reshape(frames, share, self.size, own_width).transpose(2, 0, 1, 3))
        return received.swapaxes(0, 1).reshape(frames, self.size * share, own_width)

    def to_tokens(
        self, own_heads: Float[Array, "frames chips*share own_heads*size"], heads: int
    ) -> Float[Array, "frames share heads*size"]:
        """The inverse of `to_heads`, and one more all-to-all."""
        frames, _, own_width = own_heads.shape
        received = self._traded(own_heads.reshape(frames, self.size, -1, own_width).swapaxes(0, 1))
        return received.transpose(1, 2, 0, 3).reshape(frames, -1, self.size * own_width)[..., : heads * (own_width // self.own_heads(heads))]

    def _traded(self, parts: Float[Array, "chips frames rows width"]) -> Float[Array, "chips frames rows width"]:
        """Part i goes to chip i. Given any other axis to split, a TPU lays the array out anew, twice."""
        flat = parts.reshape(self.size, -1, parts.shape[-1])
        return jax.lax.all_to_all(flat, self.names, 0, 0).reshape(parts.shape)

    def placement(self, along: int | None = None) -> PartitionSpec:
        """Of an array whose first axis is split over `data`, and whose axis `along` is split among these chips."""
        return PartitionSpec("data") if along is None else PartitionSpec("data", *[None] * (along - 1), self.names)
