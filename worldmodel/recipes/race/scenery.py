"""Flat shapes that face the camera: the panorama, which tells the heading, and what stands beside the road."""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from worldmodel.recipes.race import camera
from worldmodel.recipes.race.ground import SECTOR_LENGTH
from worldmodel.recipes.race.palette import Colour, Palette, Shades
from worldmodel.recipes.race.physics import Car
from worldmodel.recipes.race.track import BARRIER, place

# It slides past as fast as the ground at the horizon does.
PANORAMA_WIDTH = 4 * camera.WIDTH
# Scenery shrinks away between these depths, so that it never comes between the camera and its car.
GONE_DEPTH, WHOLE_DEPTH = 9.0, 17.0

Shape = tuple[Colour, np.ndarray]
"""An outline of complex points: right is real, and up is imaginary."""


class Cutout:
    def __init__(self, shapes: Iterable[Shape]) -> None:
        self._colours, outlines = zip(*shapes, strict=True)
        self._points: camera.Points = np.concatenate(outlines).conjugate()
        self._bounds = list(itertools.pairwise([0, *itertools.accumulate(map(len, outlines))]))
        self._reach = float(np.abs(self._points.real).max())

    def draw(self, canvas: camera.Canvas, foot: complex, scale: float) -> None:
        if abs(foot.real - camera.WIDTH / 2) < camera.WIDTH / 2 + self._reach * scale:
            corners = canvas.corners(foot + scale * self._points)
            for colour, (first, last) in zip(self._colours, self._bounds, strict=True):
                canvas.fill(corners[first:last], colour)


class Prop(NamedTuple):
    cutout: Cutout
    depth: float
    foot: complex

    def draw(self, canvas: camera.Canvas) -> None:
        grown = min((self.depth - GONE_DEPTH) / (WHOLE_DEPTH - GONE_DEPTH), 1.0)
        self.cutout.draw(canvas, self.foot, grown * (2 - grown) * camera.FOCAL_LENGTH / self.depth)


def draw_sky(canvas: camera.Canvas, car: Car, palette: Palette) -> None:
    edges = (camera.HORIZON + 1) * np.linspace(0, 1, len(palette.sky) + 1) ** 0.8
    for colour, (top, bottom) in zip(palette.sky, itertools.pairwise(edges.tolist()), strict=True):
        canvas.box(0, top, camera.WIDTH, bottom, colour)
    for turns, cutout in _panorama(palette):
        right = ((car.heading / math.tau - turns + 0.5) % 1 - 0.5) * PANORAMA_WIDTH
        cutout.draw(canvas, complex(camera.WIDTH / 2 + right, camera.HORIZON + 1), 1.0)


def props(car: Car, palette: Palette) -> list[Prop]:
    """Those in front of the camera."""
    cutouts, points = _props(palette)
    seen = camera.seen_from(car, points)
    every = map(Prop, cutouts, seen.real.tolist(), camera.projected(seen).tolist())
    return [prop for prop in every if prop.depth > GONE_DEPTH]


@functools.cache
def _panorama(palette: Palette) -> list[tuple[float, Cutout]]:
    """Each with its heading, in turns."""
    white, hills, mesas, city, volcano = palette.white, palette.hills, palette.mesas, palette.city, palette.volcano

    def snowy(x: float, half: float, height: float) -> list[Shape]:
        cap = _peak(x, height * 0.58, half * 0.42, height * 0.42, white.light, white.middle)
        return _peak(x, 0, half, height, palette.mountains.light, palette.mountains.dark) + cap

    def mesa(x: float, half: float, height: float) -> list[Shape]:
        shaded = _outline(x + half * 0.4, 0, x + half + 9, 0, x + half, height, x + half * 0.4, height)
        return [(mesas.middle, _taper(x, 0, half + 9, height, half)), (mesas.dark, shaded)]

    def cloud(x: float, y: float) -> list[Shape]:
        return [(white.light, _dome(x + shift, y, size * 1.5, size)) for shift, size in ((-12, 6), (0, 10), (13, 7))]

    towers = ((-44, 12, 0), (-8, 20, 0), (30, 22, 0), (-26, 22, 1), (46, 13, 1), (10, 29, 2))
    crater = [(volcano.middle, _taper(0, 0, 52, 25, 10)), (volcano.dark, _outline(12, 0, 52, 0, 10, 25, 3, 25))]
    views = [
        [(hills.light, _dome(-30, 0, 38, 15)), (hills.dark, _dome(36, 0, 32, 14)), (hills.middle, _dome(4, 0, 32, 23))],
        mesa(-28, 17, 23) + mesa(34, 11, 14),
        [(palette.sun, _dome(-18, 0, 25, 25)), *cloud(30, 13)],
        [(city[shade], _taper(x, 0, 10, height, 10)) for x, height, shade in towers],
        snowy(-36, 28, 20) + snowy(38, 28, 22) + snowy(0, 38, 30),
        [*crater, (volcano.light, _outline(-10, 25, 10, 25, 22, 18, 9, 19, 0, 13, -9, 19, -22, 18))],
    ]
    return [(number / len(views), Cutout(shapes)) for number, shapes in enumerate(views)]


