"""The first pass: checks every recording without decoding it, and settles the spec that they will share."""

import array
import collections
import dataclasses
import functools
import itertools
import marshal
import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Control, Spec
from worldmodel.core.variables import Variable
from worldmodel.data.importing.alignment import RowTimes, align
from worldmodel.data.importing.controls import MOVEMENT, Stats, infer, tally, together
from worldmodel.data.importing.recording import Alignment, Log, Recording, Row, Track, batched
from worldmodel.data.importing.report import Report
from worldmodel.data.importing.resampling import MAX_SPEED_UP, Sampling, resample, sustained_rate
from worldmodel.data.importing.settings import (
    LARGEST,
    MAX_CONTROLS,
    MAX_PLAYERS,
    Settings,
    Size,
    require_storable,
    show,
)
from worldmodel.data.importing.variables import at_frames
from worldmodel.progress import progress_bar

Item = TypeVar("Item")


@dataclasses.dataclass(frozen=True)
class Scan:
    recording: Recording
    players: int
    size: Size
    fps: float | None
    """The highest at which no frame is shown twice."""
    seconds: float
    alignments: Sequence[Alignment]
    rows: int
    stats: dict[str, Stats]
    declared: Sequence[Control]
    variables: Sequence[Variable]
    checksum: str
    """Of its logs, its length and its file's size. A resume tells by it that the recording has not changed."""

    def open(self, fps: float, settings: Settings) -> tuple[list[tuple[Track, Sampling]], list[str]]:
        """For each player, and notes on what is left out at this rate."""
        tracks = [
            dataclasses.replace(
                track,
                log=track.log.since(alignment.origin),
                variables=functools.partial(at_frames, track, alignment, fps),
            )
            for track, alignment in zip(self.recording.open(), self.alignments, strict=True)
        ]
        samplings, notes = resample(tracks, self.alignments, fps, settings)
        return list(zip(tracks, samplings, strict=True)), notes


def scan(recordings: list[Recording], settings: Settings, report: Report) -> list[Scan]:
    scans = []
    with progress_bar("reading HUDs" if settings.hud else "reading logs", len(recordings)) as progress:
        for done, recording in enumerate(recordings, 1):
            with report.skipping(recording.name):
                scans.append(_scan(recording, settings, report))
            progress(done, "")
    return scans


def _scan(recording: Recording, settings: Settings, report: Report) -> Scan:
    tracks = recording.open()
    _require_alike(tracks, settings)
    footage = tracks[0].footage
    rate = min(filter(None, (sustained_rate(track, settings) for track in tracks)), default=None)
    fps, checksum = settings.fps_for(rate), (footage.count + recording.size) % 2**32
    stats, total, alignments, series = {}, 0, [], {}
    for track in tracks:
        rows, own, checksum = _read(track.log, checksum)
        alignment = align(track, rows, fps, settings)
        series = at_frames(track, alignment, fps)
        for values in series.values():
            checksum = zlib.crc32(values.tobytes(), checksum)
        unknown = np.flatnonzero(np.isnan(list(series.values())).any(axis=0))
        alignments.append(dataclasses.replace(alignment, unknown=unknown))
        stats, total = together([stats, own]), total + len(rows.times)
        if track.skip is not None:
            checksum = _extended(checksum, (track.skip, track.footage.count))
    if len(segments := resample(tracks, alignments, fps, settings)[0][0].segments) > 1:
        checksum = _extended(checksum, list(segments))

    name, notes = recording.name, [each.note for each in alignments]
    notes += [note for track in tracks for note in (track.note, *track.log.notes())]
    if settings.fps is None and rate is None:
        notes.append(f"It keeps no frame rate, so it plays at {fps:g} fps. --fps sets another.")
    elif settings.fps is None and all(rate != track.footage.fps for track in tracks):
        notes.append(f"Its frames come unevenly, so it was taken at {fps:g} fps. --hold-gaps repeats frames instead.")
    report.note(name, notes)
    for reading in filter(None, dict.fromkeys(track.log.reading for track in tracks)):
        report.readings[reading].append(name)
    seconds = min(float(track.footage.moments(fps)[-1]) - (track.skip or 0) for track in tracks)
    declared, variables, digest = tracks[0].log.declared, list(series), f"{checksum:08x}"
    return Scan(
        recording, len(tracks), footage.size, rate, seconds, alignments, total, stats, declared, variables, digest
    )


def _require_alike(tracks: Sequence[Track], settings: Settings) -> None:
    counts, size = [track.footage.count for track in tracks], tracks[0].footage.size
    if len(tracks) > MAX_PLAYERS:
        raise UserError(f"It has {len(tracks)} players, over the limit of {MAX_PLAYERS}.")
    if max(counts) - min(counts) > 1 and tracks[0].skip is None:
        raise UserError(f"Its players have {', '.join(map(str, counts))} frames, and should all have as many.")
    odd = [track.footage.size for track in tracks if not _is_shaped_like(track.footage.size, size)]
    if odd and not settings.size:
        raise UserError(f"Its players are {show(size)} and {show(odd[0])}. With --size, both are stretched.")


def _read(log: Log, checksum: int) -> tuple[RowTimes, dict[str, Stats], int]:
    times, stats, last, has_repeats = array.array("d"), {}, None, False
    for block in batched(log.rows()):
        stats = together([stats, _tallied(block, log.name, len(times))])
        _require_few(stats)
        times.extend(math.nan if time is None else time for time, _ in block)
        # The number of a row's frame is no part of what was played.
        checksum = _extended(checksum, [(None, values) for _, values in block] if log.counter else block)
        for _, values in block:
            if values == last and not has_repeats:
                has_repeats = not any(value and MOVEMENT.fullmatch(name) for name, value in values.items())
            last = values
    is_analogue = not all(each.is_whole for each in stats.values())
    # A pointer's place or a weapon's number is never 0, and so is not held.
    held = [stats[name] for name, value in (last or {}).items() if value and not MOVEMENT.fullmatch(name)]
    ends_held = any(each.low <= 0 or each.high <= 1 for each in held)
    rows = RowTimes(np.array(times), has_repeats=has_repeats, is_analogue=is_analogue, ends_held=ends_held)
    return rows, stats, checksum


