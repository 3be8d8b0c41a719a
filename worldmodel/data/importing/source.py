"""The files being imported: what each folder holds, which log goes with which footage, and what was last opened."""

import collections
import contextlib
import functools
import hashlib
import importlib.util
import os
import pathlib
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from worldmodel.core.errors import UserError
from worldmodel.data.importing import video
from worldmodel.data.importing.controls import control_name
from worldmodel.data.importing.hud_file import read_indicators
from worldmodel.data.importing.logs import LogFile, table
from worldmodel.data.importing.logs.cells import PICTURE
from worldmodel.data.importing.recording import name_key, natural_order
from worldmodel.data.importing.settings import Settings
from worldmodel.data.store import HEADER

Opened = TypeVar("Opened")
# A log with one of these names belongs to the only footage in its folder.
PLAIN_NAMES = ("actions", "controls", "events", "inputs", "keys", "log")
EXTRA = ("h5py", "pyarrow")


class Source:
    def __init__(self, root: pathlib.Path, settings: Settings) -> None:
        self.root, self.settings = root, settings
        self.indicators = [] if settings.hud is None else read_indicators(pathlib.Path(settings.hud))
        self.reads_logs = all(each.variable for each in self.indicators)
        self._require_clear_variables()
        self.paired: set[pathlib.Path] = set()
        self.listing = functools.lru_cache(8)(_listing)
        self._logs = functools.lru_cache(8)(self._logs_by_name)
        self._cache = functools.lru_cache(4)(lambda opener, *arguments: opener(*arguments))

    def _require_clear_variables(self) -> None:
        logged = [control_name(each.name) for each in self.settings.logged_variables]
        if logged and not self.reads_logs:
            raise UserError(
                f"--variables names a log's columns, and no log is read, as {self.settings.hud} has controls. "
                "Take the variables from the HUD too, or the controls from the log."
            )
        names = collections.Counter([*logged, *(each.name for each in self.indicators)])
        if twice := [name for name, count in names.items() if count > 1]:
            raise UserError(f"The variable {twice[0]} is named twice. Keep one, in --variables or in a HUD file.")

    def cached(self, opener: Callable[..., Opened], *arguments: Hashable) -> Opened:
        """The same object again, while it is among the last few. Recordings in one file then share its opening."""
        return self._cache(opener, *arguments)

    def walk(self) -> Iterator[pathlib.Path]:
        """Every file and folder, in natural order. A store or a run may lie among them, and is not entered."""
        waiting, visited = [self.root], set()
        while waiting:
            yield (path := waiting.pop())
            with contextlib.suppress(OSError):
                if path.is_dir() and path.resolve() not in visited:
                    visited.add(path.resolve())
                    if not any((path / name).exists() for name in (HEADER, "run.json")):
                        waiting += reversed(self.listing(path))

    def fingerprint(self) -> str:
        """Changes when a file does, or when a library that reads some has been installed. Opens no file."""
        digest = hashlib.sha256(repr([bool(importlib.util.find_spec(each)) for each in EXTRA]).encode())

        def add(path: pathlib.Path) -> None:
            with contextlib.suppress(OSError):
                if not path.is_dir():
                    status = path.stat()
                    digest.update(os.fsencode(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_mode}"))

        # The log of a single video, or of a folder of pictures, lies beside it.
        with contextlib.suppress(OSError):
            for path in self.listing(self.root.parent):
                if has_suffix(path, table.SUFFIXES + table.LOOSE_SUFFIXES):
                    add(path)
        for path in self.walk():
            add(path)
        return digest.hexdigest()[:16]

    def log_file(self, path: pathlib.Path, player: int | None = None) -> LogFile:
        return self.cached(LogFile, path, self.settings.columns, player, self.settings.logged_variables)

    def log_for(self, footage: pathlib.Path) -> pathlib.Path:
        """Pairs by name, never by order, so that one missing file can't shift the others."""
        name = footage.name if footage.is_dir() else footage.stem
        found = next(filter(None, self._candidates(footage, name)), [])
        self.paired.update(found)
        if not found:
            raise UserError(f"It has no log. Put {name}.csv or {name}.jsonl beside it.")
        if len(found) > 1:
            raise UserError(f"Both {found[0].name} and {found[1].name} could be its log. Move one away.")
        return found[0]

    def _candidates(self, footage: pathlib.Path, name: str) -> Iterator[list[pathlib.Path]]:
        """By each rule in turn, the surest first."""
        beside = self._logs(footage.parent)
        yield beside.get(name_key(name), [])
        if footage.is_dir():
            yield [log for each in self._logs(footage).values() for log in each]
        neighbours = self.listing(footage.parent)
        if all(path == footage for path in neighbours if path.is_dir() or has_suffix(path, video.SUFFIXES)):
            yield [log for each in PLAIN_NAMES for log in beside.get(each, [])]
        if footage.is_dir():
            # Only a log that no footage has the name of can be another's.
            stems = collections.Counter(name_key(path.stem) for path in neighbours)
            free = [(log, self.log_file(log)) for stem, (log, *_) in beside.items() if stems[stem] == 1]
            yield [log for log, file in free if file.cameras and self.named_pictures(footage, file)]
        for suffix in table.LOOSE_SUFFIXES:
            yield [path for path in [footage.with_name(name + suffix)] if path.is_file()]

    def named_pictures(self, folder: pathlib.Path, file: LogFile) -> dict[str, pathlib.Path]:
        """The pictures of this folder, by what the log calls them. That may be a path on another machine."""
        pictures = [path for path in self.listing(folder) if PICTURE.fullmatch(path.name) and path.stat().st_size]
        # A log may leave out the suffix, or have the number alone.
        present = {each.lstrip("0") or "0": path for path in pictures for each in re.findall(r"\d+", path.stem)[-1:]}
        present |= {name_key(each): path for path in pictures for each in (path.stem, path.name)}
        others = {name_key(path.name) for path in self.listing(folder.parent) if path != folder and path.is_dir()}
        rows = file.pictures(self.settings.camera_among(file.cameras)[0])
        names = {name: [name_key(part) for part in f"/{name}".split("/")[-2:]] for _, name, _ in rows}
        return {name: present[last] for name, (above, last) in names.items() if last in present and above not in others}

    def _logs_by_name(self, folder: pathlib.Path) -> dict[str, list[pathlib.Path]]:
        found = collections.defaultdict(list)
        for path in self.listing(folder):
            if has_suffix(path, table.SUFFIXES):
                found[name_key(path.stem)].append(path)
        return dict(found)


def has_suffix(path: pathlib.Path, suffixes: Sequence[str]) -> bool:
    return path.suffix.lower() in suffixes and not path.is_dir()


def _listing(folder: pathlib.Path) -> list[pathlib.Path]:
    shown = (path for path in folder.iterdir() if not path.name.startswith((".", "~$", "__MACOSX")))
    return sorted(shown, key=lambda path: natural_order(path.name))
