"""Episode stores: recorded frames and the actions between them."""

import contextlib
import copy
import functools
import hashlib
import math
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, overload

import numpy as np
from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Control, Spec
from worldmodel.data import earlier_tries
from worldmodel.data.contents import CONTENTS, read_contents, shortfall, write_contents
from worldmodel.data.episode import Episode, checked
from worldmodel.data.lock import LOCK, locked
from worldmodel.data.sequence_writer import SequenceWriter
from worldmodel.data.sequences import USUAL_LEVEL, SequenceReader, finished_parts, part_file
from worldmodel.files import (
    as_path,
    header_of,
    make_folder,
    reachable,
    read_header,
    require_unused,
    write_new,
)

FORMAT_VERSION = 1
HEADER = "store.json"
SHEET = "contact_sheet.png"
# Ends the name of the folder beside a store in which a capture's episodes wait.
CAPTURING = ".capturing"
EPISODE_FRAMES, MAX_EPISODE_BYTES = 256, 2**28


class Episodes(Sequence[Episode]):
    """An open store. An episode is read from disk when it is asked for."""

    def __init__(self, path: str | os.PathLike[str], may_be_damaged: bool = False) -> None:
        self.path = reachable(path)
        if not self.path.is_dir() or not is_store(self.path):
            if os.path.exists(os.path.realpath(path) + CAPTURING):
                raise UserError(f"The capture into {path} is not over. If it was cut short, repeat it to store it.")
            raise UserError(f"There is no episode store at {path}. Make one with: worldmodel record doom {path}")
        with read_header(self.path / HEADER, FORMAT_VERSION, "Restore it from a copy, or record again.") as header:
            self.spec = Spec.from_json(header["spec"])
            self.source: dict[str, Any] = header["source"]
        # Before the parts, which a writer may be adding to.
        self.contents = read_contents(self.path)
        self.reader = SequenceReader(self.path)
        self.taken_over = threading.Event()
        """Set if another writer gets the lock that this was opened under."""
        if not may_be_damaged:
            self.reader.require_intact()

    @property
    def has_lost_parts(self) -> bool:
        return self.contents is not None and self.reader.parts < self.contents.parts

    @functools.cached_property
    def incompleteness(self) -> str | None:
        """A message for the user, unless the store is whole."""
        cause = shortfall(self.reader, self.contents, self.source)
        return cause and f"{self.path} is incomplete: {cause}. It holds {sum(self.reader.lengths):,} frames."

    def require_whole(self, way_out: str) -> None:
        if self.incompleteness:
            raise UserError(f"{self.incompleteness} {way_out} To take it as it is, delete {self.path / CONTENTS}.")

    def only(self, numbers: Sequence[int]) -> Self:
        """These episodes alone, in rising order."""
        some = copy.copy(self)
        some.reader = self.reader.only(numbers)
        vars(some).pop("fingerprint", None)
        return some

    def with_controls(self, controls: Sequence[Control]) -> Self:
        """Its own are matched to these by name. Those that it lacks are at rest."""
        other, old = self.only(range(len(self))), self.spec
        other.spec = Spec(old.height, old.width, old.players, old.fps, controls, old.variable_details)
        is_known, rest = np.isin(other.spec.controls, old.controls), other.spec.action()
        columns = [old.controls.index(name) if name in old.controls else 0 for name in other.spec.controls]
        other.reader.convert = lambda read: read | {"actions": np.where(is_known, read["actions"][..., columns], rest)}
        return other

    def __len__(self) -> int:
        return len(self.reader.lengths)

    @functools.cached_property
    def fingerprint(self) -> dict[str, Any]:
        """What a model keeps of the store that it was trained on: its source, and a digest of some openings."""
        digest = hashlib.sha256(repr(self.reader.lengths).encode())
        for episode in range(0, len(self), len(self) // 16 + 1):
            opening = self.reader.read(episode, 0, min(64, self.reader.lengths[episode]))
            digest.update(opening["frames"][0].tobytes() + opening["actions"].tobytes())
        return {"source": self.source, "frames": sum(self.reader.lengths), "digest": digest.hexdigest()[:16]}

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice) -> list[Episode]: ...
    def __getitem__(self, index: int | slice) -> Episode | list[Episode]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        index = range(len(self))[index]
        arrays = self.reader.read(index)
        return Episode(arrays.pop("frames"), arrays.pop("actions"), {**arrays, **self.reader.notes[index]})


def is_store(path: str | os.PathLike[str]) -> bool:
    return (reachable(path) / HEADER).exists()


def open_episodes(path: str | os.PathLike[str]) -> Episodes:
    """The store at `path`, as a sequence of episodes with a `.spec`. What is left of an incomplete one can be read."""
    store = Episodes(path, may_be_damaged=True)
    try:
        store.reader.require_intact()
    except UserError as damage:
        _warn(damage)
    if store.incompleteness:
        _warn(store.incompleteness)
    return store


