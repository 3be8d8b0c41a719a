"""Finds where a car is from its view's pixels alone: its heading by the skyline, and its place by the ground."""

import functools
import math
from collections.abc import Iterable

import cv2
import numpy as np

from worldmodel.recipes.race import camera, ground, scenery, track
from worldmodel.recipes.race.palette import DAY
from worldmodel.recipes.race.physics import Car

SKY_ROWS, SKY_COLUMNS = np.arange(17, 31, 4), np.arange(1, 170, 3)
GROUND_ROWS, GROUND_COLUMNS = np.arange(46, 120, 4), np.arange(3, camera.WIDTH, 8)
# In metres, and in pixels of the plan for each.
REACH, FINENESS = 128, 8
# A colour counts as at most this far off, since cars and trees stand in the way. A view is lost with this much of that.
FURTHEST_COLOUR, LOST = 90, 0.55
_STEPS = np.arange(-3, 4)
AROUND = (_STEPS + 1j * _STEPS[:, None]).ravel()


def located(views: Iterable[np.ndarray]) -> list[Car]:
    """Of one player's views in turn, in the usual look."""
    cars: list[Car] = []
    for view in views:
        heading = _heading(view)
        # The whole circuit is searched only if the car isn't near where it was.
        point, misfit = _best(view, heading, cars[-1].point + 0.5 * AROUND) if cars else (0j, 1.0)
        if misfit > LOST:
            point = _best(view, heading, _whole_circuit())[0]
        for step in (0.3, 0.1):
            point = _best(view, heading, point + step * AROUND)[0]
        cars.append(Car(point.real, point.imag, heading, 0.0, track.locate(point)[0]))
    return cars


def _misfits(expected: np.ndarray, seen: np.ndarray) -> np.ndarray:
    distances = np.einsum("...c->...", np.abs(expected - seen))
    return np.minimum(distances, FURTHEST_COLOUR).mean(axis=-1) / FURTHEST_COLOUR


def _heading(view: np.ndarray) -> float:
    seen = view[np.ix_(SKY_ROWS, SKY_COLUMNS)].reshape(-1, 3)
    return math.tau * int(_misfits(_skylines(), seen).argmin()) / scenery.PANORAMA_WIDTH


def _best(view: np.ndarray, heading: float, points: np.ndarray) -> tuple[complex, float]:
    at = (points[:, None] + _offsets() * np.exp(1j * heading) + REACH * (1 + 1j)) * FINENESS
    cells = at.imag.astype(int) * (2 * REACH * FINENESS) + at.real.astype(int)
    misfits = _misfits(
        _plan().take(cells, axis=0, mode="clip"), view[np.ix_(GROUND_ROWS, GROUND_COLUMNS)].reshape(-1, 3)
    )
    return complex(points[misfits.argmin()]), float(misfits.min())


@functools.cache
def _skylines() -> np.ndarray:
    canvas, lines = camera.Canvas(camera.WIDTH, camera.HEIGHT), []
    for heading in np.linspace(0, math.tau, scenery.PANORAMA_WIDTH, endpoint=False):
        scenery.draw_sky(canvas, Car(0, 0, heading, 0, 0), DAY)
        lines.append(canvas.picture()[np.ix_(SKY_ROWS, SKY_COLUMNS)].reshape(-1, 3))
    return np.array(lines, np.int16)


@functools.cache
def _plan() -> np.ndarray:
    plan = np.zeros((2 * REACH * FINENESS, 2 * REACH * FINENESS, 3), np.uint8)
    # A barrier shows further off than it stands, and would mislead.
    for patch in (each for each in ground.patches(DAY) if not np.any(each.heights)):
        corners = (np.array(patch.outline)[:, None].view(np.float64) + REACH) * FINENESS - 0.5
        cv2.fillPoly(plan, [np.rint(corners).astype(np.int32)], patch.colour)
    return plan.reshape(-1, 3).astype(np.int16)


@functools.cache
def _offsets() -> np.ndarray:
    """From a car to the ground at each of the pixels that are read."""
    depths = np.linspace(camera.HORIZON_DEPTH, camera.NEAREST, 1000)
    depth = np.interp(GROUND_ROWS + 0.5, camera.projected(depths + 0j).imag, depths)[:, None]
    left = (camera.WIDTH / 2 - GROUND_COLUMNS - 0.5) * depth / camera.FOCAL_LENGTH
    return (depth - camera.BEHIND + 1j * left).ravel()


@functools.cache
def _whole_circuit() -> np.ndarray:
    return np.array([track.place(along, left) for along in range(int(track.LAP)) for left in range(-10, 11)])
