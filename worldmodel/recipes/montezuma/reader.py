"""Reads the room from one picture, by colour, so that it also works on a model's soft ones.

Places are in the console's own pixels, of which the picture has 160×210, from the top left.
"""

from typing import NamedTuple

import cv2
import numpy as np

from worldmodel.pictures import Picture, resized

WIDTH, HEIGHT = 160, 210
ROOM = np.s_[50:181]
# How far the player's red stands above the other channels, out of 255, and how far that of yellow things does.
FULL_RED, YELLOW_RED = 128, 30
# Areas in pixels of full red, and the spread of its rows. A fallen player is short, and a puff of smoke is faint.
LEAST_BODY, LEAST_LIVING_BODY, LEAST_LIVING_SPREAD = 4, 25, 2.35
LEAST_SKULL = 20
KEY, BELT = np.s_[99:106, 13:20], np.s_[140, 60:100]
# Each door's top and its bottom. The player is too short to be taken for both.
DOORS = [(np.s_[54:62, left : left + 4], np.s_[84:92, left : left + 4]) for left in (20, 136)]
HAT_BRIMS = [np.s_[18:20, left + 1 : left + 6] for left in range(56, 96, 8)]
DIGITS = [np.s_[6:14, left : left + 6] for left in (80, 88, 96)]
# The only ones that this room's scores have, as six bits a row.
GLYPHS = {
    " ": [0] * 8,
    "0": [14, 27, 27, 27, 27, 27, 31, 14],
    "1": [6, 14, 6, 6, 6, 6, 15, 15],
    "4": [6, 6, 14, 10, 26, 31, 63, 6],
}
MOST_SMUDGE = 0.2
ILLEGIBLE = -1

_GLYPHS = np.array(list(GLYPHS.values()))[..., None] >> np.arange(6)[::-1] & 1


class Reading(NamedTuple):
    players: int
    x: float
    y: float
    """The middle of the largest player's red. Not a number if there is none."""
    is_alive: bool
    skull_x: float
    has_key_hanging: bool
    doors: tuple[bool, bool]
    """Whether the left and the right are shut."""
    score: int
    lives: int
    belt: np.ndarray
    """Which of its marks are lit."""


def read(view: Picture) -> Reading:
    small = resized(view, WIDTH, HEIGHT).astype(np.float32)
    red, green, blue = np.moveaxis(small, -1, 0)
    bodies = _bodies((red - np.maximum(green, blue))[ROOM])
    area, x, y, spread = max(bodies, default=(0, np.nan, np.nan, 0))
    _, skull = np.nonzero(small[ROOM].min(axis=-1) > 150)
    key, *doors = (all((red - blue)[part].mean() > 30 for part in thing) for thing in ([KEY], *DOORS))
    return Reading(
        len(bodies),
        x,
        y + ROOM.start,
        area >= LEAST_LIVING_BODY and spread >= LEAST_LIVING_SPREAD,
        float(skull.mean()) if len(skull) >= LEAST_SKULL else np.nan,
        key,
        (doors[0], doors[1]),
        _score(blue / 236),
        _lives(red),
        green[BELT] > 80,
    )


def _bodies(redness: np.ndarray) -> list[tuple[float, float, float, float]]:
    """The area of each, its middle, and the spread of its rows."""
    shares = np.clip((redness - YELLOW_RED) / (FULL_RED - YELLOW_RED), 0, 1)
    count, labels = cv2.connectedComponents(cv2.dilate((shares > 0.1).astype(np.uint8), np.ones((5, 5), np.uint8)))
    bodies = []
    for rows, columns in (np.nonzero(labels == label) for label in range(1, count)):
        if (area := (weights := shares[rows, columns]).sum()) >= LEAST_BODY:
            x, y = weights @ columns / area, weights @ rows / area
            bodies.append((area, x, y, np.sqrt(weights @ (rows - y) ** 2 / area)))
    return bodies


def _score(whiteness: np.ndarray) -> int:
    errors = np.array([np.abs(whiteness[place] - _GLYPHS).mean(axis=(1, 2)) for place in DIGITS])
    text = "".join(list(GLYPHS)[at] for at in errors.argmin(axis=1)).lstrip()
    return int(text) if text.isdigit() and errors.min(axis=1).max() < MOST_SMUDGE else ILLEGIBLE


def _lives(red: np.ndarray) -> int:
    hats = [bool(red[place].mean() > 100) for place in HAT_BRIMS]
    return sum(hats) if hats == sorted(hats, reverse=True) else ILLEGIBLE
