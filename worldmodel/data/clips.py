"""The Grain pipeline: batches of random clips, in an order that depends on the seed and the step alone."""

from collections.abc import Iterator
from typing import SupportsIndex

import grain
import numpy as np

from worldmodel.data.sequences import SequenceReader
from worldmodel.errors import UserError

Batch = dict[str, np.ndarray]


class Clips:
    """Every run of `length` steps that lies within one sequence, as `field` and the actions between its steps."""

    def __init__(self, reader: SequenceReader, field: str, length: int) -> None:
        self._reader, self._field, self._length = reader, field, length
        self._ends = np.cumsum([max(0, steps - length + 1) for steps in reader.lengths], dtype=np.int64)
        if not len(self):
            raise UserError(
                f"A clip is {length} frames long, and the longest episode has {max(reader.lengths, default=0)}. "
                "Record longer episodes, or ask for shorter clips."
            )

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self._ends) else 0

    def __getitem__(self, index: SupportsIndex) -> Batch:
        index = range(len(self))[index]
        sequence = int(np.searchsorted(self._ends, index, side="right"))
        start = index - (int(self._ends[sequence - 1]) if sequence else 0)
        arrays = self._reader.read(sequence, start, start + self._length)
        return {self._field: arrays[self._field], "actions": arrays["actions"][: self._length - 1]}

    def spread(self, count: int) -> Batch:
        """`count` clips, evenly spaced from the first to the last."""
        clips = [self[int(index)] for index in np.linspace(0, len(self) - 1, count)]
        return {name: np.stack([clip[name] for clip in clips]) for name in clips[0]}

    def batches(self, size: int, seed: int, first_step: int, last_step: int) -> Iterator[Batch]:
        """The batches of steps `first_step` up to `last_step`, read ahead on a thread."""
        dataset = grain.MapDataset.source(self).shuffle(seed).repeat().batch(size)[first_step:last_step]
        return iter(dataset.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)))
