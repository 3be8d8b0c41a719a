"""Damage done to the last latent in training.

A network that can always copy the last frame never learns the place, and in play it has only its own worn
pictures to copy. So parts are hidden, blurred and buried in noise, and it has to draw them from memory.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from worldmodel.layers.resample import blurred

Whole = Float[Array, "*frames players rows columns channels"]


class Corruption(NamedTuple):
    """For each frame. Every field broadcasts against the latents."""

    blur: Any
    noise: Any
    kept: Any

    @classmethod
    def draw(
        cls, key: PRNGKeyArray, noise_level: Float[Array, " frames"], shape: tuple[int, ...], share: float
    ) -> "Corruption":
        """`share` of the frames are blurred, and as many lose a band along an edge, where new things appear."""
        noise_key, key = jax.random.split(key)
        blur, is_blurred, depth, is_hidden, edge = jax.random.uniform(key, (5, len(noise_level), 1, 1, 1, 1))
        _, rows, columns, _ = shape
        down, across = (jnp.arange(rows)[:, None, None] + 0.5) / rows, (jnp.arange(columns)[:, None] + 0.5) / columns
        inward = jnp.select([edge < 0.4, edge < 0.8, edge < 0.9], [across, 1 - across, down], 1 - down)
        kept = (inward > 0.7 * depth) | (is_hidden >= share)
        noise = noise_level.reshape(blur.shape) * jax.random.normal(noise_key, (len(noise_level), *shape))
        return cls(blur * (is_blurred < share), noise, kept)

    def apply(self, latents: Whole) -> Whole:
        return (blurred(latents, self.blur) + self.noise) * self.kept
