"""Frame-causal attention with a rolling cache, over tokens that are shared among chips."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from parallel.sequence import Seq
from worldmodel.kernels.attention import attend, room_for
from worldmodel.kernels.qk_rotary import qk_rotary
from worldmodel.kernels.regroup import regroup
from worldmodel.layers.dense import Dense

# Slots of one frame's tokens each, end to end, and then any padding that the kernels want.
Ring = Float[Array, "worlds kv_heads places head_size"]
KeysAndValues = tuple[Ring, Ring]
Tokens = Float[Array, "worlds frames share width"]


class Cache(NamedTuple):
    """The last few frames' keys and values, for each layer that looks back in time.

    A pass writes its own frame into the next slot and attends to the ring where it lies, so nothing is copied. Slots
    fill in order, so those in use always come first, which is the one mask that flash kernels get for free.
    """

    layers: tuple[KeysAndValues, ...]
    kept: Int[Array, " worlds"]
    """How many frames have been kept. Until it goes up, the next pass writes over the same slot."""

    def keeping_newest(self) -> "Cache":
        return Cache(self.layers, self.kept + 1)


@dataclasses.dataclass(frozen=True)
class Surroundings:
    """What every layer of one pass needs to know about its tokens."""

    seq: Seq
    tokens: int
    slots: int
    turn: tuple[Array, Array]
    """The cosine and sine of each token's rotary angles: of all the tokens if `seq` splits the heads."""
    kept: Int[Array, "worlds frames"]
    """How many frames came before each."""


class Attention(nnx.Module):
    def __init__(self, width: int, heads: int, kv_heads: int, looks_back: bool, rngs: nnx.Rngs) -> None:
        self.group, self.kv_heads, self.head_size = heads // kv_heads, kv_heads, width // heads
        self.looks_back = looks_back
        self.project = Dense(width, (heads + 2 * kv_heads) * self.head_size, rngs, bias=False, bulk=True)
        self.sharpness = nnx.Param(jnp.ones(self.head_size))
        self.merge = Dense(width, width, rngs, bias=False, bulk=True)

    def empty(self, worlds: int, places: int, seq: Seq) -> KeysAndValues:
        shape = worlds, seq.own_heads(self.kv_heads), room_for(places), self.head_size
        keys = jnp.zeros(shape, self.project.weights[...].dtype)
        return keys, keys

    def __call__(
        self, tokens: Tokens, past: KeysAndValues | None, around: Surroundings
    ) -> tuple[Tokens, KeysAndValues | None]:
        """Takes one frame and its `past`, or a clip from its start and none. Also returns the last frame's rings."""
        seq, worlds = around.seq, len(tokens)
        by_head = seq.splits_heads(self.kv_heads)
        projected = self.project(tokens.reshape(-1, *tokens.shape[2:]))
        if by_head:
            own_width = seq.own_heads(self.kv_heads) * (self.group + 2) * self.head_size
            projected = seq.to_heads(regroup(projected[None], seq.size, own_width))
        gain = self.sharpness[...] * self.head_size**-0.5
        queries, keys, values = qk_rotary(projected, *around.turn, gain, self.group)
        if by_head:
            keys, values = keys[:, :, : around.tokens], values[:, :, : around.tokens]
        elif seq.size > 1:
            keys, values = seq.gather(jnp.stack([keys, values]), along=3, total=around.tokens)

        kept, rings = around.kept.ravel(), None
        if self.looks_back:
            if past is None:
                keys, values = (_rings_of_clip(fresh, worlds, around.slots) for fresh in (keys, values))
            else:
                start = kept % around.slots * around.tokens
                keys, values = _write(past[0], keys, start), _write(past[1], values, start)
            frames = tokens.shape[1]
            rings = keys[frames - 1 :: frames], values[frames - 1 :: frames]
        lengths = jnp.minimum(kept + 1, around.slots if self.looks_back else 1) * around.tokens

        # Heads that share their keys are laid end to end, as if they were more tokens.
        mixed = attend(queries.reshape(*queries.shape[:2], -1, self.head_size), keys, values, lengths)
        mixed = mixed.reshape(len(mixed), -1, *queries.shape[-2:]).swapaxes(0, 1)
        if by_head:
            mixed = seq.to_tokens(regroup(mixed, 1, len(mixed) * self.head_size)[0])
        mixed = regroup(mixed, 1, tokens.shape[-1])
        return self.merge(mixed).reshape(tokens.shape), rings


def _write(ring: Ring, fresh: Array, start: Int[Array, " worlds"]) -> Ring:
    if len(ring) == 1:
        # Under `vmap` this would be a scatter, which is slower on every platform.
        return jax.lax.dynamic_update_slice_in_dim(ring, fresh, start[0], axis=2)
    return jax.vmap(lambda *one_world: jax.lax.dynamic_update_slice_in_dim(*one_world, axis=1))(ring, fresh, start)


def _rings_of_clip(fresh: Float[Array, "worlds*frames kv_heads tokens head_size"], worlds: int, slots: int) -> Ring:
    """For each frame, the ring as it would be had the clip been played a frame at a time."""
    count, heads, tokens, size = fresh.shape
    frame, slot = np.indices((count // worlds, slots))
    held = fresh.reshape(worlds, -1, heads, tokens, size)[:, np.maximum(frame - (frame - slot) % slots, 0)]
    rings = held.swapaxes(2, 3).reshape(count, heads, slots * tokens, size)
    return jnp.pad(rings, ((0, 0), (0, 0), (0, room_for(slots * tokens) - slots * tokens), (0, 0)))
