"""Reads an image between its pixels, or blurs it."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

TAPS = 4


def catmull_rom(fraction: Any) -> list[Any]:
    """The weights of four pixels in a row, for a point `fraction` of the way from the second to the third."""
    square, cube = fraction**2, fraction**3
    return [
        (2 * square - cube - fraction) / 2,
        (3 * cube - 5 * square + 2) / 2,
        (4 * square - 3 * cube + fraction) / 2,
        (cube - square) / 2,
    ]


def resample(
    image: Float[Array, "views rows columns channels"],
    view: Int[Array, "*points"],
    row: Float[Array, "*points"],
    column: Float[Array, "*points"],
) -> Float[Array, "*points channels"]:
    """Bicubic, because a picture that is resampled every frame would soon be blurred away by bilinear.

    Points outside the image read its edge.
    """
    _, rows, columns, channels = image.shape
    row, column = jnp.clip(row, 0, rows - 1), jnp.clip(column, 0, columns - 1)
    top, left = jnp.floor(row), jnp.floor(column)
    padded = jnp.pad(image, ((0, 0), (1, 2), (1, 2), (0, 0)), mode="edge")

    def neighbourhood(view: Array, top: Array, left: Array) -> Array:
        return jax.lax.dynamic_slice(
            padded, (view, top, left, 0), (1, TAPS, TAPS, channels), allow_negative_indices=False
        )[0]

    around = jax.vmap(neighbourhood)(view.ravel(), top.astype(jnp.int32).ravel(), left.astype(jnp.int32).ravel())
    down, across = catmull_rom((row - top).reshape(-1, 1, 1)), catmull_rom((column - left).reshape(-1, 1))
    line = sum(weight * around[:, tap] for tap, weight in enumerate(down))
    points = sum(weight * jnp.asarray(line)[:, tap] for tap, weight in enumerate(across))
    return jnp.reshape(points, (*row.shape, channels))


def blurred(image: Float[Array, "*views rows columns channels"], amount: Array | float) -> Array:
    """With an `amount` of 1, the mean of each 3×3 square."""
    for axis in (-3, -2):
        index = jnp.arange(image.shape[axis])
        before, after = (jnp.take(image, jnp.clip(index + step, 0, len(index) - 1), axis) for step in (-1, 1))
        image += amount * (before + after - 2 * image) / 3
    return image
