"""What lies on the ground: each sector's land, road, kerbs, arrows and barriers."""

import cmath
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from worldmodel.recipes.race import camera
from worldmodel.recipes.race.palette import Colour, Palette
from worldmodel.recipes.race.physics import Car
from worldmodel.recipes.race.track import BARRIER, KERB, LAP, ROAD, SECTORS, place

SECTOR_LENGTH = LAP / SECTORS
# Of the kerbs and arrows: over ten frames at the highest speed, so they never seem to run backwards.
PERIOD = SECTOR_LENGTH / 3
BARRIER_HEIGHT, BARRIER_WIDTH = 0.7, 0.9
LAND_RADIUS = 125.0
# Corners behind the camera are moved up to it, not clipped. With edges this short, that happens out of the picture.
LONGEST_EDGE = 4.0


class Patch(NamedTuple):
    colour: Colour
    outline: list[complex]
    heights: list[float] | float = 0.0


def draw(canvas: camera.Canvas, car: Car, palette: Palette) -> None:
    points, heights, bounds, colours = _joined(palette)
    seen = camera.seen_from(car, points)
    # What is past the horizon is laid flat on it.
    heights = heights * np.clip((camera.HORIZON_DEPTH - seen.real) / 20, 0, 1)
    screen = camera.projected(np.minimum(seen.real, camera.HORIZON_DEPTH) + 1j * seen.imag, heights)
    sides = [screen.real > 0, screen.real < camera.WIDTH, screen.imag < camera.HEIGHT, seen.real < camera.HORIZON_DEPTH]
    corners, sky = canvas.corners(screen), canvas.rows(camera.HORIZON - 1, camera.HORIZON + 0.5)
    clean_sky = sky.copy()
    for patch in np.flatnonzero(np.logical_or.reduceat(sides, bounds[:-1], axis=1).all(axis=0)).tolist():
        canvas.fill(corners[bounds[patch] : bounds[patch + 1]], colours[patch])
    sky[:] = clean_sky


def patches(palette: Palette) -> list[Patch]:
    """From the lowest."""
    return [*_land(palette), *_road(palette), *_start_line(palette), *_barriers(palette)]


@functools.cache
def _joined(palette: Palette) -> tuple[np.ndarray, np.ndarray, list[int], list[Colour]]:
    every = patches(palette)
    return (
        np.concatenate([patch.outline for patch in every]),
        np.concatenate([np.broadcast_to(patch.heights, len(patch.outline)) for patch in every]),
        [0, *itertools.accumulate(len(patch.outline) for patch in every)],
        [patch.colour for patch in every],
    )


def _land(palette: Palette) -> Iterator[Patch]:
    for number, sector in enumerate(palette.sectors):
        start, end = number * SECTOR_LENGTH, (number + 1) * SECTOR_LENGTH
        first, last = place(start, -BARRIER), place(end, -BARRIER)
        rim = [
            cmath.rect(LAND_RADIUS, cmath.phase(point))
            for point in (last, first / abs(first) + last / abs(last), first)
        ]
        yield Patch(sector.ground, _divided([*_line(start, SECTOR_LENGTH, BARRIER + 1), last, *rim, first]))
    yield Patch(palette.infield, _line(0, LAP, BARRIER))


def _road(palette: Palette) -> Iterator[Patch]:
    for number, sector in enumerate(palette.sectors):
        start = number * SECTOR_LENGTH
        blocks = np.arange(start, start + SECTOR_LENGTH - 1, PERIOD / 2).tolist()
        for block, colour in zip(blocks, itertools.cycle([sector.bold.middle, palette.white.light])):
            for side in (-1, 1):
                yield Patch(colour, _band(block, PERIOD / 2, side * (ROAD - 0.2), side * KERB))
        yield Patch(sector.road, _band(start, SECTOR_LENGTH, -ROAD, ROAD))
        for block in blocks[1::2]:
            arrow = [(1.2, 0), (-1.2, 2.4), (-3.2, 2.4), (-0.8, 0), (-3.2, -2.4), (-1.2, -2.4)]
            yield Patch(sector.arrow, [place(block + along + 1, left) for along, left in arrow])


def _start_line(palette: Palette) -> Iterator[Patch]:
    side = ROAD / 3
    for row, column in itertools.product((-1, 0), range(-3, 3)):
        colour = palette.white.light if (row + column) % 2 else palette.shadow
        yield Patch(colour, _band(row * side, side, column * side, (column + 1) * side))


def _barriers(palette: Palette) -> Iterator[Patch]:
    """All the faces, and then the tops over them."""
    pieces = [
        (sector.bold, (number + third / 3) * SECTOR_LENGTH, side * BARRIER, side * (BARRIER + BARRIER_WIDTH))
        for number, sector in enumerate(palette.sectors)
        for third in range(3)
        for side in (-1, 1)
    ]
    for shades, start, *faces in pieces:
        for left in faces:
            outline = _band(start, PERIOD, left, left)
            yield Patch(shades.dark, outline, [0.0] * (len(outline) // 2) + [BARRIER_HEIGHT] * (len(outline) // 2))
    for shades, start, inner, outer in pieces:
        yield Patch(shades.light, _band(start, PERIOD, inner, outer), BARRIER_HEIGHT)


def _line(start: float, length: float, left: float) -> list[complex]:
    return [place(step, left) for step in np.linspace(start, start + length, 2 + int(length / 1.2)).tolist()]


def _band(start: float, length: float, left: float, other_left: float) -> list[complex]:
    return _divided(_line(start, length, left) + _line(start, length, other_left)[::-1])


def _divided(outline: list[complex]) -> list[complex]:
    edges = zip(outline, outline[1:] + outline[:1], strict=True)
    return [point for a, b in edges for point in np.linspace(a, b, 1 + int(abs(b - a) / LONGEST_EDGE), endpoint=False)]
