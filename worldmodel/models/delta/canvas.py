"""The grid of cells on which the next frame is drawn, and the camera that moves over it.

The next frame is drawn where the last one lies, with a margin for what will come into view. So scenery that only
scrolls doesn't change, and needs no drawing. The rows of a HUD stay where they are, and the margin lies between them.
"""

import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Shaped

from worldmodel.core.errors import UserError
from worldmodel.layers.convolution import fold, unfold

CELL = 8
# The camera's move is found from one row in this many.
COMPARED_ROWS = 4

Pictures = Shaped[Array, "worlds players height width"]
Sheet = Shaped[Array, "worlds players canvas_height canvas_width"]
Cells = Shaped[Array, "worlds cells pixels"]
# How far each camera moves down, and then right.
Scroll = Int[Array, "worlds players 2"]


@dataclasses.dataclass(frozen=True)
class Canvas:
    shape: tuple[int, ...]
    """Of the pictures: players, height and width."""
    reach: tuple[int, int] = (0, 0)
    """The longest scroll, in rows and in columns."""
    hud: tuple[int, int] = (0, 0)
    """The rows at the top and at the bottom that don't scroll."""

    def __post_init__(self) -> None:
        if sum(self.hud) >= self.shape[1]:
            raise UserError(f"hud_top and hud_bottom leave nothing of the picture's {self.shape[1]} rows.")

    @property
    def scrolls(self) -> bool:
        return any(self.reach)

    @property
    def margin(self) -> tuple[int, ...]:
        return tuple(math.ceil(each / CELL) * CELL for each in self.reach)

    @property
    def grid(self) -> tuple[int, ...]:
        """Players, and rows and columns of cells."""
        sides = zip(self.shape[1:], self.margin, strict=True)
        return self.shape[0], *(math.ceil((side + 2 * margin) / CELL) for side, margin in sides)

    def spread(self, pictures: Pictures) -> Sheet:
        """The margins repeat the strips at the edges, as a floor or a texture goes on to do."""
        (down, across), (_, rows, columns) = self.margin, self.grid
        if down:
            top, scene, bottom = self._bands(pictures)
            pictures = jnp.concatenate([top, _continued(scene, self.reach[0], down, 2), bottom], axis=2)
        pictures = _continued(pictures, self.reach[1], across, 3) if across else pictures
        return _padded(pictures, (0, rows * CELL - pictures.shape[2]), (0, columns * CELL - pictures.shape[3]))

    def seen(self, sheet: Sheet, scroll: Scroll) -> Pictures:
        """What each camera shows once it has moved."""
        (_, height, width), (top, bottom), (down, across) = self.shape, self.hud, self.margin
        unmoved = sheet[:, :, : height + 2 * down, across : across + width]
        if not self.scrolls:
            return unmoved

        def scene(view: Array, corner: Array) -> Array:
            return jax.lax.dynamic_slice(view, corner, (height - top - bottom, width))

        scenes = jax.vmap(jax.vmap(scene))(sheet, self._corners(scroll))
        return jnp.concatenate([unmoved[:, :, :top], scenes, unmoved[:, :, height + 2 * down - bottom :]], axis=2)

    def placed(self, pictures: Pictures, sheet: Sheet, scroll: Scroll) -> Sheet:
        """The inverse of `seen`. What the cameras don't show stays as `sheet` has it."""
        if not self.scrolls:
            return jax.lax.dynamic_update_slice(sheet, pictures, (0, 0, 0, 0))
        (top, scene, bottom), (down, across) = self._bands(pictures), self.margin
        for band, row in ((top, 0), (bottom, self.shape[1] + 2 * down - self.hud[1])):
            sheet = jax.lax.dynamic_update_slice(sheet, band, (0, 0, row, across))
        return jax.vmap(jax.vmap(jax.lax.dynamic_update_slice))(sheet, scene, self._corners(scroll))

    def scrolled(self, pictures: Pictures, scroll: Scroll) -> Pictures:
        return self.seen(self.spread(pictures), scroll) if self.scrolls else pictures

    def scroll_between(self, before: Pictures, after: Pictures) -> Scroll:
        """The one that leaves the fewest pixels changed, and of several such, the shortest."""
        if not self.scrolls:
            return jnp.zeros((*before.shape[:2], 2), jnp.int32)
        (down, across), wanted = self.reach, self._bands(after)[1]
        scrolls = itertools.product(range(-down, down + 1), range(-across, across + 1))
        scrolls = jnp.array(sorted(scrolls, key=lambda scroll: np.abs(scroll).sum()), jnp.int32)
        # With the margins that it is drawn with. Over a plain texture, wrong ones would outvote the few things on it.
        around = self._bands(before)[1]
        for axis, reach in enumerate(self.reach, 2):
            around = _continued(around, reach, reach, axis) if reach else around

        def changed(scroll: Array) -> Array:
            moved = jax.lax.dynamic_slice(around, (0, 0, down + scroll[0], across + scroll[1]), wanted.shape)
            return jnp.sum((moved != wanted)[:, :, ::COMPARED_ROWS], axis=(2, 3), dtype=jnp.int32)

        return scrolls[jnp.argmin(jax.lax.map(changed, scrolls), axis=0)]

    def cells(self, sheet: Sheet) -> Cells:
        return fold(sheet[..., None], CELL).reshape(len(sheet), -1, CELL**2)

    def joined(self, cells: Cells) -> Sheet:
        return unfold(cells.reshape(len(cells), *self.grid, -1), CELL)[..., 0]

    def _bands(self, pictures: Array) -> list[Array]:
        return jnp.split(pictures, [self.hud[0], self.shape[1] - self.hud[1]], axis=2)

    def _corners(self, scroll: Scroll) -> Array:
        return scroll + jnp.array([self.hud[0] + self.margin[0], self.margin[1]], jnp.int32)


def _continued(pictures: Array, period: int, margin: int, axis: int) -> Array:
    side, beyond = pictures.shape[axis], np.arange(margin) % period
    before, after = (period - 1 - beyond[::-1]) % side, (side - period + beyond) % side
    return jnp.concatenate([jnp.take(pictures, before, axis), pictures, jnp.take(pictures, after, axis)], axis)


def _padded(pictures: Array, rows: tuple[int, int], columns: tuple[int, int]) -> Array:
    return jnp.pad(pictures, ((0, 0), (0, 0), rows, columns), mode="edge")


def taken(cells: Array, places: Int[Array, "worlds *chosen"]) -> Array:
    return jax.vmap(lambda own, at: own[at])(cells, places)


def put(cells: Array, places: Int[Array, "worlds chosen"], values: Array) -> Array:
    return jax.vmap(lambda own, at, new: own.at[at].set(new, unique_indices=True))(cells, places, values)
