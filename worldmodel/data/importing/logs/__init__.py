"""A user's log as rows of controls, by what `roles` takes each column to be."""

import collections
import dataclasses
import functools
import itertools
import math
import pathlib
import re
from collections.abc import Iterator, Sequence

from worldmodel.core.errors import UserError
from worldmodel.core.variables import Variable
from worldmodel.data.importing.controls import MOVEMENT, control_name
from worldmodel.data.importing.logs.cells import Cell, cell_type, items, number, seconds
from worldmodel.data.importing.logs.columns import Column, sample_columns
from worldmodel.data.importing.logs.events import Replay, released_together
from worldmodel.data.importing.logs.keys import NO_KEY, is_key
from worldmodel.data.importing.logs.roles import decide
from worldmodel.data.importing.logs.states import read_series, reading_of, require_columns
from worldmodel.data.importing.logs.table import Numbered, table_rows
from worldmodel.data.importing.recording import Log, Row, Series, Values, natural_order
from worldmodel.data.importing.settings import CLOCKS, LARGEST, Role, parse_roles

PLAYERS_COLUMN = re.compile(r"(?:p|player)_?(\d{1,2})_(.+)|(.+)_(?:p|player)_?(\d{1,2})")
# In these columns a word is a button's whole name. Elsewhere the column's name comes before it.
PLAIN = r"(.+_)?keys?|key_?\d+|buttons?|actions?"
REMEMBERED_CELLS = 1024
# A keyboard's thread and a mouse's may write their events out of order by this many seconds.
THREAD_SLACK = 0.05


