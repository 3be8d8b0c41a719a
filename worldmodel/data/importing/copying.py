"""The second pass: decodes the recordings into episodes, from where the store left off."""

import contextlib
import itertools
import math
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Spec
from worldmodel.data.importing.recording import Track
from worldmodel.data.importing.report import Report
from worldmodel.data.importing.resampling import Sampling
from worldmodel.data.importing.scanning import Scan
from worldmodel.data.importing.settings import Settings
from worldmodel.data.sequences import QUICK_LEVEL
from worldmodel.data.store import Episode, Episodes, append_episodes, episode_frames, writing_alone
from worldmodel.progress import progress_bar

# Small frames make longer episodes, since no clip spans two.
EPISODE_BYTES, MAX_EPISODE_FRAMES = 2**24, 4096


def copy_recordings(scans: list[Scan], store: Episodes, settings: Settings, report: Report) -> None:
    with (
        writing_alone(store) as store,
        contextlib.closing(_remaining(scans, _frames_done(scans, store), store.spec, settings, report)) as episodes,
    ):
        append_episodes(store, episodes, QUICK_LEVEL)


def _remaining(
    scans: list[Scan], done: dict[str, int], spec: Spec, settings: Settings, report: Report
) -> Generator[Episode, None, None]:
    expected = [math.floor(each.seconds * spec.fps + 0.25) + 1 for each in scans]
    longest = min(
        max(EPISODE_BYTES // math.prod(spec.frame_shape), episode_frames(spec.frame_shape)), MAX_EPISODE_FRAMES
    )
    # One array serves every episode. New ones of this size would each be paged in, and would fragment the heap.
    buffer = np.empty((longest, *spec.frame_shape), np.uint8)
    with progress_bar("importing", sum(expected), min(sum(done.values()), sum(expected))) as progress:
        for each, before, length in zip(scans, itertools.accumulate(expected, initial=0), expected, strict=False):
            name = each.recording.name
            with report.skipping(name):
                players, notes = each.open(spec.fps, settings)
                report.note(name, notes)
                labels = {"recording": name, "checksum": each.checksum}
                for episode in _episodes(players, labels, spec, done.get(name, 0), buffer):
                    done[name] = done.get(name, 1) + len(episode.actions)
                    progress(before + min(done[name], length - 1), "")
                    yield episode
            if name in done:
                report.taken[name] = (each.recording.format, done[name])
                if name in report.skipped:
                    report.skipped[name] += f" Its first {done[name]:,} frames are kept."
            progress(before + length, "")


def _episodes(
    players: list[tuple[Track, Sampling]], labels: dict[str, str], spec: Spec, done: int, buffer: np.ndarray
) -> Iterator[Episode]:
    """Those after the first `done` frames. Within a segment, each begins with the last frame of the one before."""
    (track, steps), skipped = players[0], max(0, done - 1)
    spans = list(_spans(steps.segments, skipped, len(buffer)))
    if not spans:
        return
    size, at, pictures = (spec.width, spec.height), spans[0].start - 1, ()
    moments = zip(*(track.footage.read(steps.frames[at + 1 :], size) for track, steps in players), strict=True)
    logs = [steps.actions(track.log.rows(), spec.control_details) for track, steps in players]
    moves = itertools.islice(zip(*logs, strict=True), skipped, None)
    outcomes = {name: steps.totals(amounts) for name, amounts in track.outcomes().items()}
    variables = _variables(players, spec)
    for span in spans:
        frames = buffer[: len(span)]
        for number, frame in zip(span, frames, strict=True):
            at, pictures = number, pictures if number == at else next(moments)
            for player, picture in enumerate(pictures):
                frame[player] = picture
        between = np.array(list(itertools.islice(moves, len(frames) - 1)), np.float32)
        extras = {name: totals[span.start : span.stop - 1] for name, totals in outcomes.items()}
        extras |= {name: values[span.start : span.stop] for name, values in variables.items()}
        yield Episode(frames, between, {**extras, **labels})


def _variables(players: list[tuple[Track, Sampling]], spec: Spec) -> dict[str, np.ndarray]:
    """`[frames, players]`. Each goes with its picture, so a shift of the actions leaves it be."""
    own = [{each.name: values[steps.frames] for each, values in track.variables().items()} for track, steps in players]
    # The players' rows may be aligned a little differently, and what they share must not differ.
    return {
        each.name: np.stack([(own[0] if each.shared else player)[each.name] for player in own], axis=1)
        for each in spec.variable_details
    }


def _spans(segments: Sequence[int], skipped: int, longest: int) -> Iterator[range]:
    """The frames of each episode, but for the first `skipped` steps."""
    for start, stop in itertools.pairwise(itertools.accumulate(segments, initial=0)):
        steps = stop - start - 1
        # Even lengths, so that the last episode is no stub.
        stride = math.ceil(steps / math.ceil(steps / (longest - 1)))
        yield from (range(first, min(first + stride + 1, stop)) for first in range(start + skipped, stop - 1, stride))
        skipped = max(0, skipped - steps)


def _frames_done(scans: list[Scan], store: Episodes) -> dict[str, int]:
    checksums, done = {each.recording.name: each.checksum for each in scans}, {}
    for length, notes in zip(store.reader.lengths, store.reader.notes, strict=True):
        name = notes.get("recording", "")
        if name not in checksums or checksums[name] != notes.get("checksum"):
            raise UserError(
                f"{store.path} holds {name!r}, which has since changed or gone, and nothing is overwritten. "
                "Choose a new folder."
            )
        done[name] = done.get(name, 1) + length - 1
    return done
