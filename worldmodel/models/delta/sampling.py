"""From each pixel's own probabilities to a picture whose pixels agree."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from worldmodel.models.delta.network import Hints, every_colour

Probabilities = Float[Array, "colours worlds chosen pixels"]
Drawn = Int[Array, "worlds chosen pixels"]

# Probabilities this near to 0 or 1 are taken for them. Thousands of pixels' rounding would add up to a speck.
NEGLIGIBLE = 0.05
LOWEST_THRESHOLD, BISECTIONS = 0.15, 5
# The least probability of a change that is drawn by chance. Those below are mostly the model's own doubt.
UNLIKELIEST = 0.15
# A cell is vague if most of its pixels have no colour this likely,
SURE = 0.85
# and a doubt is wide if this many cells are, and this share of those that are drawn.
WIDE_CELLS, WIDE_SHARE = 8, 0.1
# A rare event is at least this likely, and has this many pixels that are within this factor of its likeliest.
RAREST, EVENT_PIXELS, EVENT_FACTOR = 0.01, 48, 5


def drawn(probabilities: Probabilities, is_busy: Bool[Array, "worlds chosen"]) -> Drawn:
    """Each colour gets about as many pixels as are expected of it, and those where it is likeliest.

    Where a sprite's place is in doubt, each pixel's likeliest colour would keep only its middle, and it would wear
    away within a second. That holds only in cells that are busy, or a doubt about a resting one would be flicker.
    Nor does it hold for a wide doubt, such as whether the screen will fade, which would be speckle.
    """
    doubted = jnp.sum(probabilities.max(axis=0) < SURE, axis=2)
    is_vague = doubted > probabilities.shape[-1] // 2
    is_busy &= ~is_vague | (is_vague.sum(axis=1, keepdims=True) < max(WIDE_CELLS, WIDE_SHARE * is_vague.shape[1]))
    probabilities = jnp.where(is_busy[..., None], probabilities, probabilities == probabilities.max(axis=0))
    rounded = jnp.where(probabilities > 1 - NEGLIGIBLE, 1, probabilities * (probabilities > NEGLIGIBLE))
    expected = rounded.sum(axis=(2, 3), keepdims=True)
    threshold, least_step = jnp.full_like(expected, LOWEST_THRESHOLD), (0.5 - LOWEST_THRESHOLD) / (2**BISECTIONS - 1)
    for power in reversed(range(BISECTIONS)):
        step = least_step * 2**power
        threshold += step * (jnp.sum(probabilities > threshold + step, axis=(2, 3), keepdims=True) >= expected - 0.5)
    return jax.lax.argmax(probabilities * (1 - threshold) / threshold, 0, jnp.int32)


def chance_change(
    probabilities: Probabilities, likeliest: Drawn, last: Drawn, hints: Hints, keys: PRNGKeyArray
) -> tuple[Hints, Bool[Array, " worlds"]]:
    """One pixel that the likeliest picture lacks, and whether it is to change after all.

    A ball that may be served in four places is unlikely in each. Drawn pixel by pixel it would be speckle in all four,
    so one pixel is drawn, and the next pass completes the thing around it.
    """
    doubt = _other_changes(probabilities, likeliest, last).max(axis=0)
    doubt *= (doubt > UNLIKELIEST) & ~hints
    chance, place = jax.vmap(lambda key: jax.random.uniform(key, (2,)), out_axes=1)(keys)
    # The pixels of one thing stand or fall together, so a cell counts once.
    return one_of(doubt**2, place), chance < doubt.max(axis=2).sum(axis=1)


def with_rare_event(probabilities: Probabilities, likeliest: Drawn, last: Drawn, keys: PRNGKeyArray) -> Drawn:
    """If a frame is certain but for many pixels of much the same small chance, those are one event, and fall together.

    So a wait ends that is longer than the model's memory. It has seen too few endings to complete one from a hint.
    """
    others = _other_changes(probabilities, likeliest, last)
    peak = others.max(axis=(0, 2, 3), keepdims=True)[0]
    is_part = others.max(axis=0) > peak / EVENT_FACTOR
    is_event = (peak > RAREST) & (peak <= UNLIKELIEST) & (is_part.sum(axis=(1, 2), keepdims=True) >= EVENT_PIXELS)
    happens = is_event & (jax.vmap(jax.random.uniform)(keys)[:, None, None] < peak)
    return jnp.where(happens & is_part, jax.lax.argmax(others, 0, jnp.int32), likeliest)


def _other_changes(probabilities: Probabilities, likeliest: Drawn, last: Drawn) -> Probabilities:
    colours = every_colour(len(probabilities))
    return probabilities * (colours != likeliest) * (colours != last)


def one_of(weights: Float[Array, "worlds chosen pixels"], draws: Float[Array, " worlds"]) -> Hints:
    """Marks a pixel, in proportion to its weight, by a uniform draw. If none has any weight, none is marked."""
    flat = weights.reshape(len(weights), -1)
    # JAX 0.11 fails to compile so long a cumsum for a GPU.
    totals = jax.lax.associative_scan(jnp.add, flat, axis=1)
    place = jnp.argmax((totals >= draws[:, None] * totals[:, -1:]) & (flat > 0), axis=1)
    return ((jnp.arange(flat.shape[1]) == place[:, None]) & (flat > 0)).reshape(weights.shape)