class LogFile:
    """With a `player`, 1 or 2, the file has columns for each, and the other's are left out."""

    def __init__(
        self, path: pathlib.Path, columns: str | None, player: int | None, variables: Sequence[Variable]
    ) -> None:
        given: dict[str, Role] = {control_name(name): role for name, role in parse_roles(columns).items()}
        self._path, self._player, self._given = path, player, given
        self._title = path.name if player is None else f"{path.name} (player {player})"
        self._columns = sample_columns(path.name, self._table())
        self._variables = variables if player is None or not variables else _with_sharing(path, variables)
        self._state_columns = {control_name(each.name) for each in variables}
        try:
            self._roles = decide(path.name, self._columns, given, self._state_columns) if self._columns else {}
        except UserError:
            # A variable that is misspelt leaves its column in doubt.
            require_columns(self._title, [each.name for each in self._columns], variables)
            raise
        self._clock = next((name for name, role in self._roles.items() if role in (*CLOCKS, "frame", "index")), "")
        self._clock_role = self._roles.get(self._clock, "ignore")
        self._unit = round(1 / CLOCKS.get(self._clock_role, 1))
        self._has_events = not {"event", "arguments"}.isdisjoint(self._roles.values())
        self.cameras = [name for name, role in self._roles.items() if role == "picture"]

    def log(self, order: list[int] | None = None) -> Log:
        """`order` picks rows by their places."""

        def picked() -> Iterator[Row]:
            rows = list(self._rows(is_sorted=False))
            return map(rows.__getitem__, order or ())

        named: dict[str, list[str]] = collections.defaultdict(list)
        for name, role in self._roles.items():
            if role != "ignore" or name not in self._state_columns:
                named[role].append(name)
        readings = [*(f"{role}: {', '.join(names)}" for role, names in named.items()), reading_of(self._variables)]
        notes = [f"It has no column {name}, which --columns names." for name in self._given if name not in self._roles]
        return Log(
            self._path.name,
            self._rows if order is None else picked,
            notes=lambda: notes,
            reading="; ".join(filter(None, readings)),
            counter=self._clock_role if self._clock_role in ("frame", "index") else None,
            has_events=self._has_events,
            start=self._start(),
            clock=self._clock,
            resets=functools.partial(self._resets, order),
            states=functools.partial(self._states, order),
        )

    def pictures(self, camera: str) -> list[tuple[float | None, str, int]]:
        """Each row's time, picture and place, in the order in which they were taken."""
        rows = [
            (self._time(at, row.get(self._clock)), str(row.get(camera, "")).strip().replace("\\", "/"), place)
            for place, (at, row) in enumerate(self._table())
        ]
        # Names that are not alike but for their numbers tell no order, and neither does a row's own number.
        by_name = len({re.sub(r"\d+", "0", name.lower()) for _, name, _ in rows if name}) == 1
        by_clock = self._clock_role != "index"
        rows = [row for row in rows if row[1] not in ("", "None")]
        rows.sort(key=lambda row: ((by_clock and row[0]) or 0, by_name and natural_order(row[1])))
        return rows if self._clock_role in CLOCKS else [(None, name, place) for _, name, place in rows]

    def _table(self) -> Numbered:
        rows = table_rows(self._path)
        return rows if self._player is None else _of_player(self._path.name, rows, self._player)

    def _start(self) -> float | None:
        heads = {each.name: each.head for each in self._columns}
        for name in (name for name, role in self._roles.items() if role == "event" and self._clock):
            for event, time in zip(heads[name], heads[self._clock], strict=True):
                if re.fullmatch(r"(video_|recording_)?start", control_name(str(event))):
                    return self._time(0, time)
        return None

    def _resets(self, order: list[int] | None) -> list[int]:
        ends = {name: role for name, role in self._roles.items() if role in ("episode", "done")}
        rows = [[row.get(name) for name in ends] for _, row in self._table()] if ends else []
        pairs = itertools.pairwise(rows if order is None or not ends else map(rows.__getitem__, order))
        return [
            place
            for place, (before, after) in enumerate(pairs, 1)
            for role, one, other in zip(ends.values(), before, after, strict=True)
            if (number(one) if role == "done" else one != other)
        ]

    def _states(self, order: list[int] | None) -> tuple[list[float], Series]:
        times: list[float] = []

        def timed() -> Numbered:
            rows = self._table()
            for at, row in rows if order is None else map(list(rows).__getitem__, order):
                times.append(self._time(at, row.get(self._clock)) or 0.0)
                yield at, row

        return times, read_series(self._title, timed(), self._variables)

    def _rows(self, *, is_sorted: bool = True) -> Iterator[Row]:
        rows = self._read(is_sorted)
        return released_together(rows) if self._has_events else rows

    def _read(self, is_sorted: bool) -> Iterator[Row]:
        replay, last = Replay(self._columns, self._roles) if self._has_events else None, -math.inf
        readers = {
            each.name: functools.lru_cache(REMEMBERED_CELLS)(functools.partial(MEANINGS[role], each))
            for each in self._columns
            if (role := self._roles[each.name]) in MEANINGS
        }
        # JSON that both leaves controls out and writes zeros has only what changed in each row.
        sparse = [each for each in self._columns if self._roles[each.name] == "control" and None in each.head]
        sparse = [each for each in sparse if not (replay or MOVEMENT.fullmatch(each.name))]
        kept: dict[str, Cell] = {each.name: None for each in sparse if any(0 in other.numbers for other in sparse)}
        for at, row in self._table():
            time, values = self._time(at, row.get(self._clock)), {}
            if kept:
                kept |= {name: row[name] for name in kept if name in row}
                row |= kept
            try:
                if is_sorted and time is not None:
                    if time < last - (THREAD_SLACK if replay else 0):
                        raise ValueError(
                            f"{self._clock} goes back from {last:.13g} to {time:.13g}. Sort the rows by it or, "
                            "if it is the wait since the row before, add it up"
                        )
                    time = last = max(time, last)
                for name, cell in row.items():
                    if name in readers and not (replay and cell in (None, "")):
                        values |= readers[name](cell)
                if replay:
                    yield from ((time, each) for each in replay.follow(row, values))
                else:
                    yield time, values
            except ValueError as error:
                raise UserError(f"{self._path.name}, row {at}: {error}.") from error

    def _time(self, at: int, cell: Cell) -> float | None:
        if not self._clock:
            return None
        value = number(cell)
        time = seconds(str(cell)) if value is None else value / self._unit
        if time is not None and abs(time) < LARGEST:
            return time
        if cell_type(cell) == "blank":
            raise UserError(f"{self._path.name}, row {at}: it has no {self._clock}. Give every row one.")
        raise UserError(f"{self._path.name}, row {at}: {self._clock} is {cell!r:.40}. Give it as a plain number.")


