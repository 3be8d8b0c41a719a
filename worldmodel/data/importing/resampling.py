"""Which frames a store keeps at its own rate, and the action that leads from each to the next."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Control
from worldmodel.data.importing.recording import Alignment, Row, Track, Values
from worldmodel.data.importing.settings import MAX_FRAMES, MAX_HOURS, Settings
from worldmodel.data.importing.timing import NEAR, SAME_MOMENT, gaps, ticks

# Footage may be played this much faster than it was taken, as 29.97 fps is at 30.
MAX_SPEED_UP = 1.05
# The rate of uneven footage is lowered to no less than this share. Longer waits are gaps.
LEAST_RATE = 0.25
NO_PICTURES = (
    "It has a pause or dropped frames {}, so it was cut there. "
    "A lower --fps bridges short gaps, and --hold-gaps takes each for a still screen."
)
NO_ROWS = "Its log has a gap {}, so it was cut there. If it has rows only where something changes, give --hold-gaps."
NO_VALUE = "A variable has no value {}, so it was cut there."
RESET = "A new game begins {}, so it was cut there."


@dataclasses.dataclass(frozen=True)
class Sampling:
    frames: np.ndarray
    """The numbers of the source's frames, one for each of the store's."""
    edges: np.ndarray
    """The action after frame k is what the log has from `edges[k]` to `edges[k + 1]`, in seconds or in rows."""
    segments: Sequence[int]
    """How many of these frames each unbroken segment has. There is no step from one to the next."""

    def actions(self, rows: Iterator[Row], controls: Sequence[Control]) -> Iterator[list[float]]:
        """Of every step within a segment."""
        are_steps = (step < length - 1 for length in self.segments for step in range(length))
        return itertools.compress(actions(rows, self.edges, controls), are_steps)

    def totals(self, amounts: np.ndarray) -> np.ndarray:
        """From an amount for each of the source's steps, one for each of the store's.

        The last takes in whatever comes after it, since that is where a game ends.
        """
        steps = np.searchsorted(self.frames[:-1], np.arange(self.frames[0], len(amounts)), side="right") - 1
        return np.bincount(steps, amounts[self.frames[0] :], len(self.frames) - 1).astype(np.float32)


def sustained_rate(track: Track, settings: Settings) -> float | None:
    """The highest at which no frame is shown twice. Only uneven footage has a lower one than its own."""
    rate = track.footage.fps
    if rate is None or settings.hold_gaps:
        return rate
    shown, is_gap = _display_times(track, rate)
    longest = float(np.diff(shown)[~is_gap].max()) - SAME_MOMENT
    return rate if longest <= 1 / rate else max(math.floor(1 / longest), LEAST_RATE * rate)


def resample(
    tracks: Sequence[Track], alignments: Sequence[Alignment], fps: float, settings: Settings
) -> tuple[list[Sampling], list[str]]:
    """One for each player, and notes on what was left out: any step for which someone has no picture or no log."""
    players = [_sample(*each, fps, settings) for each in zip(tracks, alignments, strict=True)]
    length, shift = min(len(frames) for frames, _, _ in players), settings.shift
    is_lost, notes = np.zeros(max(0, length - 1), bool), []
    for frames, _, causes in players:
        starts, stops = frames[: len(is_lost)], np.maximum(frames[1:length], frames[: len(is_lost)] + 1)
        for cause, lost in causes.items():
            if (found := np.searchsorted(lost, stops) > np.searchsorted(lost, starts)).any():
                is_lost |= found
                notes.append(cause.format(_spans(_runs(found) / fps)))
        if ((np.diff(frames[:length]) == 0) & ~is_lost).any():
            notes.append(f"At {fps:g} fps, some of its frames are shown twice.")
    runs = [np.arange(start + max(0, -shift), stop + 1 - max(0, shift)) for start, stop in _runs(~is_lost)]
    runs = [run for run in runs if len(run) > 1]
    if not runs:
        cause = f"At {fps:g} fps and a shift of {shift}, fewer than two of its frames have a log."
        raise UserError(" ".join([cause, *notes]))
    kept, segments = np.concatenate(runs), list(map(len, runs))
    return [Sampling(frames[kept + shift], edges[kept], segments) for frames, edges, _ in players], notes


def _runs(flags: np.ndarray) -> np.ndarray:
    """The start and the stop of each run of true ones."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _spans(seconds: np.ndarray) -> str:
    more = f" and in {len(seconds) - 1:,} more place(s)" * (len(seconds) > 1)
    return "from {:.2f} to {:.2f} s".format(*seconds[0]) + more


