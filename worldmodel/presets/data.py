"""The store that a preset trains on: the user's own, or one in the run that is recorded or imported."""

import itertools
import os

from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.data.store import Episodes, is_store
from worldmodel.engine import distributed
from worldmodel.files import as_path, in_bucket
from worldmodel.games.job import Job, migrated
from worldmodel.games.recording import record
from worldmodel.presets.recordings import are_the_same, note_recordings
from worldmodel.progress import say
from worldmodel.training.folder import IMPORTED, RECORDINGS, has_begun, held
from worldmodel.training.preset import Preset

# Recordings are thinned to the preset's rate, or to this if that is lower.
PLAYABLE_FPS = 20
# A store with this many times the preset's pixels is worth a warning.
OVERSIZE = 4


def store_for(run: epath.Path, preset: Preset, data: str | None) -> Episodes:
    """Every host calls this."""
    if data is not None and (in_bucket(as_path(data)) or distributed.on_each_host(lambda: is_store(data))):
        store = distributed.on_each_host(lambda: Episodes(data))
        _warn_of_size(store, preset)
        return store
    if data is None and preset.game is None and not distributed.on_each_host(lambda: has_begun(run)):
        raise UserError("This preset has no game to record. Give an episode store or your recordings with --data.")
    distributed.on_each_host(lambda: _require_present(data))
    with held(run):
        distributed.on_host_0(
            lambda: _require_kept(run, preset, data) if has_begun(run) else _gather(run, preset, data)
        )
    return distributed.on_each_host(lambda: Episodes(run / RECORDINGS))


def _require_present(data: str | None) -> None:
    if data is not None and not os.path.exists(data):
        raise UserError(f"There is no episode store at {data}, and no recordings. Check the path.")


def _gather(run: epath.Path, preset: Preset, recordings: str | None) -> None:
    """A try that failed before its first step may have left a store. It is carried on if it is of the same data."""
    out = run / RECORDINGS
    left = Episodes(out) if is_store(out) else None
    if recordings is None:
        if left is not None and migrated(left.source) != Job(str(preset.game), 0, preset.level).source:
            _set_aside(run)
        record(str(preset.game), out, preset.frames, seed=0, level=preset.level)
        return
    # Its libraries are an extra.
    from worldmodel.data.importing import Settings, import_recordings

    screen = preset.screen
    settings = Settings(max_pixels=screen.width * screen.height, max_fps=max(PLAYABLE_FPS, screen.fps))
    if left is not None:
        has_settings = all(left.source.get(name) == value for name, value in settings.to_json().items())
        if not (has_settings and are_the_same(run, left, recordings)):
            _set_aside(run)
    store, report = import_recordings(recordings, out, settings)
    note_recordings(run, store, recordings)
    say(str(report))


def _set_aside(run: epath.Path) -> None:
    aside = next(each for n in itertools.count(1) if not (each := run / f"{RECORDINGS}-{n}").exists())
    (run / IMPORTED).unlink(missing_ok=True)
    (run / RECORDINGS).rename(aside)
    say(f"An earlier try left episodes of other data or settings, and trained on none. They are now in {aside}.")


def _require_kept(run: epath.Path, preset: Preset, recordings: str | None) -> None:
    """Once training has begun, more frames would make another store, which the run could never resume on."""
    if not (run / RECORDINGS).exists():
        raise UserError(f"{run} was begun with a store as --data. Give the same to resume it, or choose a new --out.")
    store = Episodes(run / RECORDINGS)
    imported, frames = store.source.get("recordings"), sum(store.reader.lengths)
    if imported != (recordings and os.path.basename(os.path.abspath(recordings))):
        begun = f"the recordings in {imported!r} as --data" if imported else "no --data"
        raise UserError(f"{run} was begun with {begun}. Give the same to resume it, or choose a new --out.")
    if recordings and not are_the_same(run, store, recordings):
        raise UserError(
            f"{run} was begun with other recordings than those in {recordings}, or some have since changed or gone. "
            f"To go on with the ones that it imported, give --data {store.path}. For these, choose a new --out."
        )
    if imported:
        say(f"{run} goes on with the {frames:,} frames that it began with. For newer recordings, choose a new --out.")
    elif frames < preset.frames:
        raise UserError(f"{run} was begun with --frames {frames}. Give that to resume it, or choose a new --out.")


def _warn_of_size(store: Episodes, preset: Preset) -> None:
    spec, screen = store.spec, preset.screen
    if (times := spec.width * spec.height / (screen.width * screen.height)) >= OVERSIZE:
        say(
            f"warning: these frames have {times:.0f} times the pixels that the preset is made for, so training and "
            f"play are at least that much slower. For smaller ones, record or import with --size."
        )
