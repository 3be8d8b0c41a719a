"""The Grain pipeline: batches of random clips, in an order that depends on the seed alone."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, SupportsIndex

import numpy as np

from parallel import hosts
from worldmodel.core.errors import UserError

if TYPE_CHECKING:
    import grain

MAX_READERS, SAMPLED_CLIPS = 16, 1024
MAX_HELD_STEPS, PIECE_STEPS = 2**17, 512
# A clip that is drawn for an event has it among this many of its last steps.
EVENT_STEPS = 3
# In one pass over the clips, an event is drawn at most this often on average, or a few would be learnt by heart.
MOST_REPEATS = 30

Batch = dict[str, np.ndarray]


class Reader(Protocol):
    lengths: list[int]

    def read(self, index: int, start: int, stop: int) -> Batch: ...


class Events(NamedTuple):
    """For each, its sequence, the first step that shows it, and how often it is to be drawn."""

    sequences: np.ndarray
    steps: np.ndarray
    weights: np.ndarray


def even_pieces(reader: Reader, most: int, overlap: int) -> list[tuple[int, int, int]]:
    """An even sample of about `most` steps: each piece's sequence, first step and end. Neighbours share `overlap`."""
    pieces = [
        (sequence, start, min(start + PIECE_STEPS + overlap, length))
        for sequence, length in enumerate(reader.lengths)
        # A piece has at least one move.
        for start in range(0, length - max(1, overlap), PIECE_STEPS)
    ]
    return pieces[:: math.ceil(sum(reader.lengths) / most)]


class Held:
    """Some of a reader's small arrays, in memory. Of a large store it keeps an even sample."""

    def __init__(
        self,
        reader: Reader,
        names: Sequence[str] = ("actions",),
        most: int = MAX_HELD_STEPS,
        summarised: Callable[[Batch], Batch] = dict,
    ) -> None:
        """`summarised` may make small arrays of large ones."""
        kept = even_pieces(reader, most, overlap=0)
        pieces = (summarised(reader.read(*each)) for each in kept)
        # A copy, or it would keep the rest of its record alive.
        self._pieces = [{name: read[name].copy() for name in names} for read in pieces]
        # Actions lie between steps, so alone they tell of one more.
        self.lengths = [min(len(array) + (name == "actions") for name, array in each.items()) for each in self._pieces]
        self.episodes = [piece[0] for piece in kept]

    def read(self, index: int, start: int, stop: int) -> Batch:
        return {name: array[start:stop] for name, array in self._pieces[index].items()}