def _display_times(track: Track, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """When each frame is taken to appear, and whether a gap follows it.

    Frames that only jitter or drift are spaced evenly. Beside another player's, they must keep to the clock.
    """
    times = track.footage.moments(rate)
    is_gap = gaps(times)
    even, usual = ticks(times, is_gap, 1 / rate) / rate, np.diff(times)[~is_gap] * rate
    is_even = track.skip is None and usual.max() < 1.75 and abs(usual.mean() - 1) < 0.1
    return even if is_even or np.abs(even - times).max() * rate < NEAR else times, is_gap


def _sample(
    track: Track, alignment: Alignment, fps: float, settings: Settings
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """The frames, their edges, and by its cause each of the source's steps that is lost."""
    rate = track.footage.fps or fps
    is_upsampled = fps > MAX_SPEED_UP * rate
    if track.skip is None and not is_upsampled:
        fps = min(fps, rate)
    shown, is_gap = _display_times(track, rate)
    if shown[-1] > MAX_HOURS * 3600 or shown[-1] * fps > MAX_FRAMES:
        raise UserError(f"It is over the limit of {MAX_HOURS} hours or {MAX_FRAMES:,} frames. Cut it into several.")
    slack, begin = min(SAME_MOMENT, 0.25 / rate), round((track.skip or 0) * rate) / rate
    moments = begin + np.arange(math.floor((shown[-1] - begin + slack) * fps) + 1) / fps
    frames = np.searchsorted(shown, moments + slack, side="right") - 1
    is_repeat = np.diff(frames, prepend=-1) == 0
    # A gap that is shorter than one of the store's steps repeats no frame.
    is_dropped = is_gap & (np.diff(shown) > 1 / fps + slack)
    if not is_upsampled:
        is_dropped[frames[is_repeat]] = True
    dropped = np.flatnonzero(is_dropped & (not settings.hold_gaps))
    causes = {NO_PICTURES: dropped, NO_ROWS: alignment.lost, RESET: np.array(alignment.resets, int)}
    causes[NO_VALUE] = np.union1d(alignment.unknown - 1, alignment.unknown)
    if alignment.positions is not None or alignment.origin is None:
        return frames, frames if alignment.positions is None else alignment.positions[frames], causes
    # An action ends when its picture was taken. While a picture is repeated, the clock goes on.
    times, waited = track.footage.moments(rate), np.where(is_repeat, moments - shown[frames], 0)
    return frames, np.minimum(times[frames] + waited, np.append(times, np.inf)[frames + 1]), causes


def actions(rows: Iterator[Row], edges: np.ndarray, controls: Sequence[Control]) -> Iterator[list[float]]:
    """One for each pair of neighbouring edges. A row holds until the next."""
    timed = ((number if time is None else time, values) for number, (time, values) in enumerate(rows))
    rests = [(control.name, control.rest) for control in controls]
    time, values = next(timed, (math.inf, {}))
    held: Values = {}
    for start, stop in itertools.pairwise(map(float, edges)):
        # The rows of this step, each with the time from which it holds.
        fresh: list[tuple[float, Values]] = []
        while time < stop - SAME_MOMENT:
            if time < start - SAME_MOMENT:
                held = values
            else:
                fresh.append((time if time > start + SAME_MOMENT else start, values))
            time, values = next(timed, (math.inf, {}))
        if len(fresh) == 1 and fresh[0][0] == start:
            yield list(itertools.starmap(fresh[0][1].get, rests))
        else:
            # A step of no length repeats a frame, whose own row is still to come.
            before = values if start == stop == time else held
            spans = fresh if fresh and fresh[0][0] == start else [(start, before), *fresh]
            yield [_merged(control, fresh, spans, stop) for control in controls]
        held = fresh[-1][1] if fresh else held


def _merged(
    control: Control, fresh: list[tuple[float, Values]], spans: list[tuple[float, Values]], stop: float
) -> float:
    name, rest = control.name, control.rest
    if control.kind == "movement":
        return sum([values.get(name, 0.0) for _, values in fresh])
    if control.kind != "stick" or len(spans) == 1:
        for _, values in reversed(spans):
            if (level := values.get(name, rest)) != rest:
                return level
        return rest
    levels = [values.get(name, rest) for _, values in spans]
    starts = [start for start, _ in spans]
    area = sum(level * (end - start) for level, start, end in zip(levels, starts, [*starts[1:], stop], strict=True))
    return min(max(area / (stop - starts[0]), min(levels)), max(levels))
