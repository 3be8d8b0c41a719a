"""Sequences of named arrays in ArrayRecord files. Episode stores and a run's latents both use it.

docs/reference/files.md describes the files.
"""

import bisect
import concurrent.futures
import contextlib
import copy
import functools
import json
import math
import resource
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy
from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.data.checksums import checksums_of
from worldmodel.files import cause_out_of_reach, in_bucket, read_whole

# Of Zstandard. On decoded video the quick one takes under half the time, and a fifth more room.
USUAL_LEVEL, QUICK_LEVEL = 1, -5
# Each open part holds a file and its index.
MAX_OPEN_PARTS = 128
# In a bucket it holds three descriptors for each thread that reads it, which comes to more than the usual 1,024.
BUCKET_DESCRIPTORS = 10240


def part_file(folder: epath.Path, part: int, suffix: str = ".array_record") -> epath.Path:
    return folder / f"part-{part:06d}{suffix}"


def _index_files(folder: epath.Path) -> list[epath.Path]:
    """Not a copy that a file manager has left beside one."""
    return sorted(file for file in folder.glob("part-*.json") if file.stem.removeprefix("part-").isdecimal())


def finished_parts(folder: epath.Path) -> set[int]:
    return {int(file.stem.removeprefix("part-")) for file in _index_files(folder)}


def _open_part(folder: epath.Path, index_hashes: list[int], part: int) -> Any:
    # Here, so that a model can be made and played where Grain isn't installed.
    from grain.sources import ArrayRecordDataSource

    # A part is opened when it is first needed, and by then another may have its name.
    index = part_file(folder, part, ".json")
    if not index.exists() or hash(read_whole(index)) != index_hashes[part]:
        raise UserError(f"{folder} has been moved, deleted or written anew since it was opened. Open it again.")
    return ArrayRecordDataSource([str(part_file(folder, part))])


class SequenceReader:
    """Random access to a folder's sequences. Only their lengths and notes are held in memory."""

    def __init__(self, folder: epath.Path) -> None:
        if in_bucket(folder):
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, BUCKET_DESCRIPTORS)), hard))
        self.folder = folder
        self.lengths: list[int] = []
        self.notes: list[dict[str, str]] = []
        self.checksums: list[dict[str, int] | None] = []
        """Release 0.1 kept none."""
        self.convert: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]] = dict
        """What is done to all that is read."""
        self._first_records: list[int] = []
        self._record_steps: list[int] = []
        self._part_starts: list[int] = []
        self._part_sizes: list[int | None] = []
        self._index_hashes: list[int] = []
        self._opened = functools.lru_cache(MAX_OPEN_PARTS)(functools.partial(_open_part, folder, self._index_hashes))
        for number, index_file in enumerate(_index_files(folder)):
            if index_file.stem != f"part-{number:06d}":
                raise self._damaged(part_file(folder, number, ".json"), "it is missing")
            self._part_starts.append(len(self.lengths))
            content = read_whole(index_file)
            self._index_hashes.append(hash(content))
            try:
                self._add_entries(json.loads(content))
            except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError) as error:
                raise self._damaged(index_file, error) from error
        self.parts, self._is_intact = len(self._part_starts), False

    def _add_entries(self, entries: list[dict[str, Any]]) -> None:
        record = 0
        for entry in entries:
            self.lengths.append(int(entry["length"]))
            self.notes.append(entry["notes"])
            self.checksums.append(entry.get("crc32c"))
            self._first_records.append(record)
            self._record_steps.append(int(entry["record_steps"]))
            record += math.ceil(entry["length"] / entry["record_steps"])
        self._part_sizes.append(entries[-1].get("part_bytes") if entries else None)

    def only(self, indices: Sequence[int]) -> Self:
        """A reader of these sequences alone. They are in rising order."""
        some = copy.copy(self)
        for name in ("lengths", "notes", "checksums", "_first_records", "_record_steps"):
            setattr(some, name, [getattr(self, name)[index] for index in indices])
        some._part_starts = [bisect.bisect_left(indices, start) for start in self._part_starts]
        return some

    def require_intact(self) -> None:
        """Finds a part that is missing or cut short, and reads little. Other damage shows when it is read."""

        def check(part: int) -> None:
            file, size = part_file(self.folder, part), self._part_sizes[part]
            with self._reading(part):
                if not file.exists():
                    raise ValueError("it is missing")
                if size is not None and (found := file.stat().length) != size:
                    raise ValueError(f"it has {found:,} bytes, and had {size:,}")
                # A power cut or a broken copy can leave the newest at its full size, and filled up with zeros.
                if size is None or part == self.parts - 1:
                    # No record is found without the index at its end.
                    self._opened.__wrapped__(part)[0]

        with concurrent.futures.ThreadPoolExecutor(16 if in_bucket(self.folder) else 1) as threads:
            list(threads.map(check, range(0 if self._is_intact else self.parts)))
        self._is_intact = True

    def checksums_of(self, index: int) -> dict[str, int]:
        """Where none were kept, the sequence is read."""
        records = range(math.ceil(self.lengths[index] / self._record_steps[index]))
        return self.checksums[index] or checksums_of(self._chunks(index, records))

    def read(self, index: int, start: int = 0, stop: int | None = None) -> dict[str, np.ndarray]:
        """Steps `start` to `stop` of one sequence."""
        stop = self.lengths[index] if stop is None else stop
        record_steps = self._record_steps[index]
        first = start // record_steps
        chunks = list(self._chunks(index, range(first, math.ceil(stop / record_steps))))
        window = slice(start - first * record_steps, stop - first * record_steps)
        joined = chunks[0] if len(chunks) == 1 else {n: np.concatenate([each[n] for each in chunks]) for n in chunks[0]}
        # ArrayRecord finds damage, but not that a sound part has been copied in from another store.
        if (start, stop) == (0, self.lengths[index]) and self.checksums[index] not in (None, checksums_of([joined])):
            raise self._damaged(part_file(self.folder, self._part_of(index)), "it holds other data than its index")
        return self.convert({name: array[window] for name, array in joined.items()})

    def _part_of(self, index: int) -> int:
        return bisect.bisect_right(self._part_starts, index) - 1

    def _chunks(self, index: int, records: range) -> Iterator[dict[str, np.ndarray]]:
        with self._reading(part := self._part_of(index)):
            source = self._opened(part)
            for record in records:
                yield safetensors.numpy.load(source[self._first_records[index] + record])

    @contextlib.contextmanager
    def _reading(self, part: int) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (OSError, RuntimeError, ValueError, IndexError, safetensors.SafetensorError) as error:
            file = part_file(self.folder, part)
            if cause := cause_out_of_reach(error):
                raise UserError(f"{file} could not be read ({cause}). Check your access and the network.") from error
            raise self._damaged(file, error) from error

    @staticmethod
    def _damaged(path: epath.Path, cause: object) -> UserError:
        return UserError(
            f"{path} is damaged ({cause}), so its folder is incomplete. Restore it from a copy. Or delete the files "
            "of that part and of all later ones, and run the command that made them again."
        )