def write_episodes(path: str | os.PathLike[str], spec: Spec, episodes: Iterable[Episode]) -> None:
    """Writes a new store, one episode at a time. If one fails, those before it are kept, and it can be tried again."""
    if not isinstance(spec, Spec) or not isinstance(episodes, Iterable):
        raise UserError(
            f"write_episodes takes a path, a Spec and a list or other iterable of episodes, not a "
            f"{type(spec).__name__} and a {type(episodes).__name__}."
        )
    folder, spec = reachable(path), spec.declared()
    empty = Episodes(folder) if _clear_failed_try(folder, spec) else create_store(folder, spec, source={})
    with writing_alone(empty) as store:
        # Until it was locked, another writer could take it for a failed try.
        if len(store) or (store.spec, store.source) != (spec, {}):
            raise _busy(folder)
        try:
            append_episodes(store, episodes)
        finally:
            for kept in earlier_tries.worth_keeping(folder):
                _warn(f"The episodes of an unfinished try are no part of this one, and are kept in {kept}.")


def _clear_failed_try(folder: epath.Path, spec: Spec) -> bool:
    """Sets its episodes aside. Returns whether that leaves an empty store of this spec."""
    if _failed_try(folder) is None:
        return False
    with locked(folder / HEADER, _busy(folder)):
        # Its writer may have finished while the lock was waited for.
        if (failed := _failed_try(folder)) is None:
            return False
        earlier_tries.set_aside(folder / HEADER)
        # The header stays if it can, since another writer may be about to lock it.
        write_contents(folder, finished=False) if failed.spec == spec else _remove(folder)
        return failed.spec == spec


def _failed_try(folder: epath.Path) -> Episodes | None:
    """One that was given no episodes, as by a generator that an earlier try had used up, counts too."""
    if not is_store(folder):
        return None
    store = Episodes(folder, may_be_damaged=True)
    is_done = store.contents.finished and store.contents.parts if store.contents else len(store)
    return None if store.source or is_done else store


def _remove(folder: epath.Path) -> None:
    """A store that has no finished part."""
    for file in (*folder.glob("part-*"), folder / SHEET, folder / HEADER, folder / CONTENTS):
        file.unlink(missing_ok=True)


def create_store(path: str | os.PathLike[str], spec: Spec, source: dict[str, Any]) -> Episodes:
    """An empty store. `source` says what made it, so that the same job can go on with it."""
    folder = as_path(path)
    require_new(folder)
    make_folder(folder)
    try:
        write_new(folder / HEADER, header_of(FORMAT_VERSION, {"spec": spec.to_json(), "source": source}))
    except FileExistsError:
        raise _busy(folder) from None
    write_contents(folder, finished=False)
    return Episodes(folder)


def require_new(folder: epath.Path) -> None:
    require_unused(folder, "store", allowed=[CONTENTS, LOCK, earlier_tries.PATTERN])


@contextlib.contextmanager
def writing_alone(store: Episodes) -> Iterator[Episodes]:
    """Yields the store as it is now. It is finished if the block ends well, and removed if that fails with it empty."""
    folder, taken_over = store.path, threading.Event()
    with locked(folder / HEADER, _busy(folder), taken_over.set):
        store = Episodes(folder)
        store.taken_over = taken_over
        if store.has_lost_parts:
            _warn(f"{store.incompleteness} It is carried on from there.")
        # What a kill left of the open part.
        part_file(folder, store.reader.parts).unlink(missing_ok=True)
        try:
            yield store
        except BaseException:
            # The disk may be full. The store then stays as a kill would leave it.
            with contextlib.suppress(OSError, UserError):
                if not taken_over.is_set() and (contents := read_contents(folder)) and not contents.finished:
                    write_contents(folder, finished=False) if finished_parts(folder) else _remove(folder)
            raise
        if taken_over.is_set():
            raise _busy(folder)
        write_contents(folder, finished=True)


def _busy(folder: epath.Path) -> UserError:
    return UserError(f"Another command is writing to {folder}. Wait for it to end, or choose a new folder.")


def _warn(message: object) -> None:
    print(f"warning: {message}", file=sys.stderr, flush=True)


def episode_frames(frame_shape: Sequence[int]) -> int:
    """Enough for any clip that training or `eval` takes, unless the frames are too large to hold so many."""
    return min(EPISODE_FRAMES, MAX_EPISODE_BYTES // math.prod(frame_shape))


def append_episodes(store: Episodes, episodes: Iterable[Episode], level: int = USUAL_LEVEL) -> int:
    """Within `writing_alone`. Returns how many there were."""
    count = 0
    try:
        with SequenceWriter(store.path, level=level) as writer:
            for episode in episodes:
                arrays, notes = checked(episode, store.spec, f"Episode {len(store) + count}")
                if store.taken_over.is_set():
                    raise _busy(store.path)
                if not count and ((contents := read_contents(store.path)) is None or contents.finished):
                    write_contents(store.path, finished=False)
                writer.append(arrays, notes)
                count += 1
    except FileExistsError as error:
        raise _busy(store.path) from error
    return count
