"""What every importer gives: for each player, pictures and a log of controls. Both are read as streams."""

import dataclasses
import datetime
import decimal
import importlib
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Control
from worldmodel.core.variables import Variable
from worldmodel.data.importing.settings import MAX_FRAMES, MAX_SOURCE_SIDE, Size, show

Values = dict[str, float]
"""By control. One that is left out is at rest."""
Row = tuple[float | None, Values]
"""With its time in seconds from the first frame. With no time, row i leads from frame i to the next."""
Series = dict[Variable, np.ndarray]
"""Each one's value at each row or frame, which is NaN where it is not known."""
# A time from here on, which is in 2001, is a date in Unix time.
EARLIEST_DATE = 1e9
# A recording's checksum depends on it.
BATCH_ROWS = 1024
Item = TypeVar("Item")


@dataclasses.dataclass(frozen=True)
class Footage:
    size: Size
    count: int
    read: Callable[[np.ndarray, Size], Iterator[np.ndarray]]
    """The frames of these numbers, which never go down, as uint8 RGB of this size."""
    fps: float | None = None
    times: np.ndarray | None = None
    """Of each frame, in seconds from the first, if they may be uneven."""
    began: float | None = None
    """The Unix time of the first frame, if the footage tells it."""

    def __post_init__(self) -> None:
        require_readable(self.size, self.count)

    def moments(self, fps: float) -> np.ndarray:
        """Each frame's time. `fps` stands in for a rate that the footage does not keep."""
        return np.arange(self.count) / (self.fps or fps) if self.times is None else self.times


@dataclasses.dataclass(frozen=True)
class Log:
    name: str
    rows: Callable[[], Iterator[Row]]
    declared: Sequence[Control] = ()
    """What the format says of its controls. The others are worked out from their values."""
    notes: Callable[[], list[str]] = list
    """What was doubtful in its rows."""
    reading: str = ""
    """What each column was taken to be."""
    counter: Literal["frame", "index"] | None = None
    """If its times are the numbers of its frames, or just of its rows."""
    has_events: bool = False
    """Whether its rows are keys going down and up."""
    start: float | None = None
    """The time of a row that marks the start of the recording."""
    clock: str = "NAME"
    """The column that its times are from."""
    resets: Callable[[], list[int]] = list
    """The places of the rows that begin a new game."""
    states: Callable[[], tuple[Sequence[float], Series]] = lambda: ((), {})
    """The times of its rows, if it has any, and the variables in them."""

    def since(self, start: float | None) -> "Log":
        """With no `start`, the rows lose their times."""

        def rows() -> Iterator[Row]:
            return ((None if start is None else (time or 0) - start, values) for time, values in self.rows())

        def states() -> tuple[Sequence[float], Series]:
            times, series = self.states()
            return [time - (start or 0) for time in times], series

        return self if start == 0 else dataclasses.replace(self, rows=rows, states=states)


@dataclasses.dataclass(frozen=True)
class Alignment:
    """How a log goes with its footage. By default it has a row for each frame."""

    origin: float | None = None
    """The log's time at the first frame, or None if its rows go by their order."""
    positions: np.ndarray | None = None
    """Where each frame is in the log, if not at its own time or number."""
    lost: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, int))
    """The frames from which the step to the next was not recorded."""
    note: str = ""
    resets: Sequence[int] = ()
    """The frames after which a new game began."""
    latest: np.ndarray | None = None
    """The last row at or before each frame, if some frames have none of their own."""
    unknown: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, int))
    """The frames at which a variable has no value."""


@dataclasses.dataclass(frozen=True)
class Track:
    footage: Footage
    log: Log
    note: str = ""
    """What the importer had to choose or assume."""
    skip: float | None = None
    """If each player was recorded apart: the seconds that went by before all were being recorded."""
    outcomes: Callable[[], dict[str, np.ndarray]] = dict
    """Any rewards and ends. Number i is what came of the step from frame i to the next."""
    alignment: Alignment | None = None
    """If the importer knows it. Otherwise it is worked out from the times."""
    variables: Callable[[], Series] = dict
    """Those that are known by the frame, as a HUD's are. The others are in its log."""


@dataclasses.dataclass(frozen=True)
class Recording:
    name: str
    """An importer gives the one within a file that holds several. The path and the fields below are added later."""
    open: Callable[[], list[Track]]
    """A track for each player. It raises if the recording can't be used."""
    format: str = ""
    size: int = 0
    """Of its file, if it has one to itself."""


def batched(items: Iterator[Item]) -> Iterator[list[Item]]:
    return iter(lambda: list(itertools.islice(items, BATCH_ROWS)), [])


def require_readable(size: Size, count: int = 1) -> None:
    if not 1 <= min(size) <= max(size) <= MAX_SOURCE_SIDE:
        raise UserError(f"Its frames are {show(size)}, and a side must be from 1 to {MAX_SOURCE_SIDE}.")
    if count > MAX_FRAMES:
        raise UserError(f"It has {count:,} frames, over the limit of {MAX_FRAMES:,}. Cut it into several.")


def unix_time(text: str) -> float | None:
    """Of a date and time in ISO 8601, by default in UTC. A clock that was never set gives None."""
    try:
        date = datetime.datetime.fromisoformat(text.strip())
    except ValueError:
        return None
    seconds = date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp()
    return seconds if seconds >= EARLIEST_DATE else None


def natural_order(name: str) -> list[Any]:
    """2 comes before 10, and 1.25 before 1.5."""
    parts = re.split(r"(\d+(?:\.\d+)?)", name_key(name))
    return [[decimal.Decimal(part) if place % 2 else part for place, part in enumerate(parts)], name]


def name_key(name: str) -> str:
    """macOS spells an accent as a character of its own."""
    return unicodedata.normalize("NFC", name).casefold().strip()


def from_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(f"This format needs {error.name}. In the clone, run: pip install '.[import]'") from error
