"""Turns a user's recordings into an episode store: `import_recordings(source, out, Settings(...))`.

A first pass reads every log and every frame's time, and settles the spec. Only then are pictures stored.
docs/how-to/import.md has the rules, and `formats/` one importer a file.
"""

import json
import os
import pathlib

from worldmodel.core.errors import UserError
from worldmodel.data.importing.copying import copy_recordings
from worldmodel.data.importing.finding import find_recordings
from worldmodel.data.importing.pairing import pair
from worldmodel.data.importing.report import Report
from worldmodel.data.importing.scanning import choose_spec, compatible, scan
from worldmodel.data.importing.settings import Settings
from worldmodel.data.importing.source import Source
from worldmodel.data.store import Episodes, create_store, is_store
from worldmodel.files import as_path, in_bucket, require_unused

__all__ = ["Report", "Settings", "import_recordings"]


def import_recordings(
    source: str | os.PathLike[str], out: str | os.PathLike[str], settings: Settings | None = None
) -> tuple[Episodes, Report]:
    """Fills the store at `out`. One that the same call began is carried on, and any other is refused.

    If the store is whole and no file of `source` has changed since, nothing is read and the report is the last one.
    """
    settings = settings or Settings()
    files = Source(_local(source), settings)
    origin = {"recordings": files.root.name, **settings.to_json()}
    if settings.hud is not None:
        # What the file says, wherever it is kept.
        origin["hud"] = json.loads(json.dumps([each.to_json() for each in files.indicators]))
    store = Episodes(out) if is_store(out) else None
    if store is None:
        require_unused(as_path(out), "store")
    elif store.source != origin:
        raise UserError(
            f"{out} holds other recordings, or these with other settings, and nothing is overwritten. "
            "Choose a new folder."
        )

    report = Report(str(source), files.fingerprint())
    if store is not None and report.recall(store):
        return store, report
    recordings = find_recordings(files, report)
    if settings.players == "separate":
        recordings = pair(recordings, files, report)
    scans = scan(recordings, settings, report)
    report.require(bool(scans))
    spec = choose_spec(scans, settings, report) if store is None else store.spec
    scans = compatible(scans, spec, settings, report)
    report.require(bool(scans))
    copy_recordings(scans, create_store(out, spec, origin) if store is None else store, settings, report)
    store = Episodes(out)
    report.require(len(store) > 0)
    report.close(store)
    return store, report


def _local(source: str | os.PathLike[str]) -> pathlib.Path:
    if in_bucket(as_path(source)):
        raise UserError(f"Recordings are read from a disk. Copy them first: gcloud storage cp --recursive {source} .")
    root = pathlib.Path(os.path.abspath(source))
    if not root.exists():
        raise UserError(f"There is nothing at {source}. Give the folder that holds the recordings, or one of them.")
    if is_store(root):
        raise UserError(
            f"{source} is an episode store already. Train on it with: worldmodel train tiny --data {source}"
        )
    return root
