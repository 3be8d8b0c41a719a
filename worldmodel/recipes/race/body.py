"""A car as a solid. Its own axes are forward, left and up, in metres."""

import functools
import math
from typing import NamedTuple

import numpy as np

from worldmodel.recipes.race import camera
from worldmodel.recipes.race.palette import Colour, Palette
from worldmodel.recipes.race.physics import CAR_LENGTH, CAR_WIDTH, Car

SIDE = 0.98
# Metres sideways for each metre up, at full lock.
LEAN = 0.1

Face = tuple[Colour, np.ndarray]


class Part(NamedTuple):
    """A convex piece. Faces that look at the camera are drawn, in order."""

    faces: range
    middle: tuple[float, float, float]


class Model(NamedTuple):
    colours: list[Colour]
    bounds: list[tuple[int, int]]
    points: np.ndarray
    normals: np.ndarray
    distances: np.ndarray
    parts: list[Part]


def draw(canvas: camera.Canvas, viewer: Car, car: Car, player: int, palette: Palette) -> None:
    model = _model(player, palette)
    forward, left, up = model.points
    seen = camera.seen_from(viewer, car.point + (forward + 1j * (left + LEAN * car.steer * up)) * car.forward)
    corners = canvas.corners(camera.projected(seen, up))
    eye = (viewer.point - camera.BEHIND * viewer.forward - car.point) / car.forward
    is_facing = (model.normals @ (eye.real, eye.imag, camera.ABOVE) > model.distances).tolist()

    def order(part: Part) -> tuple[float, float]:
        """The far wheels, the body, the near wheels, and what is on top."""
        forward, left, up = part.middle
        layer = -2 if up == 0 else 2 if up > 0.8 else 0 if abs(left) < SIDE else 1 if eye.imag / left > 1 else -1
        return layer, forward * eye.real

    for part in sorted(model.parts, key=order):
        for face in part.faces:
            if is_facing[face]:
                canvas.fill(corners[slice(*model.bounds[face])], model.colours[face])


@functools.cache
def _model(player: int, palette: Palette) -> Model:
    paint, white, nose = palette.cars[player], palette.white.light, CAR_LENGTH / 2
    painted = (paint.light, paint.dark, paint.middle, paint.middle, paint.middle)
    body = _loft(_slab(-nose + 0.2, nose, SIDE, 0.2), _slab(-nose + 0.2, nose - 0.4, SIDE, 0.7), *painted)
    body.append((white, _slab(0, nose - 0.4, 0.24, 0.7)))
    glazed = (paint.light, palette.glass, paint.middle, palette.glass, paint.middle)
    cabin = _loft(_slab(-0.85, 0.8, 0.8, 0.7), _slab(-0.6, 0.25, 0.62, 1.15), *glazed)
    cabin.append((white, _slab(-0.6, 0.25, 0.24, 1.15)))
    wing = _loft(_slab(-nose, -nose + 0.55, 1.25, 0.85), _slab(-nose, -nose + 0.55, 1.25, 1.02), *painted)
    wing.append((white, _slab(-nose, -nose + 0.55, 0.24, 1.02)))
    wheels = [_wheel(forward, side, palette) for forward in (-1.2, 1.15) for side in (-1, 1)]
    shadow = [(palette.shadow, _slab(-nose + 0.3, nose, CAR_WIDTH / 2 - 0.1, 0.0))]

    colours, bounds, outlines, normals, parts = [], [], [], [], []
    for faces in (shadow, body, cabin, wing, *wheels):
        middle = np.concatenate([outline for _, outline in faces]).mean(axis=0)
        parts.append(Part(range(len(colours), len(colours) + len(faces)), tuple(middle.tolist())))
        for colour, outline in faces:
            normal = np.cross(outline[1] - outline[0], outline[2] - outline[1])
            normals.append(-normal if normal @ (outline[0] - middle) < 0 else normal)
            bounds.append((len(outlines), len(outlines) + len(outline)))
            colours.append(colour)
            outlines += list(outline)
    distances = np.array([normal @ outlines[first] for normal, (first, _) in zip(normals, bounds, strict=True)])
    return Model(colours, bounds, np.array(outlines).T.copy(), np.array(normals), distances, parts)


def _slab(back: float, front: float, half: float, up: float) -> np.ndarray:
    return np.array([(back, half, up), (back, -half, up), (front, -half, up), (front, half, up)])


def _loft(base: np.ndarray, cap: np.ndarray, cap_colour: Colour, *side_colours: Colour) -> list[Face]:
    """The solid between two outlines, open at its base."""
    sides = np.stack([base, np.roll(base, -1, axis=0), np.roll(cap, -1, axis=0), cap], axis=1)
    return [*zip(side_colours, sides, strict=True), (cap_colour, cap)]


def _wheel(forward: float, side: int, palette: Palette) -> list[Face]:
    angles, radius = np.linspace(0, math.tau, 8, endpoint=False) + math.tau / 16, 0.46

    def ring(size: float, left: float) -> np.ndarray:
        return np.stack([forward + size * np.cos(angles), np.full(8, side * left), radius + size * np.sin(angles)], 1)

    outer = CAR_WIDTH / 2
    return [
        *_loft(ring(radius, SIDE), ring(radius, outer), *[palette.tyre] * 9),
        (palette.white.dark, ring(0.22, outer)),
    ]