@functools.cache
def _props(palette: Palette) -> tuple[list[Cutout], np.ndarray]:
    cutouts, points = [], []
    kinds = (_tree, _pyramid, _lighthouse, _mushroom, _fir, _crystal)
    for number, (kind, sector) in enumerate(zip(kinds, palette.sectors, strict=True)):
        cutout = Cutout(kind(sector.bold, palette))
        for along in (0.25, 0.75):
            cutouts.append(cutout)
            points.append(place((number + along) * SECTOR_LENGTH, -BARRIER - 4))
    return cutouts, np.array(points)


def _tree(bold: Shades, palette: Palette) -> list[Shape]:
    crown = [(bold.dark, _disc(0, 4.0, 2.6)), (bold.middle, _disc(-0.4, 4.35, 2.05))]
    return [(bold.middle, _disc(0, 0, 2.0, 0.5)), (palette.wood, _taper(0, 0, 0.55, 2.4, 0.4)), *crown]


def _pyramid(bold: Shades, palette: Palette) -> list[Shape]:
    return [(bold.middle, _outline(-3.8, 0, 0.9, -0.7, 0, 5.2)), (bold.dark, _outline(0.9, -0.7, 3.8, 0, 0, 5.2))]


def _lighthouse(bold: Shades, palette: Palette) -> list[Shape]:
    return [
        (bold.dark, _disc(0, 0, 2.5, 0.7)),
        (palette.white.light, _taper(0, 0, 1.6, 5.4, 1.0)),
        (bold.middle, _taper(0, 1.8, 1.4, 1.8, 1.2)),
        (bold.dark, _taper(0, 5.4, 1.6, 1.5, 0)),
    ]


def _mushroom(bold: Shades, palette: Palette) -> list[Shape]:
    stalk = [(bold.light, _disc(0, 0, 2.2, 0.55)), (palette.white.light, _taper(0, 0, 1.1, 2.8, 0.8))]
    spots = [(palette.white.light, _disc(x, y, radius)) for x, y, radius in ((-1.2, 3.9, 0.75), (1.3, 3.7, 0.6))]
    return [*stalk, (bold.dark, _disc(0, 2.6, 3.1, 0.5)), (bold.middle, _dome(0, 2.6, 3.1, 3.0)), *spots]


def _fir(bold: Shades, palette: Palette) -> list[Shape]:
    boughs = [_peak(0, y, half, 3.6, palette.hills.dark, bold.dark) for y, half in ((0.9, 2.8), (3.2, 2.0))]
    return [(bold.light, _disc(0, 0, 2.2, 0.55)), (palette.wood, _taper(0, 0, 0.5, 1, 0.5)), *boughs[0], *boughs[1]]


def _crystal(bold: Shades, palette: Palette) -> list[Shape]:
    return [
        (bold.dark, _disc(0, 0, 2.4, 0.6)),
        (bold.light, _outline(0, -0.2, -1.0, 0, -2.0, 4.2, 0, 6.6)),
        (bold.middle, _outline(0, -0.2, 1.0, 0, 2.0, 4.2, 0, 6.6)),
    ]


def _outline(*coordinates: float) -> np.ndarray:
    return np.array(coordinates, np.float64).view(np.complex128)


def _taper(x: float, y: float, half: float, height: float, top_half: float) -> np.ndarray:
    return _outline(x - half, y, x + half, y, x + top_half, y + height, x - top_half, y + height)


def _peak(x: float, y: float, half: float, height: float, lit: Colour, shaded: Colour) -> list[Shape]:
    return [(lit, _taper(x, y, half, height, 0)), (shaded, _outline(x + half / 4, y, x + half, y, x, y + height))]


def _disc(x: float, y: float, half: float, half_height: float | None = None) -> np.ndarray:
    angles = np.linspace(0, math.tau, 28, endpoint=False)
    return complex(x, y) + half * np.cos(angles) + 1j * (half_height or half) * np.sin(angles)


def _dome(x: float, y: float, half: float, height: float) -> np.ndarray:
    angles = np.linspace(0, math.pi, 21)
    return complex(x, y) + half * np.cos(angles) + 1j * height * np.sin(angles)
