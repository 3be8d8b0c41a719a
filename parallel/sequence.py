"""The chips that share a sequence's tokens, and the two ways for attention to see across them."""

import dataclasses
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

    def splits_heads(self, heads: int) -> bool:
        """Unless told, it does when each chip can have a head, since that sends less and splits the cache too."""
        return self.size > 1 and (heads >= self.size if self.exchange is None else self.exchange == "all-to-all")

    def to_heads(
        self, tokens: Float[Array, "*batch share heads*size"], heads: int, total: int
    ) -> Float[Array, "*batch total own_heads*size"]:
        """One all-to-all. The heads stay side by side in the last axis, which a TPU stores without padding."""
        spare = (self.share_size(heads) * self.size - heads) * (tokens.shape[-1] // heads)
        padded = jnp.pad(tokens, [*[(0, 0)] * (tokens.ndim - 1), (0, spare)])
        return jax.lax.all_to_all(padded, self.names, tokens.ndim - 1, tokens.ndim - 2, tiled=True)[..., :total, :]

    def to_tokens(
        self, own_heads: Float[Array, "*batch total own_heads*size"], heads: int
    ) -> Float[Array, "*batch share heads*size"]:
        """The inverse of `to_heads`, and one more all-to-all."""
        *batch, total, width = own_heads.shape
        padded = jnp.pad(own_heads, [*[(0, 0)] * len(batch), (0, -total % self.size), (0, 0)])
        tokens = jax.lax.all_to_all(padded, self.names, len(batch), len(batch) + 1, tiled=True)
        return tokens[..., : heads * (width // self.share_size(heads))]

    def placement(self, along: int | None = None) -> PartitionSpec:
        """Of an array whose first axis is split over `data`, and whose axis `along` is split among these chips."""
        return PartitionSpec("data") if along is None else PartitionSpec("data", *[None] * (along - 1), self.names)
