"""The Grain pipeline: batches of random clips, in an order that depends on the seed and the step alone."""

import functools
import os
from collections.abc import Iterator
from typing import SupportsIndex

import grain
import numpy as np

from worldmodel.data.sequences import SequenceReader
from worldmodel.errors import UserError

MAX_READERS = 8

Batch = dict[str, np.ndarray]


class Clips:
    """Every run of `length` steps that lies within one sequence, as `field` and the actions between its steps.

    With `hold`, a sequence stays in memory once it has been read.
    """

    def __init__(self, reader: SequenceReader, field: str, length: int, *, hold: bool = False) -> None:
        self._reader, self._field, self._length = reader, field, length
        self._held = functools.cache(reader.read) if hold else None
        self._ends = np.cumsum([max(0, steps - length + 1) for steps in reader.lengths], dtype=np.int64)
        if not len(self):
            raise UserError(
                f"A clip is {length} frames long, and the longest episode has {max(reader.lengths, default=0)}. "
                "Record longer episodes, or ask for shorter clips."
            )

    def of(self, field: str, length: int) -> "Clips":
        """Other clips from the same sequences, which are held only once."""
        other = Clips(self._reader, field, length)
        other._held = self._held
        return other

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self._ends) else 0

    def __getitem__(self, index: SupportsIndex) -> Batch:
        index = range(len(self))[index]
        sequence = int(np.searchsorted(self._ends, index, side="right"))
        start = index - (int(self._ends[sequence - 1]) if sequence else 0)
        if self._held is None:
            arrays = self._reader.read(sequence, start, start + self._length)
        else:
            arrays = {name: array[start : start + self._length] for name, array in self._held(sequence).items()}
        return {self._field: arrays[self._field], "actions": arrays["actions"][: self._length - 1]}

    def spread(self, count: int) -> Batch:
        """`count` clips, evenly spaced from the first to the last."""
        clips = [self[int(index)] for index in np.linspace(0, len(self) - 1, count)]
        return {name: np.stack([clip[name] for clip in clips]) for name in clips[0]}

    def batches(self, size: int, seed: int, first_step: int, last_step: int) -> Iterator[Batch]:
        """The batches of steps `first_step` up to `last_step`, read ahead on threads."""
        dataset = grain.MapDataset.source(self).shuffle(seed).repeat().batch(size)[first_step:last_step]
        # Only decompression runs outside the interpreter's lock, and held sequences need none.
        threads = 1 if self._held else min(MAX_READERS, max(1, (os.cpu_count() or 1) // 2))
        return iter(dataset.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=4 * threads)))
