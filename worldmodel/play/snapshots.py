"""Rooms on a disk or in a bucket. docs/reference/files.md describes the files. Every method may block."""

import contextlib
import dataclasses
import hashlib
import json
import os
import secrets
import time
from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.core.part import ADDED_LATER
from worldmodel.engine.model import Model
from worldmodel.files import in_bucket, make_folder, reachable, write_whole
from worldmodel.play.messages import ROOM_ID
from worldmodel.play.world import Arrays

FORMAT_VERSION = 1
HEADER = "room.json"
ABANDONED_SECONDS = 24 * 3600


def identity(model: Model, steps: int) -> str:
    """All that gives a world's state its meaning. Layout and precision don't."""
    settings = model.config.identity()
    for part, config in model.config.parts.items():
        # Or a new setting would hide every snapshot that an earlier release made.
        for field in dataclasses.fields(config):
            if field.metadata == ADDED_LATER and getattr(config, field.name) == field.default:
                del settings[part][field.name]
    described = json.dumps([settings, model.digest(), steps], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()


class Snapshots:
    def __init__(self, folder: str | os.PathLike[str], model: str) -> None:
        """Each `model`, which is an `identity`, has a folder of its own. What was abandoned there is deleted."""
        self._folder, self._model = reachable(folder) / model[:16], model
        self._server = secrets.token_hex(16).encode()
        make_folder(self._folder)
        if not in_bucket(self._folder):
            # The names are the rooms' links, and the files hold the seats' keys.
            os.chmod(self._folder, 0o700)
        # So that a folder that can't be written is reported now, and not when a room needs it.
        probe = self._folder / f"{self._server.decode()}.probe"
        write_whole(probe, b"")
        for file in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if ROOM_ID.fullmatch(room := file.name.partition(".")[0]) and self._is_abandoned(room, file):
                    file.unlink()
        probe.unlink()

    def read(self, room: str) -> tuple[dict[str, Any], Arrays] | None:
        try:
            arrays = safetensors.numpy.load(self._file(room).read_bytes())
        except FileNotFoundError:
            return None
        header = json.loads(arrays.pop(HEADER).tobytes())
        if header["format_version"] > FORMAT_VERSION:
            raise UserError(f"it has format version {header['format_version']}, so worldmodel needs upgrading")
        if (header["model"], header["sha256"]) != (self._model, _digest(arrays)):
            raise UserError("it is damaged, or of another model")
        return header, arrays

    def write(self, room: str, fields: dict[str, Any], arrays: Arrays) -> None:
        header = {"format_version": FORMAT_VERSION, "model": self._model, "sha256": _digest(arrays), **fields}
        as_array = np.frombuffer(json.dumps(header).encode(), np.uint8)
        write_whole(self._file(room), safetensors.numpy.save(arrays | {HEADER: as_array}), self._server.decode())

    def claim(self, room: str) -> None:
        write_whole(self._owner(room), self._server, self._server.decode())

    def is_taken(self, room: str) -> bool:
        """Whether another server has claimed it."""
        try:
            return self._owner(room).read_bytes() != self._server
        except FileNotFoundError:
            return False

    def discard(self, room: str) -> None:
        if not self.is_taken(room):
            for file in (self._file(room), self._owner(room)):
                file.unlink(missing_ok=True)

    def _is_abandoned(self, room: str, file: epath.Path) -> bool:
        """A claim is as old as its room's last snapshot. Storage that gives no time gives 0, and the file is kept."""
        latest = self._file(room) if self._file(room).exists() else file
        return 0 < max(each.stat().mtime for each in (file, latest)) < time.time() - ABANDONED_SECONDS

    def _file(self, room: str) -> epath.Path:
        return self._folder / f"{room}.safetensors"

    def _owner(self, room: str) -> epath.Path:
        return self._folder / f"{room}.owner"


def _digest(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()
