"""Reads a number whose digits are evenly spaced, by their likeness to those of some examples."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from PIL import Image

# Each digit's place is scaled to this, so an example need not be as large as the footage.
WIDTH, HEIGHT = 8, 12
# Two places are alike if no point differs by this share of the way from unlit to lit. An 8 is a 0 but for one stroke.
ALIKE = 0.4
BLANK = " "
# Video blurs hue over a thin stroke and keeps its brightness, so that counts for this much more.
LUMA, LUMA_WEIGHT = np.array([0.299, 0.587, 0.114], np.float32), 100


def cells(
    picture: np.ndarray, box: Sequence[float], places: int, lit: Sequence[int], unlit: Sequence[int]
) -> np.ndarray:
    """How lit each point of each place is. `box` is in fractions of the picture."""
    left, top, right, bottom = np.multiply(box, picture.shape[1::-1] * 2).round(6).tolist()
    x, y, contrast = int(left), int(top), np.subtract(lit, unlit, dtype=np.float32)
    colours = picture[y : math.ceil(bottom), x : math.ceil(right)] - np.array(unlit, np.float32)
    weights = contrast + LUMA_WEIGHT * LUMA * (LUMA @ contrast)
    shares = Image.fromarray(np.clip(colours @ weights / (contrast @ weights), 0, 1))
    scaled = shares.resize(
        (places * WIDTH, HEIGHT), Image.Resampling.BILINEAR, (left - x, top - y, right - x, bottom - y)
    )
    return np.reshape(np.hsplit(np.asarray(scaled), places), (places, -1))


@dataclasses.dataclass(frozen=True)
class Font:
    places: int
    glyphs: Mapping[str, str]
    """Each digit's points as hexadecimal bytes, since a store keeps them to tell if its HUD file has changed."""

    @classmethod
    def learn(cls, examples: Mapping[str, tuple[np.ndarray, int]]) -> Self:
        """From each example's cells and its number. It raises a ValueError with the cause."""
        seen: dict[str, list[np.ndarray]] = {}
        for name, (places, value) in examples.items():
            filled = places[places.max(1) >= ALIKE]
            if len(filled) < len(str(value)):
                raise ValueError(f"{name} has {len(filled)} lit digit(s), too few for {value}. Check box and colours")
            for digit, cell in zip(str(value).zfill(len(filled)), filled, strict=True):
                seen.setdefault(digit, []).append(cell)
        glyphs = {digit: np.rint(255 * np.mean(seen[digit], 0)).astype(np.uint8).data.hex() for digit in sorted(seen)}
        font = cls(len(next(iter(examples.values()))[0]), glyphs)
        for name, (places, value) in examples.items():
            if font.read(places[None])[0] != value:
                raise ValueError(
                    f"the examples disagree, and {name} does not read as {value}. Check their numbers, and that the "
                    "box divides evenly among the digits"
                )
        return font

    def read(self, frames: np.ndarray) -> np.ndarray:
        """The number in each frame's cells. It is NaN unless each place is like just one digit, or is blank."""
        glyphs = np.array([[0] * WIDTH * HEIGHT, *map(list, map(bytes.fromhex, self.glyphs.values()))]) / 255
        are_alike = np.abs(frames[:, :, None] - glyphs).max(-1) < ALIKE
        signs = np.where(are_alike.sum(-1) == 1, np.array([BLANK, *self.glyphs])[are_alike.argmax(-1)], "?")
        return np.array([float(text) if re.fullmatch(r" *\d+ *", text) else math.nan for text in map("".join, signs)])
