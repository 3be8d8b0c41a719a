"""Reads controls and variables from the lamps, bars and digits in the pictures."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.variables import LARGEST
from worldmodel.data.importing.digits import Font, cells
from worldmodel.data.importing.hud_file import Indicator
from worldmodel.data.importing.recording import Footage, Log, Row, Series, Track

# Colours within this share of the way from unlit to lit count as the one or the other.
NOISE = 0.25
# A few unclear frames are to be expected, from a fade or a menu.
UNCLEAR_SHARE = 0.02
# Of a step: a bar that ends further than this from every step is unclear.
OFF_STEP = 0.35
BLOCK_FRAMES = 128


class Readings:
    """What one indicator of one view showed in each frame."""

    def __init__(self, indicator: Indicator, view: Footage) -> None:
        self.indicator, self.values = indicator, np.zeros(view.count, np.float32)
        self._unclear, self._first_unclear = 0, ""
        left, top, right, bottom = np.multiply(indicator.box, view.size * 2).tolist()
        # Compression blurs a box's rim into what surrounds it, so only a bar's length is taken whole.
        is_bar = indicator.kind != "lamp"
        self._window = (
            _span(top, bottom, view.size[1], is_whole=is_bar and indicator.is_upright),
            _span(left, right, view.size[0], is_whole=is_bar and not indicator.is_upright),
        )

    def strip(self, picture: np.ndarray) -> np.ndarray:
        """The colours along the indicator, from its left or its bottom."""
        box = picture[self._window]
        return box.mean(1, np.float32)[::-1] if self.indicator.is_upright else box.mean(0, np.float32)

    def add(self, first: int, strips: np.ndarray) -> None:
        indicator = self.indicator
        is_count = indicator.variable is not None and indicator.variable.kind == "count"
        strips = _middles(strips, indicator.steps or 1) if is_count else strips
        contrast = np.subtract(indicator.lit, indicator.unlit, dtype=np.float32)
        colours = strips - np.array(indicator.unlit, np.float32)
        shares = (colours * contrast).sum(-1) / np.square(contrast).sum()
        lit = np.clip((shares - NOISE) / (1 - 2 * NOISE), 0, 1)
        values, length = lit.mean(1), lit.shape[1]
        drawn = (values[:, None] > 0.5) if indicator.kind == "lamp" else lit
        misfit = np.linalg.norm(colours - drawn[..., None] * contrast, axis=-1).mean(1) / np.linalg.norm(contrast)
        is_unclear = misfit > NOISE
        if indicator.kind == "centred bar":
            unsigned, values = 2 * values, 2 * (lit * np.sign(np.arange(length) - (length - 1) / 2)).mean(1)
            is_unclear |= unsigned - np.abs(values) > NOISE
        if is_count:
            is_unclear |= ((shares > OFF_STEP) & (shares < 1 - OFF_STEP)).any(1)
        elif indicator.steps:
            is_unclear |= np.abs(values * indicator.steps - np.rint(values * indicator.steps)) > OFF_STEP
        steps = 1 if indicator.kind == "lamp" else indicator.steps
        # Adding 0 turns -0 into 0.
        values = np.rint(values * steps) / steps + 0 if steps else values
        self.values[first : first + len(values)] = (shares > 0.5).sum(1) if is_count else values
        if is_unclear.any() and not self._unclear:
            frame = int(is_unclear.argmax())
            colour = bytes(np.median(strips[frame], 0).round().astype(np.uint8)).hex()
            self._first_unclear = f"first in frame {first + frame:,}, where its box is mostly #{colour}"
        self._unclear += int(is_unclear.sum())

    def doubts(self) -> Iterator[str]:
        if self.indicator.variable and self.values.min() == self.values.max():
            yield f"was always {self.values[0]:g}. If it changed, check its box and its colours."
        elif not self.values.any():
            yield "never lit. If it was used, check its box and its colours."
        elif self.values.min() == self.values.max():
            yield "was lit all the time. Check its box and its colours."
        if (share := self._unclear / len(self.values)) > UNCLEAR_SHARE:
            yield (
                f"was unclear in {share:.0%} of the frames, {self._first_unclear}. "
                f"Check its box{', its steps' * bool(self.indicator.steps)} and its colours."
            )


class Numbers:
    """What one indicator of digits showed in each frame, which is NaN where they can't be read."""

    def __init__(self, indicator: Indicator, font: Font, view: Footage) -> None:
        self.indicator, self._font, self.values = indicator, font, np.zeros(view.count, np.float32)

    def strip(self, picture: np.ndarray) -> np.ndarray:
        return cells(picture, self.indicator.box, self._font.places, self.indicator.lit, self.indicator.unlit)

    def add(self, first: int, strips: np.ndarray) -> None:
        values = self._font.read(strips)
        if (values > LARGEST).any():
            raise UserError(f"In its HUD, {self.indicator.name} passes {LARGEST:,}, which is a variable's limit.")
        self.values[first : first + len(values)] = values
        if first + len(values) == len(self.values) and np.isnan(self.values).all():
            raise UserError(f"In its HUD, {self.indicator.name} {next(self.doubts())}")

    def doubts(self) -> Iterator[str]:
        if len(unread := np.flatnonzero(np.isnan(self.values))):
            lacking = ", ".join(digit for digit in "0123456789" if digit not in self._font.glyphs)
            advice = f"Its examples have no {lacking}." if lacking else "If it is shown there, check its box."
            yield f"can't be read in {len(unread):,} frame(s), first in frame {unread[0]:,}. {advice}"


