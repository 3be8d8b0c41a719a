"""Which rows of a log go with which frames, and for which steps there is no log."""

import dataclasses

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.data.importing.recording import Alignment, Log, Track
from worldmodel.data.importing.settings import Settings
from worldmodel.data.importing.timing import NEAR, SAME_MOMENT, gaps, ticks

# Fewer rows than this show no rhythm.
LEAST_ROWS = 8
# A player may well do nothing new for this many seconds before stopping the recorder.
LAST_REST = 5.0


class RowTimes:
    """When a log's rows come. Those of a polled log come by a clock, and the others when something changes."""

    def __init__(self, times: np.ndarray, *, has_repeats: bool, is_analogue: bool, ends_held: bool) -> None:
        self.times, self.intervals, self.ends_held = times, np.diff(times), ends_held
        self._has_repeats, self._is_analogue = has_repeats, is_analogue
        self.period = float(np.median(self.intervals)) if len(times) > 1 else 0.0

    def is_polled(self, frame: float) -> bool:
        is_usual = np.abs(self.intervals - self.period) <= 0.3 * self.period
        if len(self.times) < LEAST_ROWS or not self.period or is_usual.mean() < 0.5:
            return False
        # A mouse or a gamepad reports evenly too, but only while it moves.
        covered = self.intervals[self.intervals < 2 * self.period].sum() / self.intervals.sum()
        return (
            self._has_repeats or covered > 0.99 or (self._is_analogue and (self.period > 0.8 * frame or covered > 0.7))
        )

    @property
    def longest_wait(self) -> float:
        """Between the rows of a polled log, by jitter alone."""
        return 1.5 * min(float(np.quantile(self.intervals, 0.8)), 1.25 * self.period)

    def numbers(self, longest_wait: float) -> np.ndarray:
        """Each row's, had none been lost in the waits that are longer."""
        is_gap = self.intervals > longest_wait
        return ticks(self.times, is_gap, self.intervals[~is_gap].mean())


def align(track: Track, rows: RowTimes, fps: float, settings: Settings) -> Alignment:
    if not len(rows.times):
        raise UserError(f"{track.log.name} has no rows.")
    if track.alignment is not None:
        found = track.alignment
    elif track.log.counter or np.isnan(rows.times[0]):
        found = _by_count(track, rows, fps, settings)
    else:
        found = _one_to_one(track, rows, fps) or _by_time(track, rows, fps, settings)
    firsts, edges = np.array(track.log.resets(), int), np.arange(track.footage.count)
    if found.origin is not None:
        firsts, edges = rows.times[firsts] - SAME_MOMENT, track.footage.moments(fps) + found.origin
    resets = np.searchsorted(edges if found.positions is None else found.positions, firsts) - 1
    return dataclasses.replace(found, resets=resets.tolist())


def _by_count(track: Track, rows: RowTimes, fps: float, settings: Settings) -> Alignment:
    """For a log with no time. Its rows may be numbered."""
    log, frames, moments = track.log, track.footage.count, track.footage.moments(fps)
    counts, numbers = rows.times, np.arange(len(rows.times))
    if log.counter and (log.has_events or settings.hold_gaps) and counts[0] < frames:
        return Alignment(0, np.arange(frames), np.arange(max(0, int(counts[0]))))
    if log.counter and len(counts) > 1:
        if not rows.intervals.min():
            raise UserError(f"{log.name} has frame {counts[rows.intervals.argmin()]:g} twice. Give each frame one row.")
        numbers = rows.numbers(rows.intervals.min())
    # The log may have gone on while frames were dropped.
    slots = ticks(moments, gaps(moments), 1 / (track.footage.fps or fps))
    if frames <= slots[-1] == numbers[-1] == len(numbers) - 1:
        return Alignment(None, slots)
    if found := _by_order(numbers, frames):
        return found
    # Only a frame's number shows which rows are missing, and that the log is not just slower.
    if log.counter == "frame" and counts[-1] - counts[0] == numbers[-1] and 0 <= counts[0] <= counts[-1] <= frames:
        counts_from_1 = counts[0] == 1 or counts[-1] == frames
        return _from_first_frame(counts - counts_from_1 * min(counts[0], 1), frames)
    if settings.from_first_row:
        return _from_first_frame(numbers, frames)
    skips = [f", and goes from {counts[at]:g} to {counts[at + 1]:g}" for at in np.flatnonzero(rows.intervals > 1)[:1]]
    raise UserError(
        f"{log.name} has {len(counts)} rows that are not blank, for {frames} frames{''.join(skips)}. It needs one a "
        "frame, or a time column. If both began together and one stopped early, give import --from-first-row."
    )


