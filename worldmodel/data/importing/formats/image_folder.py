"""A folder of pictures and its log, which either names each row's picture or follows their numbers."""

import array
import dataclasses
import datetime
import itertools
import pathlib
import re
from collections.abc import Iterator, Sequence

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.registry import register
from worldmodel.data.importing.importer import Importer
from worldmodel.data.importing.logs import LogFile
from worldmodel.data.importing.recording import EARLIEST_DATE, Alignment, Footage, Log, Recording, Track, name_key
from worldmodel.data.importing.screens import NO_LOG, screen_recording
from worldmodel.data.importing.source import Source
from worldmodel.data.importing.stills import stills
from worldmodel.data.importing.timing import gaps, typical_rate

NUMBERED = re.compile(r".*?(\d+)\D*\.(png|jpe?g|bmp)", re.IGNORECASE)
# As Udacity's simulator names them.
DATED = re.compile(r"(20\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D(\d{3}|\d{6})\D*")
SLOWEST_FPS, FASTEST_FPS = 0.2, 1000


@register("image-folder")
class ImageFolder(Importer):
    title = "pictures and log"
    reads_screens = True
    reads_variables = True

    def recognises(self, path: pathlib.Path, source: Source) -> bool:
        return path.is_dir() and len(_pictures(path, source)) > 1

    def recordings(self, path: pathlib.Path, source: Source) -> Iterator[Recording]:
        def track(file: LogFile | None) -> Track:
            if file is not None and file.cameras:
                return _named(path, file, source)
            return _numbered(path, NO_LOG if file is None else file.log(), source)

        yield screen_recording(path, source, track)


def _pictures(folder: pathlib.Path, source: Source) -> list[tuple[int, pathlib.Path]]:
    return [(int(found[1]), path) for path in source.listing(folder) if (found := NUMBERED.fullmatch(path.name))]


def _named(folder: pathlib.Path, file: LogFile, source: Source) -> Track:
    camera, note = source.settings.camera_among(file.cameras)
    present, rows = source.named_pictures(folder, file), file.pictures(camera)
    kept = [(at, path) for at, (_, name, _) in enumerate(rows) if (path := present.get(name))]
    # A log may be faster than its pictures, and name each several times.
    firsts = [next(run) for _, run in itertools.groupby(enumerate(kept), key=lambda each: each[1][1])]
    if len(firsts) < 2:
        raise UserError(
            f"Fewer than two of the pictures that its log names under {camera} are in it. "
            f"To pair rows and pictures by their order, give import --columns {camera}=ignore."
        )
    positions, paths = np.array([row for row, _ in firsts]), [path for _, (_, path) in firsts]
    log, footage = file.log([rows[at][2] for at, _ in kept]), stills(len(paths), paths.__getitem__)
    # A step is lost with a row whose picture is missing, and with a picture whose row is.
    is_lost = np.diff(np.array([at for _, (at, _) in firsts]) - positions) > 0
    if len(patterns := {_pattern(path) for path in paths}) == 1:
        places = {path: at for at, path in enumerate(p for p in source.listing(folder) if _pattern(p) in patterns)}
        is_lost |= np.diff([places[path] for path in paths]) > 1
    times = np.array([rows[at][0] for _, (at, _) in firsts], float)
    times = _dates(paths) if np.isnan(times[0]) else times
    if np.median(np.diff(times)) > 0:
        footage = _timed(footage, times, log)
    elif len(patterns) == 1:
        is_lost |= _jumps(paths)
    return Track(footage, log, note, alignment=Alignment(None, positions, np.flatnonzero(is_lost)))


def _pattern(path: pathlib.Path) -> str:
    return re.sub(r"\d+", "0", name_key(path.name))


def _dates(paths: Sequence[pathlib.Path]) -> np.ndarray:
    """When each was taken, if its name says so."""
    try:
        parts = [found.groups() for path in paths if (found := DATED.search(path.stem))]
        dates = [datetime.datetime.fromisoformat("{}-{}-{}T{}:{}:{}.{}Z".format(*each)).timestamp() for each in parts]
    except ValueError:
        dates = []
    return np.array(dates) if len(dates) == len(paths) else np.full(len(paths), np.nan)


def _jumps(paths: Sequence[pathlib.Path]) -> np.ndarray:
    """Where the one number that differs among the names, be it a count or a time, skips ahead."""
    numbers = np.diff(np.array([re.findall(r"\d+(?:\.\d+)?", path.stem) for path in paths], float), axis=0)
    steps = numbers[:, np.count_nonzero(numbers, axis=0).argmax()]
    return steps > 1 if np.median(steps) == 1 else gaps(np.cumsum([0, *steps]))


def _timed(footage: Footage, times: np.ndarray, log: Log) -> Footage:
    """A row for each picture says when it was taken."""
    fps = typical_rate(times)
    if not SLOWEST_FPS <= fps <= FASTEST_FPS:
        raise UserError(
            f"By {log.name}, its pictures are {np.median(np.diff(times)):g} seconds apart. "
            "If its time is in milliseconds, give import --columns NAME=time_ms."
        )
    taken = np.append(times, times[-1] + 1 / fps)[: footage.count] - times[0]
    return dataclasses.replace(footage, fps=fps, times=taken, began=times[0] if times[0] >= EARLIEST_DATE else None)


def _numbered(folder: pathlib.Path, log: Log, source: Source) -> Track:
    # A recorder that is killed may leave an empty file.
    pictures = [each for each in _pictures(folder, source) if each[1].stat().st_size]
    numbers, paths = zip(*pictures, strict=True)
    footage = stills(len(paths), paths.__getitem__)
    times = np.array(array.array("d", (np.nan if time is None else time for time, _ in log.rows())))
    is_timed, steps = len(times) > 0 and not (np.isnan(times[0]) or log.counter), np.diff(numbers)
    if np.array_equal(times, numbers):
        return Track(footage, log)
    # The log may be a row longer or shorter, so a picture that is lost in the middle would go unseen. Numbers that
    # are times are uneven anyway, and so are those of pictures that each have a timed row.
    are_counted = np.median(steps) == steps.min() > 0 and not (steps % steps.min()).any() and not is_timed
    if (len(times) != len(paths) or are_counted) and (steps != steps.min()).any():
        place = int(np.argmax(steps != steps.min()))
        raise UserError(f"The numbers jump from {paths[place].name} to {paths[place + 1].name}. A picture is missing.")
    if not is_timed:
        return Track(footage, log)
    if abs(len(times) - len(paths)) <= 1 and len(times) > 1 and not log.has_events:
        return Track(_timed(footage, times, log) if np.median(np.diff(times)) else footage, log, alignment=Alignment())
    if source.settings.fps is None:
        raise UserError(
            f"{log.name} has {len(times)} timed rows for {len(paths)} pictures, which keep no time. "
            "Give their rate with import --fps."
        )
    return Track(footage, log)