def _numbers(column: Column, cell: Cell) -> Values:
    if "number" in column.types or not column.types:
        return {column.name: _finite(column, cell)}
    parts, first = items(cell), next(iter(column.cells))
    if parts and len(parts) != len(items(first)):
        raise ValueError(f"{column.name} is {cell!r:.40}, and not as long as {first!r:.40}")
    return {f"{column.name}_{at}": _finite(column, each) for at, each in enumerate(parts)}


def _finite(column: Column, cell: Cell) -> float:
    value = number(cell)
    if not (cell_type(cell) == "blank" if value is None else abs(value) < LARGEST):
        raise ValueError(f"{column.name} is {cell!r:.40}. It needs a finite number, below {LARGEST:g}")
    return value or 0.0


def _keys(column: Column, cell: Cell) -> Values:
    are_keys = column.is_spelled or column.key_share > 0.5
    is_plain = column.is_named(PLAIN) or (are_keys and not column.is_named(".*(mouse|pad|joy).*"))
    prefix = "" if is_plain else f"{column.name.removesuffix('_buttons')}_"
    return {prefix + name: 1.0 for name in column.held(cell)}


def _bits(column: Column, cell: Cell) -> Values:
    mask = int(number(cell) or 0) if column.radix == 10 else int(str(cell or "").strip() or "0", column.radix)
    return {f"{column.name}_{bit}": 1.0 for bit in range(mask.bit_length()) if mask >> bit & 1}


def _word(column: Column, cell: Cell) -> Values:
    if is_key(column.name) and len(column.transitions) == len(column.cells):
        return {column.name: column.levels.get(cell, 0.0)}
    word = control_name(str(cell))
    return {} if word in NO_KEY else {word if column.is_named(PLAIN) else f"{column.name}_{word}": 1.0}


MEANINGS = {"control": _numbers, "keys": _keys, "bits": _bits, "word": _word}


def _with_sharing(path: pathlib.Path, variables: Sequence[Variable]) -> list[Variable]:
    """Of a log of two players. A variable whose column names neither is shared."""
    columns = {name for _, row in table_rows(path) for name in row}
    owned = {control_name(found[2] or found[3]) for found in map(PLAYERS_COLUMN.fullmatch, columns) if found}
    if both := [each.name for each in variables if control_name(each.name) in owned & columns]:
        raise UserError(f"{path.name} has {both[0]} both as a player's column and as a shared one. Rename one.")
    return [dataclasses.replace(each, shared=control_name(each.name) in columns) for each in variables]


def _of_player(log: str, rows: Numbered, player: int) -> Numbered:
    """A column that names no player, such as the time, belongs to both."""
    has_any = False
    for at, cells in rows:
        own = {}
        for name, cell in cells.items():
            found = PLAYERS_COLUMN.fullmatch(name)
            if found is None:
                own[name] = cell
            elif (whose := int(found[1] or found[4])) == player:
                has_any, own[control_name(found[2] or found[3])] = True, cell
            elif whose not in (1, 2):
                raise UserError(f"{log}, row {at}: {name:.40} is of player {whose}. Number the players 1 and 2.")
        yield at, own
    if not has_any:
        raise UserError(f"{log} has no column of player {player}. Name each for its player, as in p{player}_steer.")
