"""Goes through a source, and lets the first importer that knows a file or a folder list its recordings."""

import dataclasses
import pathlib

from worldmodel.core import registry
from worldmodel.core.errors import UserError
from worldmodel.data.importing.logs import table
from worldmodel.data.importing.recording import Recording
from worldmodel.data.importing.report import Report
from worldmodel.data.importing.source import Source, has_suffix

ADVICE = {
    (".zip", ".gz", ".tgz", ".7z", ".rar", ".zst", ".xz", ".bz2"): "No archive is extracted. Unpack it first.",
    (".xlsx", ".xls", ".ods"): "Workbooks are not read. Save it as CSV.",
    (".flv", ".ts", ".wmv", ".mpg", ".gif"): "This kind of video is not read. Convert it to mp4 or mkv.",
    (".h5", ".hdf5"): "It is not laid out as Minari's, CS:GO's or Multiverse's files are.",
}


def find_recordings(source: Source, report: Report) -> list[Recording]:
    settings, found, logs = source.settings, [], {}
    classes = [registry.find("importer", name) for name in registry.names("importer")]
    # A plug-in knows its own files best, so it is asked first.
    importers = [cls() for cls in sorted(classes, key=lambda cls: registry.distribution_of(cls) == registry.GROUP)]
    dataset: pathlib.Path | None = None
    for path in source.walk():
        if dataset and path.is_relative_to(dataset):
            continue
        name = path.name if path == source.root else path.relative_to(source.root).as_posix()
        with report.skipping(name):
            importer = next((each for each in importers if each.recognises(path, source)), None)
            if importer is None:
                for suffixes, advice in ADVICE.items():
                    if has_suffix(path, suffixes):
                        report.skipped[name] = advice
                if has_suffix(path, table.SUFFIXES):
                    logs[path] = name
                continue
            title = importer.title or registry.name_of(type(importer))
            if importer.owns_folder:
                dataset = path
            if (settings.hud or settings.players) and not importer.reads_screens:
                raise UserError(f"--hud and --players are for videos and pictures, and this is {title}.")
            if settings.logged_variables and not importer.reads_variables:
                raise UserError(f"--variables is not read from {title}. Import it without that flag.")
            kind = title if source.reads_logs else title.replace("log", "HUD")
            for each in importer.recordings(path, source):
                size = path.stat().st_size if path.is_file() and not each.name else 0
                whole_name = f"{name}: {each.name}" if each.name else name
                found.append(dataclasses.replace(each, name=whole_name, format=kind, size=size))
    unused = "No video or folder of pictures has its name." if source.reads_logs else "With --hud, no log is read."
    report.skipped |= {name: unused for path, name in logs.items() if path not in source.paired}
    return found
