"""What the model knows of the past: one word of bits for each pixel, and the last few actions and scrolls.

A pixel's age is an event camera's time surface. It shows a thing's path, and times a pause, at the cost of one frame.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from worldmodel.core.family import Action
from worldmodel.models.delta.canvas import Canvas, Pictures, Scroll

# Where a word's fields begin. It has the pixel's colour, the colour that it had before, whether it changed in each of
# the last `RECENT` frames, whether it is already known to change in the next, whether it differs from the level's map,
# and the frames since it last changed.
COLOUR, BEFORE, CHANGES, HINT, OFF_MAP, AGE = 0, 8, 16, 19, 20, 24
RECENT, BYTE = 3, 255
MOMENTS = 3
# A pixel that has kept its colour for this long is shown without the one before.
FADED = 8


def field(words: Array, start: int, mask: int = BYTE) -> Array:
    return words >> start & mask


class Memory(NamedTuple):
    words: Int[Array, "worlds players height width"]
    actions: Float[Array, "worlds moments players controls"]
    scrolls: Int[Array, "worlds moments players 2"]
    """Both have the newest last."""

    @classmethod
    def at_rest(cls, pictures: Pictures, rest: np.ndarray, oldest: int) -> Self:
        """As if nothing had happened for a long time."""
        colours, moments = pictures.astype(jnp.int32), (len(pictures), MOMENTS - 1, pictures.shape[1])
        actions = jnp.broadcast_to(rest, (*moments, len(rest)))
        return cls(colours | colours << BEFORE | oldest << AGE, actions, jnp.zeros((*moments, 2), jnp.int32))

    def then(self, action: Action, scroll: Scroll, pictures: Pictures, canvas: Canvas, oldest: int) -> "Memory":
        """What is older than `oldest` is forgotten, so that a long game's memory is like a training clip's."""
        words, colours = canvas.scrolled(self.words, scroll), pictures.astype(jnp.int32)
        last = field(words, COLOUR)
        has_changed = colours != last
        age = jnp.where(has_changed, 0, jnp.minimum(field(words, AGE) + 1, oldest))
        before = jnp.where(has_changed, last, jnp.where(age < oldest, field(words, BEFORE), colours))
        changes = (field(words, CHANGES) << 1 | has_changed) & 2**RECENT - 1
        actions, scrolls = jax.tree.map(
            lambda old, new: jnp.concatenate([old[:, 1:], new[:, None]], axis=1), self[1:], (action, scroll)
        )
        return Memory(colours | before << BEFORE | changes << CHANGES | age << AGE, actions, scrolls)


def colour_bits(colours: int) -> int:
    return (colours - 1).bit_length()


def plane_count(colours: int) -> int:
    return 2 * colour_bits(colours) + RECENT + 2


def planes(words: Array, colours: int, oldest: int, axis: int) -> Array:
    """The words as numbers for a network, along a new `axis`. Where the commonest colour rests, all are zero."""
    bits = colour_bits(colours)
    is_shown = (field(words, AGE) < FADED) | field(words, OFF_MAP, 1)
    difference = (field(words, BEFORE) ^ field(words, COLOUR)) * is_shown
    shown = words & (BYTE | 2 ** (RECENT + 1) - 1 << CHANGES) | difference << BEFORE | oldest - field(words, AGE) << AGE
    # A lone hint must stand out among hundreds of pixels.
    layout = [
        *((start + bit, 1, 1) for start in (COLOUR, BEFORE) for bit in range(bits)),
        *((CHANGES + bit, 1, 2) for bit in range(RECENT)),
        (HINT, 1, 5),
        (AGE, BYTE, 1 / oldest),
    ]
    # Otherwise XLA works `shown` out again for every plane.
    shown = jnp.expand_dims(jax.lax.optimization_barrier(shown), axis)
    starts, masks, gains = np.expand_dims(np.transpose(layout), [1 + n for n in range(shown.ndim) if n != axis])
    return (shown >> starts.astype(np.int32) & masks.astype(np.int32)) * gains.astype(np.float32)
