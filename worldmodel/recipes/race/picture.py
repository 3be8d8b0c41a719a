"""Draws what each player sees."""

import functools
import math
from collections.abc import Callable

import numpy as np
from jaxtyping import UInt8

from worldmodel.recipes.race import boards, body, camera, ground, hud, scenery
from worldmodel.recipes.race.grand_prix import GrandPrix
from worldmodel.recipes.race.palette import DAY, Palette
from worldmodel.recipes.race.physics import BURST_FRAMES, Car, State

# In metres. It shrinks as it ages, so one picture tells how long it has left.
BURST_RADII, BURST_HEIGHT = (1.1, 1.7), 0.8
_STAR = np.resize([1.0, 0.56, 0.86, 0.56], 16) * np.exp(1j * np.linspace(0, math.tau, 16, endpoint=False) + 0.2j)


def render(
    state: State | GrandPrix, size: tuple[int, int] = (camera.WIDTH, camera.HEIGHT), palette: Palette = DAY
) -> UInt8[np.ndarray, "2 height width 3"]:
    """Red's view and blue's. `size` is width and height."""
    canvas, cars, views = camera.Canvas(*size), state if isinstance(state, State) else state.cars, []
    for player, viewer in enumerate(cars):
        _draw(canvas, cars, viewer, palette)
        if isinstance(state, GrandPrix):
            boards.draw(canvas, state, player, palette)
        views.append(canvas.picture())
    return np.stack(views)


def _draw(canvas: camera.Canvas, state: State, viewer: Car, palette: Palette) -> None:
    layers: list[tuple[float, Callable[[], None]]] = [
        (camera.HORIZON_DEPTH, functools.partial(ground.draw, canvas, viewer, palette)),
        *((prop.depth, functools.partial(prop.draw, canvas)) for prop in scenery.props(viewer, palette)),
    ]
    for player, car in enumerate(state):
        if (depth := float(camera.seen_from(viewer, car.point).real)) > camera.NEAREST:
            layers.append((depth, functools.partial(body.draw, canvas, viewer, car, player, palette)))
    scenery.draw_sky(canvas, viewer, palette)
    for _, draw in sorted(layers, key=lambda layer: -layer[0]):
        draw()
    if viewer.colliding:
        seen = camera.seen_from(viewer, (state.red.point + state.blue.point) / 2)
        radius = np.interp(viewer.colliding, (1, BURST_FRAMES), BURST_RADII) * camera.FOCAL_LENGTH / seen.real
        for share, colour in ((1.0, palette.burst), (0.36, palette.white.light)):
            canvas.fill(canvas.corners(camera.projected(seen, BURST_HEIGHT) + share * radius * _STAR), colour)
    hud.draw(canvas, viewer, palette)