def _extended(checksum: int, value: Any) -> int:
    return zlib.crc32(marshal.dumps(value, 2), checksum)


def _tallied(block: list[Row], log: str, rows_before: int) -> dict[str, Stats]:
    stats = tally([values for _, values in block])
    for name, each in stats.items():
        if not -LARGEST < each.low <= each.high < LARGEST:
            row = next(row for row, (_, values) in enumerate(block, 1) if not abs(values.get(name, 0)) < LARGEST)
            raise UserError(f"{log}, row {rows_before + row}: {name} needs a finite number, below {LARGEST:g}.")
    return stats


def _require_few(stats: dict[str, Stats]) -> None:
    if len(stats) > MAX_CONTROLS:
        raise UserError(
            f"There are over {MAX_CONTROLS} controls, which is the limit. The last is {list(stats)[-1]!r:.40}. "
            "Leave out the columns that are not controls, with import --columns NAME=ignore."
        )


def choose_spec(scans: list[Scan], settings: Settings, report: Report) -> Spec:
    """The players, size and rate that most of the footage has, and the controls of all that fits them."""
    players = _commonest((each.players, each.seconds) for each in scans)
    scans = [each for each in scans if each.players == players]
    native = _commonest((each.size, each.seconds) for each in scans)
    size = settings.size_for(native)
    require_storable(size, players)
    scans = [each for each in scans if settings.size or _is_shaped_like(each.size, size)]
    fps = settings.fps_for(_commonest((each.fps, each.seconds) for each in scans))

    stats, rows = together(each.stats for each in scans), sum(each.rows for each in scans)
    _require_few(stats)
    declared = {control.name: control for each in scans for control in each.declared}
    nothing = {name: Stats(control.rest, control.rest, True, 0, (0, 0)) for name, control in declared.items()}
    controls = [infer(name, values, rows, declared.get(name)) for name, values in (nothing | stats).items()]
    if not controls:
        raise UserError(f"The logs in {report.source} have no controls. Each needs a column, such as w or mouse_dx.")
    # One is shared only if it is so in every recording.
    variables = [
        min(each, key=lambda one: one.shared) for each in zip(*(each.variables for each in scans), strict=True)
    ]
    controls = _with_movement_ranges(controls, scans, fps, settings, report)
    return Spec(size[1], size[0], players, fps, controls, variables)


def _with_movement_ranges(
    controls: list[Control], scans: list[Scan], fps: float, settings: Settings, report: Report
) -> list[Control]:
    """Movement adds up over a step, so its range is known only once the rate is."""
    moving = [control for control in controls if control.kind == "movement"]
    low, high = np.zeros((2, len(moving)))
    for each in scans if moving else []:
        with report.skipping(each.recording.name):
            logs = (steps.actions(track.log.rows(), moving) for track, steps in each.open(fps, settings)[0])
            for block in batched(itertools.chain.from_iterable(logs)):
                stored = np.array(block, np.float32)
                low, high = np.minimum(low, stored.min(axis=0)), np.maximum(high, stored.max(axis=0))
    ranged = {
        control.name: dataclasses.replace(control, low=least, high=most)
        for control, least, most in zip(moving, low, high, strict=True)
        if least < most
    }
    return [ranged.get(control.name, control) for control in controls]


def compatible(scans: list[Scan], spec: Spec, settings: Settings, report: Report) -> list[Scan]:
    """Those that fit the spec. A recording that was added after the store was begun may not."""
    kept, size, controls = [], (spec.width, spec.height), {each.name: each for each in spec.control_details}
    for each in scans:
        strange = [
            name for name, stats in each.stats.items() if name not in controls or not stats.suits(controls[name])
        ]
        unshared = [one.name for one in spec.variable_details if one.shared and one not in each.variables]
        if each.players != spec.players:
            reason = f"It has {each.players} player(s), and the store {spec.players}. Import it on its own."
        elif not settings.size and not _is_shaped_like(each.size, size):
            reason = (
                f"It is {show(each.size)}, and the store {show(size)}. With --size, all are stretched to one shape."
            )
        elif each.fps and spec.fps > MAX_SPEED_UP * each.fps and not (settings.fps or settings.hold_gaps):
            reason = f"It has {each.fps:.4g} fps, and the store {spec.fps:.4g}. Import all with --fps {each.fps:.4g}."
        elif strange:
            reason = f"The store was begun without {strange[0]}, or with a smaller range. Import into a new folder."
        elif unshared:
            reason = (
                f"Each of its players has their own {unshared[0]}, and the store's share one. Import into a new folder."
            )
        else:
            kept.append(each)
            continue
        report.skipped[each.recording.name] = reason
    return kept


def _is_shaped_like(size: Size, stored: Size) -> bool:
    """To within 2%, and the pixel that rounding can cost each side."""
    return abs(math.log(size[0] * stored[1] / (size[1] * stored[0]))) <= 0.02 + 1 / min(stored)


def _commonest(weighted: Iterable[tuple[Item, float]]) -> Item:
    totals: dict[Item, float] = collections.defaultdict(float)
    for item, weight in weighted:
        totals[item] += weight
    return max(totals, key=totals.__getitem__)
