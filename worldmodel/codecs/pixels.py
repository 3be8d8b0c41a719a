"""What every codec does with pixels."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from parallel.axis import Axis
from worldmodel.core.codec import Frame, Frames
from worldmodel.core.spec import Spec
from worldmodel.layers.change import change_weights
from worldmodel.layers.convolution import Image, Output, fold

# A pixel has changed if a channel has by more than this, of a range of 2. Less may be a video's noise.
CLEAR_CHANGE = 0.2


def as_pixels(frames: Frame | Frames, cell: int) -> Image:
    """Every view, from -1 to 1, with the edges repeated up to a whole number of cells."""
    views = frames.reshape(-1, *frames.shape[-3:])
    rows, columns = (-side % cell for side in views.shape[1:3])
    return jnp.pad(views / 127.5 - 1, ((0, 0), (0, rows), (0, columns), (0, 0)), mode="edge")


def as_levels(pixels: Image) -> Image:
    """From 0 to 255, not yet rounded."""
    return jnp.clip(pixels * 127.5 + 127.5, 0, 255)


def as_frame(strip: Image, spec: Spec, space: Axis) -> Frame:
    """The inverse of `as_pixels`, from each device's strip."""
    levels = jnp.round(as_levels(strip[:, :, : spec.width])).astype(jnp.uint8)
    return space.gather(levels, along=1, total=spec.height)


def pixel_weights(pixels: Image, following: Image) -> Output:
    """One channel, for a loss that is to keep small moving things."""
    changed = (jnp.abs(following - pixels).max(axis=-1, keepdims=True) > CLEAR_CHANGE).astype(jnp.float32)
    return change_weights(changed, changed.mean(axis=(1, 2), keepdims=True))


def shrunk(pixels: Image, factor: int) -> Output:
    patches = fold(pixels, factor)
    return patches.reshape(*patches.shape[:3], factor**2, -1).mean(axis=3)


def of_each(change: Callable[..., Any], views: Array, *per_sample: Array) -> Any:
    """`change(views, ...)` for each sample's own views, with the results as one stack of views again.

    Networks stay outside this. Under `vmap` each sample would get a gradient of its own, at several times the cost.
    """
    changed = jax.vmap(change)(views.reshape(len(per_sample[0]), -1, *views.shape[1:]), *per_sample)
    return jax.tree.map(lambda each: each.reshape(-1, *each.shape[2:]), changed)


def random_crops(pixels: Image, cells: int, cell: int, keys: PRNGKeyArray, on_grid: bool = False) -> Output:
    height, width = (min(side, cells * cell) for side in pixels.shape[1:3])
    room = jnp.array([pixels.shape[1] - height, pixels.shape[2] - width])

    def crop(views: Image, key: PRNGKeyArray) -> Output:
        # Draws past the ends are clipped, or the borders, where weapons and HUDs are, would seldom be seen.
        corner = jnp.clip(jax.random.randint(key, (2,), -room // 3, room + room // 3 + 1), 0, room)
        top, left = corner - on_grid * (corner % cell)
        return jax.lax.dynamic_slice(views, (0, top, left, 0), (len(views), height, width, 3))

    return of_each(crop, pixels, keys)


def split_each(keys: PRNGKeyArray, count: int) -> PRNGKeyArray:
    return jax.vmap(lambda key: jax.random.split(key, count), out_axes=1)(keys)


def noised(values: Array, size: float, keys: PRNGKeyArray) -> Array:
    return of_each(lambda each, key: each + size * jax.random.normal(key, each.shape), values, keys)


def edge_error(drawn: Image, real: Image) -> Array:
    def along(axis: int) -> Array:
        ours, theirs = jnp.diff(drawn, axis=axis), jnp.diff(real, axis=axis)
        # The second term asks for an edge's strength even where its sign is in doubt (Mathieu et al., 2016).
        return jnp.mean(jnp.abs(ours - theirs)) + 2 * jnp.mean(jnp.abs(jnp.abs(ours) - jnp.abs(theirs)))

    return along(1) + along(2)
