"""Frame-causal attention with a rolling cache, over tokens that are shared among chips."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from parallel.axis import Axis
from worldmodel.layers.dense import Dense
from worldmodel.layers.rotary import rotate

KeysAndValues = Float[Array, "worlds 2 kv_heads frames tokens head_size"]
Tokens = Float[Array, "worlds frames share width"]


class Cache(NamedTuple):
    """The last few frames' keys and values, for each layer that looks back in time.

    A slot knows which frame it holds, so a frame that was never written is simply not seen.
    """

    layers: tuple[KeysAndValues, ...]
    frames: Int[Array, "worlds window"]

    @classmethod
    def empty(cls, worlds: int, layers: int, window: int, kv_heads: int, tokens: int, head_size: int) -> "Cache":
        shape = (worlds, 2, kv_heads, window, tokens, head_size)
        return cls(tuple(jnp.zeros(shape) for _ in range(layers)), jnp.full((worlds, window), -window - 1, jnp.int32))

    def written(self, fresh: tuple[KeysAndValues, ...], frame: Int[Array, " worlds"]) -> "Cache":
        """With one frame's keys and values in place of those that have just left the window."""
        worlds, window = self.frames.shape
        world, slot = jnp.arange(worlds), frame % window
        layers = (old.at[world, :, :, slot].set(new[:, :, :, 0]) for old, new in zip(self.layers, fresh, strict=True))
        return Cache(tuple(layers), self.frames.at[world, slot].set(frame))

    def visible(self, frames: Int[Array, "worlds frames"]) -> Bool[Array, "worlds frames window+frames"]:
        """Which cached and new frames each of the new `frames` may attend to."""
        age = frames[:, :, None] - jnp.concatenate([self.frames, frames], axis=1)[:, None]
        return (age >= 0) & (age <= self.frames.shape[1])


@dataclasses.dataclass(frozen=True)
class Surroundings:
    """What every layer of one pass needs to know about its tokens."""

    seq: Axis
    tokens: int
    turn: tuple[Array, Array]
    visible: Bool[Array, "worlds frames window+frames"]


class Attention(nnx.Module):
    """Each chip has the queries of its own tokens and gathers the keys and values, so any head count works."""

    def __init__(self, width: int, heads: int, kv_heads: int, rngs: nnx.Rngs) -> None:
        self.heads, self.kv_heads, self.head_size = heads, kv_heads, width // heads
        self.project = Dense(width, (heads + 2 * kv_heads) * self.head_size, rngs, bias=False)
        self.sharpness = nnx.Param(jnp.ones(self.head_size))
        self.merge = Dense(width, width, rngs, bias=False)

    def __call__(
        self, tokens: Tokens, past: KeysAndValues | None, around: Surroundings
    ) -> tuple[Tokens, KeysAndValues]:
        """Without a `past`, each frame attends to itself alone. Also returns these frames' keys and values."""
        worlds, frames, share, _ = tokens.shape
        projected = self.project(tokens).reshape(worlds, frames, share, -1, self.head_size)
        queries, keys, values = jnp.split(projected, [self.heads, self.heads + self.kv_heads], axis=3)
        queries = rotate(_unit_rms(queries) * (self.sharpness[...] * self.head_size**-0.5), around.turn)
        own = jnp.stack([rotate(_unit_rms(keys), around.turn), values], axis=1).transpose(0, 1, 4, 2, 3, 5)
        fresh = around.seq.gather(own, along=4, total=around.tokens)

        # Heads that share their keys are laid end to end, as if they were more tokens.
        queries = queries.reshape(worlds, frames, share, self.kv_heads, -1).transpose(0, 3, 1, 2, 4)
        queries = queries.reshape(worlds, self.kv_heads, frames, -1, self.head_size)
        if past is None:
            mixed = _attend(queries, fresh[:, 0], fresh[:, 1], None)
        else:
            seen = jnp.concatenate([past, fresh], axis=3).reshape(worlds, 2, self.kv_heads, -1, self.head_size)
            mask = around.visible[:, None].repeat(queries.shape[3], axis=2).repeat(around.tokens, axis=3)
            mixed = _attend(queries.reshape(worlds, self.kv_heads, -1, self.head_size), seen[:, 0], seen[:, 1], mask)
        mixed = mixed.reshape(worlds, self.kv_heads, frames, share, -1).transpose(0, 2, 3, 1, 4)
        return self.merge(mixed.reshape(tokens.shape)), fresh


def _unit_rms(heads: Array) -> Array:
    return heads * jax.lax.rsqrt(jnp.mean(heads * heads, axis=-1, keepdims=True) + 1e-6)


def _attend(queries: Array, keys: Array, values: Array, mask: Array | None) -> Array:
    logits = jnp.einsum("...qd,...kd->...qk", queries, keys)
    if mask is not None:
        logits = jnp.where(mask, logits, -1e30)
    return jnp.einsum("...qk,...kd->...qd", jax.nn.softmax(logits), values)