def _readings(indicator: Indicator, view: Footage) -> Readings | Numbers:
    return Numbers(indicator, indicator.font, view) if indicator.font else Readings(indicator, view)


def _middles(strips: np.ndarray, steps: int) -> np.ndarray:
    """The colour in the middle half of each step, since hearts and the like have gaps between them."""
    points = (np.arange(steps)[:, None] + np.linspace(0.3, 0.7, 5)) * strips.shape[1] / steps
    return strips[:, points.astype(int)].mean(2)


def _span(start: float, stop: float, side: int, *, is_whole: bool) -> slice:
    margin = 0 if is_whole else (stop - start) / 4
    first = min(round(start + margin), side - 1)
    return slice(first, max(round(stop - margin), first + 1))


@dataclasses.dataclass
class Hud:
    """Of one recording. Its pictures are read once, when a log is first asked for, however often it is opened."""

    indicators: Sequence[Indicator]
    _players: list[list[Readings | Numbers]] | None = None

    def added_to(self, tracks: Sequence[Track]) -> list[Track]:
        """Each player's, with the HUD's variables, and with its controls in place of the log's if it has any."""
        views = [track.footage for track in tracks]
        return [self._added_to(track, views, player) for player, track in enumerate(tracks)]

    def _added_to(self, track: Track, views: Sequence[Footage], player: int) -> Track:
        controls = [each.control for each in self.indicators if not each.variable]

        def rows() -> Iterator[Row]:
            # A frame shows the action that led to it, which is the row of the frame before.
            columns = (map(float, each.values[1:]) for each in self._read(views)[player] if not each.indicator.variable)
            names = [control.name for control in controls]
            for values in zip(*columns, strict=True):
                yield None, dict(zip(names, values, strict=True))

        def notes() -> list[str]:
            whose, readings = f"player {player + 1}'s" if views[1:] else "the", self._read(views)[player]
            doubts = [f"In {whose} HUD, {each.indicator.name} {doubt}" for each in readings for doubt in each.doubts()]
            return [*track.log.notes(), *doubts]

        def variables() -> Series:
            return {
                variable: each.values for each in self._read(views)[player] if (variable := each.indicator.variable)
            }

        log = Log("Its HUD", rows, controls) if controls else track.log
        return dataclasses.replace(track, log=dataclasses.replace(log, notes=notes), variables=variables)

    def _read(self, views: Sequence[Footage]) -> list[list[Readings | Numbers]]:
        if self._players is None:
            players, count = (
                [[_readings(indicator, view) for indicator in self.indicators] for view in views],
                views[0].count,
            )
            moments = zip(*(view.read(np.arange(count), view.size) for view in views), strict=True)
            for first in range(0, count, BLOCK_FRAMES):
                strips: dict[Readings | Numbers, list[np.ndarray]] = {each: [] for player in players for each in player}
                for _ in range(min(BLOCK_FRAMES, count - first)):
                    for player, picture in zip(players, next(moments), strict=True):
                        for each in player:
                            strips[each].append(each.strip(picture))
                for each, block in strips.items():
                    each.add(first, np.array(block))
            self._players = players
        return self._players