class Clips:
    """Every run of `length` steps that lies within one sequence, as `field` and what lies `between` its steps."""

    def __init__(
        self,
        reader: Reader,
        field: str,
        length: int,
        between: Sequence[str] = ("actions",),
        episodes: Sequence[int] | None = None,
        beside: Sequence[str] = (),
    ) -> None:
        """`episodes` says which one each sequence is a piece of, unless they are the episodes themselves.

        What is `beside` the field has a row for each step too.
        """
        self._beside, self._edit, self._edited_share = beside, None, 0.0
        self._episodes = range(len(reader.lengths)) if episodes is None else episodes
        self._reader, self._field, self.length, self._between = reader, field, length, between
        self._ends = np.cumsum([max(0, steps - length + 1) for steps in reader.lengths], dtype=np.int64)
        self._events, self._event_share = Events(*np.zeros((3, 0), int)), 0.0
        if not len(self):
            raise UserError(
                f"A clip is {length} frames long, and the longest episode has {max(reader.lengths, default=0)}. "
                "Record longer episodes, or ask for shorter clips."
            )

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self._ends) else 0

    def split(self, held_out: Sequence[int]) -> tuple[Self, Self]:
        """The clips to train on, and those of the `held_out` episodes. The second may be empty, but not the first."""
        counts = np.diff(self._ends, prepend=0)
        held = counts * np.isin(self._episodes, held_out)
        held *= held.sum() < counts.sum()
        training, validation = copy.copy(self), copy.copy(self)
        training._ends, validation._ends = np.cumsum(counts - held), np.cumsum(held)
        validation._event_share = validation._edited_share = 0.0
        return training, validation

    def favouring(self, events: Events, share: float) -> Self:
        """The same clips, but `share` of those in `batches` are drawn for an event."""
        clips = copy.copy(self)
        clips._events, clips._event_share = events, share
        return clips

    def editing(self, edit: Callable[[Batch, Batch, np.random.Generator], Batch], share: float) -> Self:
        """The same clips, but `share` of those in `batches` go through `edit`, with another to take from."""
        clips = copy.copy(self)
        clips._edit, clips._edited_share = edit, share
        return clips

    def with_extras(self, index: SupportsIndex) -> Batch:
        index = range(len(self))[index]
        sequence = int(np.searchsorted(self._ends, index, side="right"))
        start = index - (int(self._ends[sequence - 1]) if sequence else 0)
        return self._reader.read(sequence, start, start + self.length)

    def __getitem__(self, index: SupportsIndex) -> Batch:
        arrays = self.with_extras(index)
        # One frame has no actions, and JAX 0.11's partitioner crashes on an empty array going into a `shard_map`.
        between = {name: arrays[name][: self.length - 1] for name in self._between} if self.length > 1 else {}
        return {name: arrays[name] for name in (self._field, *self._beside)} | between

    def spread(self, count: int) -> Batch:
        """`count` clips, evenly spaced from the first to the last."""
        return self.at(np.linspace(0, len(self) - 1, count).astype(int))

    def sample(self) -> Batch:
        """Enough clips to count the commonest actions or tokens in."""
        return self.spread(min(len(self), SAMPLED_CLIPS))

    def at(self, indices: Iterable[SupportsIndex]) -> Batch:
        return _stacked([self[index] for index in indices])

    def first_steps(self, most: int) -> Iterator[np.ndarray]:
        """The `field` at the start of evenly spaced clips, read one at a time."""
        return (self[int(index)][self._field][0] for index in np.linspace(0, len(self) - 1, min(most, len(self))))

    def batches(self, seed: int, place: int, size: int, count: int, rows: Sequence[int]) -> "grain.IterDataset[Batch]":
        """These `rows` of `count` batches of `size`, which begin `place` clips into the seed's endless order.

        Each pass over the clips has an order of its own. They are read ahead on threads, which leave nothing behind.
        """
        import grain

        order: Any = grain.MapDataset.range(len(self)).shuffle(seed).repeat()
        counts, events = np.diff(self._ends, prepend=0), self._events
        totals = np.cumsum(events.weights * (counts[events.sequences] > 0))
        share = min(self._event_share, MOST_REPEATS * np.count_nonzero(counts[events.sequences]) / len(self))
        spread = min(EVENT_STEPS, self.length - 1)

        def clip(number: int) -> Batch:
            if not share:
                return self[order[number]]
            chance, which, late = np.random.default_rng([seed, number]).random(3)
            if chance >= share:
                return self[order[number]]
            event = np.searchsorted(totals, which * totals[-1], side="right")
            sequence, start = events.sequences[event], events.steps[event] + int(late * spread) - self.length + 1
            return self[self._ends[sequence] - counts[sequence] + np.clip(start, 0, counts[sequence] - 1)]

        def edited(number: int) -> Batch:
            if self._edit and (rng := np.random.default_rng([seed, number, 1])).random() < self._edited_share:
                return self._edit(clip(number), self[rng.integers(len(self))], rng)
            return clip(number)

        batches = grain.MapDataset.range(count).map(
            lambda number: _stacked([edited(place + number * size + row) for row in rows])
        )
        threads = min(MAX_READERS, max(1, hosts.cores() // 2))
        return batches.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads))


def _stacked(clips: list[Batch]) -> Batch:
    return {name: np.stack([clip[name] for clip in clips]) for name in clips[0]}
