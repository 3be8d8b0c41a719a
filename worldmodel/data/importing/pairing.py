"""Joins two players' own recordings, where they overlap in time."""

import dataclasses
import functools
import itertools
import math
import pathlib
from collections.abc import Iterator

from worldmodel.core.errors import UserError
from worldmodel.data.importing.logs.table import text_lines
from worldmodel.data.importing.recording import EARLIEST_DATE, Recording, Track, name_key
from worldmodel.data.importing.report import Report
from worldmodel.data.importing.source import Source

# Creation times are often whole seconds, so one player's recordings may seem to overlap by this much.
CLOCK_SLACK = 2.0
BY_LOG = "the logs' clock, taking each first row to be at the first frame"
BY_VIDEO = "the videos' creation times, which can be a second off"


@dataclasses.dataclass(frozen=True)
class Solo:
    recording: Recording
    path: pathlib.Path
    seconds: float
    began: float | None
    """In Unix time."""
    clock: str
    offset: float | None

    @property
    def offset_file(self) -> str:
        return _offset_file(self.path).name


def pair(recordings: list[Recording], source: Source, report: Report) -> list[Recording]:
    folders: dict[str, list[Recording]] = {}
    for recording in recordings:
        folders.setdefault(recording.name.split("/")[0], []).append(recording)
    if len(folders) != 2:
        report.require(not report.skipped or len(folders) > 2)
        raise UserError(
            f"With --players separate, {report.source} must hold a folder for each of two players, or just their two "
            f"recordings. It holds {len(folders)}."
        )
    solos: list[list[Solo]] = [[], []]
    for own, folder in zip(solos, folders.values(), strict=True):
        for recording in folder:
            with report.skipping(recording.name):
                own.append(_solo(recording, source.root / recording.name, source))
    pairs, paired = [], set()
    for first, second, later, how in _matches(*solos, are_alone=len(recordings) == 2):
        if -second.seconds < later < first.seconds:
            note = f"Player 2 began {abs(later):.2f} s {'before' if later < 0 else 'after'} player 1, by {how}."
            one, other = first.recording, second.recording
            tracks = functools.partial(_joined, one, other, later, note)
            pairs.append(Recording(f"{one.name} + {other.name}", tracks, one.format, one.size + other.size))
            paired |= {one.name, other.name}
    for own in solos:
        report.skipped |= {
            each.recording.name: _why_alone(each, own) for each in own if each.recording.name not in paired
        }
    return pairs


def _solo(recording: Recording, path: pathlib.Path, source: Source) -> Solo:
    (track,) = recording.open()
    # A HUD tells no time, and its first row would cost a decoding of the whole video.
    footage, logged = track.footage, _log_clock(track) if source.reads_logs else None
    seconds = float(footage.moments(source.settings.fps_for(footage.fps))[-1])
    clock = BY_VIDEO if logged is None and not path.is_dir() else BY_LOG
    return Solo(recording, path, seconds, logged or footage.began, clock, _offset(_offset_file(path)))


def _offset_file(path: pathlib.Path) -> pathlib.Path:
    return path.with_name(f"{path.name if path.is_dir() else path.stem}.offset")


def _offset(file: pathlib.Path) -> float | None:
    if not file.exists():
        return None
    text = "".join(itertools.islice(text_lines(file), 8)).strip()
    try:
        if math.isfinite(seconds := float(text.replace(",", "."))):
            return seconds
    except ValueError:
        pass
    raise UserError(f"{file.name} must hold a number of seconds, such as -1.5, not {text!r:.40}.")


def _log_clock(track: Track) -> float | None:
    time = next(track.log.rows(), (None, {}))[0]
    return time if time is not None and time >= EARLIEST_DATE else None


def _matches(firsts: list[Solo], seconds: list[Solo], *, are_alone: bool) -> Iterator[tuple[Solo, Solo, float, str]]:
    """Each candidate, the seconds by which its second began after its first, and what says so."""
    by_hand, names = set(), {_name(each): each for each in seconds}
    for first in firsts:
        second = seconds[0] if are_alone and seconds else names.get(_name(first))
        if second and (given := [each.offset_file for each in (first, second) if each.offset is not None]):
            by_hand |= {first.recording.name, second.recording.name}
            yield first, second, (second.offset or 0) - (first.offset or 0), " and ".join(given)
    clocked = [
        [each for each in own if each.offset is None and each.recording.name not in by_hand and not _rival(each, own)]
        for own in (firsts, seconds)
    ]
    for first, second in itertools.product(*clocked):
        if first.began is not None and second.began is not None:
            how = " and ".join(dict.fromkeys([first.clock, second.clock]))
            yield first, second, second.began - first.began, how


def _name(solo: Solo) -> str:
    """Within its player's folder, and without its suffix."""
    return name_key("/".join([*solo.recording.name.split("/")[1:-1], solo.offset_file]))


def _rival(solo: Solo, own: list[Solo]) -> Solo | None:
    """Another of the same player's, at the same time. Then the clock tells when they were converted or copied."""
    for other in own:
        if other is solo or other.began is None or solo.began is None:
            continue
        if CLOCK_SLACK - other.seconds < other.began - solo.began < solo.seconds - CLOCK_SLACK:
            return other
    return None


def _why_alone(solo: Solo, own: list[Solo]) -> str:
    way_out = f"Give its partner the same name, and write in {solo.offset_file} how many seconds later this one began."
    if solo.offset is not None:
        return f"By {solo.offset_file}, it overlaps no recording of its name by the other player."
    if solo.began is None:
        return f"Nothing says when it began. {way_out}"
    if rival := _rival(solo, own):
        return f"By its clock it overlaps {rival.recording.name}, of the same player, so that clock is wrong. {way_out}"
    return f"None of the other player's recordings is known to overlap it. {way_out}"


def _joined(first: Recording, second: Recording, later: float, note: str) -> list[Track]:
    return [_from(first, max(later, 0.0), note), _from(second, max(-later, 0.0), note)]


def _from(recording: Recording, skip: float, note: str) -> Track:
    (track,) = recording.open()
    clock = _log_clock(track)
    return dataclasses.replace(track, log=track.log if clock is None else track.log.since(clock), note=note, skip=skip)
