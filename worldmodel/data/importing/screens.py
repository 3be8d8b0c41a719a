"""A recording of a screen, which may be split between two players. Its controls are in a log or in its HUD."""

import dataclasses
import pathlib
from collections.abc import Callable, Iterator

import numpy as np

from worldmodel.data.importing.hud import Hud
from worldmodel.data.importing.logs import LogFile
from worldmodel.data.importing.recording import Footage, Log, Recording, Track
from worldmodel.data.importing.settings import Size
from worldmodel.data.importing.source import Source

NO_LOG = Log("", lambda: iter(()))


def screen_recording(path: pathlib.Path, source: Source, track: Callable[[LogFile | None], Track]) -> Recording:
    """`track` gives the whole screen with that log, which a HUD of controls does without."""
    axis, hud = source.settings.split_axis, Hud(source.indicators)
    players = [None] if axis is None else [1, 2]
    log = source.log_for(path) if source.reads_logs else None

    def tracks() -> list[Track]:
        whole = [track(log and source.log_file(log, player)) for player in players]
        views = [whole[0].footage] if axis is None else _Halves(whole[0].footage, axis).views()
        own = [dataclasses.replace(each, footage=view) for each, view in zip(whole, views, strict=True)]
        return hud.added_to(own) if source.indicators else own

    return Recording("", tracks)


class _Halves:
    """The two views are read in step, with the same numbers and size, and so share one decoding."""

    def __init__(self, screen: Footage, axis: int) -> None:
        self._screen, self._axis = screen, axis
        self._picture = np.empty(0)

    def views(self) -> list[Footage]:
        width, height = self._screen.size
        size = (width // 2, height) if self._axis else (width, height // 2)
        return [dataclasses.replace(self._screen, size=size, read=read) for read in (self._first, self._second)]

    def _first(self, numbers: np.ndarray, size: Size) -> Iterator[np.ndarray]:
        width, height = size
        for picture in self._screen.read(numbers, (2 * width, height) if self._axis else (width, 2 * height)):
            first, self._picture = np.split(picture, 2, self._axis)
            yield first

    def _second(self, numbers: np.ndarray, _: Size) -> Iterator[np.ndarray]:
        return (self._picture for _ in numbers)