def _by_order(numbers: np.ndarray, frames: int, note: str = "") -> Alignment | None:
    """A row for each frame. Where the numbers jump, either rows were lost, or frames and their rows both were."""
    short, jumps = abs(len(numbers) - frames), np.flatnonzero(np.diff(numbers) > 1)
    if len(jumps) and abs(numbers[-1] + 1 - frames) <= min(1, short):
        return _from_first_frame(numbers, frames, note)
    return Alignment(None, None, jumps, note) if short <= 1 else None


def _from_first_frame(numbers: np.ndarray, frames: int, note: str = "") -> Alignment:
    steps = np.arange(frames)
    positions, latest = np.searchsorted(numbers, steps), np.searchsorted(numbers, steps, side="right") - 1
    return Alignment(None, positions, np.setdiff1d(steps[:-1], numbers), note, latest=latest)


def _one_to_one(track: Track, rows: RowTimes, fps: float) -> Alignment | None:
    """If a timed log has a row for each frame. Rounded or jittery times would smear each press into the next step."""
    if track.log.has_events:
        return None
    times, moments, frame = rows.times, track.footage.moments(fps), 1 / (track.footage.fps or fps)
    shared, is_as_long = min(len(times), len(moments)), abs(len(times) - len(moments)) <= 1
    if is_as_long and np.abs(times[:shared] - moments[:shared]).max() < NEAR * frame:
        return Alignment()
    if rows.is_polled(frame) and not gaps(moments).any() and (found := _despite_drift(rows, moments, frame)):
        return found
    return Alignment() if is_as_long and (track.footage.times is None or not rows.period) else None


def _despite_drift(rows: RowTimes, moments: np.ndarray, frame: float) -> Alignment | None:
    """A recorder that writes a frame and a row in turn stamps its video with the rate that it only aimed for."""
    numbers, start = rows.numbers(rows.longest_wait), rows.times[0]
    drift = (rows.times[-1] - start) / numbers[-1] / frame - 1
    has_drifted = abs(drift) * len(moments) > NEAR
    if NEAR * frame < abs(start) < moments[-1] and not has_drifted:
        return None
    how = f"drift {drift:+.1%} from its video's" if -0.9 < drift < 9 else "are not in seconds"
    note = f"Its log's timestamps {how}, so each frame was paired with its own row."
    return _by_order(numbers, len(moments), note if has_drifted else "")


def _by_time(track: Track, rows: RowTimes, fps: float, settings: Settings) -> Alignment:
    log, moments, frame = track.log, track.footage.moments(fps), 1 / (track.footage.fps or fps)
    start, end, seconds = float(rows.times[0]), rows.times[-1], moments[-1]
    origin = start if settings.from_first_row else (log.start or 0) if start >= seconds else 0
    # A logger may run on for a while, but not for as long as frames or milliseconds would make it seem.
    is_long, flags = end - max(start, origin) > 5 * seconds + 60, []
    if is_long:
        flags.append(f"If it is in milliseconds, give import --columns {log.clock}=time_ms.")
    if start - origin >= seconds * (1000 if is_long else 1):
        flags.append("If the log began with the video, give import --from-first-row.")
    if flags:
        raise UserError(
            f"{log.name} runs from {start:.13g} to {end:.13g}, and the pictures last {seconds:.2f} seconds. Its time "
            f"must be in seconds from the first frame. {' '.join(flags)}"
        )
    moments = moments + origin
    is_lost, silence = moments[1:] <= start + SAME_MOMENT, moments[-1] - end
    for begin, stop in [] if settings.hold_gaps else _unlogged(log, rows, silence, frame, fps):
        first, last = np.searchsorted(moments, [begin + NEAR * frame, stop - NEAR * frame])
        is_lost[max(0, first - 1) : last] = True
    note = ""
    if silence > max(2, seconds / 5) and not is_lost[-1]:
        note = "Its log ends long before its pictures. Check that it is whole, and that its time is in seconds."
    elif -silence > max(0.5, min(seconds / 20, LAST_REST)):
        note = "Its log ends long after its pictures. If the video was paused, every later action is wrong."
    return Alignment(origin, None, np.flatnonzero(is_lost), note)


def _unlogged(log: Log, rows: RowTimes, silence: float, frame: float, fps: float) -> list[tuple[float, float]]:
    """From when to when the logger was not running. The pictures go on for `silence` after its last row."""
    end = rows.times[-1]
    if not log.has_events and rows.is_polled(frame):
        late = np.flatnonzero(rows.intervals > max(rows.longest_wait, 1.5 / fps))
        spans = [(rows.times[row] + rows.period, rows.times[row + 1]) for row in late]
        return [*spans, (end + rows.period, np.inf)] if silence > rows.longest_wait else spans
    # Silence is usual here, but a whole log lets go of its keys. A few timed rows may be by hand, and meant to hold.
    is_unfinished = rows.ends_held and (log.has_events or len(rows.times) >= LEAST_ROWS)
    believable = frame if is_unfinished else max(2 * rows.intervals.max(initial=0), LAST_REST)
    return [(end, np.inf)] if silence > believable else []
