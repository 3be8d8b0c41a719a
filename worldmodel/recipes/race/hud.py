"""The strip along the bottom of a view: the car's speed, and the action that led to this frame."""

from typing import Literal, NamedTuple

from worldmodel.recipes.race.camera import HEIGHT, WIDTH, Canvas
from worldmodel.recipes.race.palette import DAY, Colour, Palette
from worldmodel.recipes.race.physics import FASTEST, Car

TOP = (HEIGHT - 8) / HEIGHT


class Gauge(NamedTuple):
    kind: Literal["lamp", "bar", "centred bar"]
    """A bar fills from the left. A centred bar fills from the middle, leftwards for values below 0."""
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, as fractions of the frame."""
    lit: Colour
    unlit: Colour
    full: float = 1.0
    """The value that lights it to its end."""


def gauges(palette: Palette) -> dict[str, Gauge]:
    def cells(first: int, count: int) -> tuple[float, float, float, float]:
        return 8 * first / WIDTH, TOP + 1 / HEIGHT, 8 * (first + count) / WIDTH, 1 - 1 / HEIGHT

    return {
        "speed": Gauge("bar", cells(1, 8), palette.speed, palette.unlit, FASTEST),
        "steer": Gauge("centred bar", cells(10, 8), palette.steer, palette.unlit),
        "brake": Gauge("lamp", cells(19, 2), palette.brake, palette.unlit),
        "throttle": Gauge("lamp", cells(21, 2), palette.throttle, palette.unlit),
    }


GAUGES = gauges(DAY)


def draw(canvas: Canvas, car: Car, palette: Palette) -> None:
    canvas.box(0, TOP * HEIGHT, WIDTH, HEIGHT, palette.panel)
    for name, gauge in gauges(palette).items():
        left, top, right, bottom = (side * size for side, size in zip(gauge.box, (WIDTH, HEIGHT) * 2, strict=True))
        canvas.box(left, top, right, bottom, gauge.unlit)
        start = (left + right) / 2 if gauge.kind == "centred bar" else left
        value = getattr(car, name)
        end = start + (right - start) * (abs(value) if gauge.kind == "bar" else value) / gauge.full
        canvas.box(min(start, end), top, max(start, end), bottom, gauge.lit)
