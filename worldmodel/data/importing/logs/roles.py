"""The one place that decides what each column of a log is, from `--columns`, its name and its cells."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

from worldmodel.core.errors import UserError
from worldmodel.data.importing.controls import AXIS, MAX_CHOICE, MOVEMENT, POINTER
from worldmodel.data.importing.logs.cells import BROKEN, NUMBER, items, number
from worldmodel.data.importing.logs.columns import Column
from worldmodel.data.importing.logs.event_columns import event_roles
from worldmodel.data.importing.logs.keys import is_key, key_name
from worldmodel.data.importing.recording import EARLIEST_DATE
from worldmodel.data.importing.settings import CLOCKS, Role

UNITS = {"time_ms": "ms|msecs?|millis?|milliseconds", "time_us": "us|micros|microseconds", "time_ns": "ns|nanoseconds"}
TIME = rf"(time|time_?stamp|seconds)(_?(s|secs?|seconds|{'|'.join(UNITS.values())}))?"
# A key or a duration may be called so too, so these count only if they rise.
LIKE_TIME = rf"t|ts|secs?|date|(t_)?({'|'.join(UNITS.values())})|.*(time|elapsed|tick_?count|clock).*"
COUNTER = r"(frame|step|tick|row)(_?(id|idx|index|no|num|number|count))?|index|idx|unnamed_0"
KEYS = r"(.+_)?(keys?|buttons)(_?(down|held|pressed|codes?))?|key_?\d+|held|pressed"
REMARK = (
    r"file(_?name)?|image|path|date|notes?|comments?|remarks?|event|(event_)?type|dt|fps|width|height|connected"
    r"|(.+_)?(id|uuid|version)|session|episode|run|user(_?name|_mode)?|player|(.+_)?(window|title)|.*(time|time_?stamp|latency)(_?m?s)?"
)
# What the game answered, as opposed to what the player did.
OUTCOME = (
    r"(.+_)?(score|reward|health|hp|lives|ammo|done|terminated|truncated|terminal|level|lap|rpm|distance|cte|alive|dead"
    r"|on_?ground|grounded|game_?over|collision|progress)|(player_|car_)?(pos|position|vel|velocity)(_?[xyz])?"
    r"|(player|car)_[xyz]|q_[wxyz]"
)
SPEED = r"speed(_?(kmh|kph|mph|ms))?"
CONTROL = (
    rf"(?!.*(speed|count|total|collected)).*({AXIS}|throttle|gas|brake|trigger|angle|action|command|choice|input|control"
    rf"|button|btn|key|mouse|cursor|aim|look|pad|joy|weapon|item|tool|gear|slot|move).*|{MOVEMENT.pattern}|{POINTER.pattern}"
    r"|(l|r|left|right|client|touch|pointer|hat|abs)_?[xyz]|[lr][t2]"
)
ENDS: dict[Role, str] = {
    "episode": r"episode(_?(id|idx|index))?",
    "done": r"(is_)?(done|terminal|terminated|truncated)",
}
PICTURE = r"(image|img|picture|file)(_?(id|name|path))?"
RELEASE = r"(key_?)?(released?|end|up(?=.))(_?(time|at|m?s))?|(hold_)?duration(_m?s)?"
DETAIL = r"duration|joy|gamepad|(screen|page|offset|layer)_?[xy]"
UNNAMED = r"column_\d+"
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
MAX_WORDS, LEAST_ROWS = 32, 8


@dataclasses.dataclass(frozen=True)
class Doubt:
    """Why a column can't be told from its name and cells, and what it is if it is not to be ignored."""

    cause: str
    otherwise: Role = "control"


def decide(
    log: str, columns: Sequence[Column], given: Mapping[str, Role], variables: Collection[str]
) -> dict[str, Role]:
    """A column among the `variables` is ignored, unless it says where games end or is `given` a role as well."""
    states = [each for each in columns if each.name in variables]
    ends = [each.name for each in states if each.is_named("|".join(ENDS.values())) and len(each.cells) > 1]
    roles: dict[str, Role] = {each.name: "ignore" for each in states if each.name not in ends}
    roles |= {each.name: given[each.name] for each in columns if each.name in given}

    def undecided() -> list[Column]:
        return [each for each in columns if each.name not in roles]

    def has(*wanted: Role) -> bool:
        return not set(wanted).isdisjoint(roles.values())

    roles |= {each.name: "picture" for each in undecided() if "picture" in each.types}
    if not has("picture"):
        roles |= {each.name: "picture" for each in undecided() if each.is_named(PICTURE) and each.is_varied}
    if not has(*CLOCKS, "frame", "index"):
        roles |= _clock(undecided())
    roles |= event_roles(log, columns, roles)
    has_events = has("event", "arguments")
    if split := [each.name for each in undecided() if each.is_named("(tv_)?[un]sec") and not each.rises(0.25)]:
        raise UserError(f"{log} has a part of each row's time under {split[0]}. Put the whole time in one column.")
    if has_events and not has(*CLOCKS, "frame", "index"):
        clock = next((each.name for each in undecided() if each.rises(0.25)), None)
        if clock is None:
            raise UserError(f"{log} has keys going down and up, but no column of rising times. Add one.")
        roles[clock] = "time"
    if all(each.is_named(UNNAMED) for each in columns) and not (has_events or given or has("picture")):
        raise UserError(
            f"{log}, row 1: there is no header. Put the controls' names above their columns, "
            "or say what one is, as in import --columns column_1=time."
        )
    events = [str(cell) for each in columns if roles.get(each.name) == "event" for cell in each.cells]
    has_moves = any(re.search("(?i)move|motion|drag", cell) for cell in events)
    doubts: dict[str, Doubt] = {}
    for column in undecided():
        found = _beside_events(column, has_moves) if has_events else _role(log, column, columns)
        if isinstance(found, Doubt):
            doubts[column.name] = found
        else:
            roles[column.name] = found
    numeric = [each for each in columns if roles.get(each.name, "control") in (*CLOCKS, "control")]
    _require_one_mark(log, [*numeric, *states])
    if doubts:
        causes = " ".join(f"{name:.40} {doubt.cause}." for name, doubt in doubts.items())
        ignored = ",".join(f"{name:.40}=ignore" for name in doubts)
        kept = ",".join(f"{name:.40}={doubt.otherwise}" for name, doubt in doubts.items())
        raise UserError(f"{log}: {causes} To leave out, give import --columns {ignored}. To keep, {kept}.")
    return {each.name: roles[each.name] for each in columns}


def _clock(columns: Sequence[Column]) -> dict[str, Role]:
    """The time or, without one, the number of each row's frame, or of the row."""
    rising = [each for each in columns if each.rises(0.25) or "clock" in each.types]
    known = f"{CONTROL}|{OUTCOME}|{SPEED}|{PICTURE}"
    unnamed = [each for each in rising if len(each.series) >= LEAST_ROWS and not each.is_named(known)]
    counters = [
        *(each for each in columns if each.is_named(COUNTER) and each.series),
        *(each for each in unnamed if each.series[-1] - each.series[0] == len(set(each.series)) - 1),
    ]
    times = [
        *sorted((each for each in columns if each.is_named(TIME)), key=lambda each: len(each.name)),
        *(each for each in columns if each.is_named("t|ts|secs?|elapsed") and len(set(each.series)) >= LEAST_ROWS),
        *(each for each in rising if each.is_named(LIKE_TIME) or "clock" in each.types),
        *(each for each in unnamed if not counters),
    ]
    if times:
        return {times[0].name: _unit(times[0])}
    if frames := [each for each in counters if each.is_named("frame.*")]:
        return {frames[0].name: "frame"}
    # A row's own number says nothing if a shuffle has left it out of order.
    ordered = [each for each in counters if each.series == sorted(each.series)]
    return {ordered[0].name: "index"} if ordered else {}


def _unit(column: Column) -> Role:
    for unit, seconds in CLOCKS.items():
        is_stated = unit in UNITS and column.is_named(rf"(.*_|time|.*stamp)?({UNITS[unit]})")
        # A date in Unix time tells its unit by its size.
        if is_stated or 1 <= min(column.numbers, default=0) * seconds / EARLIEST_DATE < 5:
            return unit
    return "time_ms" if "tick" in column.name else "time"


def _beside_events(column: Column, has_moves: bool) -> Role | Doubt:
    """Most of what comes with an event describes it: its scan code, its modifiers, whether it repeats."""
    if column.is_named(f"{REMARK}|{OUTCOME}|{SPEED}|{LIKE_TIME}|{DETAIL}") or set(column.types) != {"number"}:
        return "ignore"
    if column.is_named("(client_?)?[xy]"):
        # Otherwise it is known only where a click fell.
        return "control" if has_moves else "ignore"
    if column.is_named(CONTROL) and not column.is_named(".*(key|button|btn|control|command|input).*"):
        return "control"
    return "ignore" if column.is_whole or column.rises(0.25) else _number_role(column)


def _role(log: str, column: Column, columns: Sequence[Column]) -> Role | Doubt:
    if column.is_named("player(_?id)?") and len(column.cells) > 1:
        return Doubt("changes from row to row, and each player needs columns of their own")
    if column.is_named("(event_)?(type|event)") and column.transitions:
        return Doubt("has keys going down or up, and no column was found to name them", "word")
    if column.is_named(RELEASE) and (column.key_share or column.numbers - {0, 1}) and any(map(_has_keys, columns)):
        return Doubt("seems to say when keys go up. If so, no flag will do: give each down and each up a row")
    if _has_presses_only(column, columns):
        return Doubt("has a key in every row, as if no release were logged. If so, log those too", "keys")
    for role, pattern in ENDS.items():
        if column.is_named(pattern) and len(column.cells) > 1:
            return role
    if column.is_named(f"{TIME}|{COUNTER}|{REMARK}|{OUTCOME}") or (column.is_named(SPEED) and column.is_wide):
        return "ignore"
    if "clock" in column.types or (not column.types and column.is_named(f"{KEYS}|actions?|{UNNAMED}")):
        return "ignore"
    return _list_role(column) or (_word_role(log, column) if "word" in column.types else _number_role(column))


def _has_keys(column: Column) -> bool:
    return column.key_share > 0.5 and ("word" in column.types or column.is_named(KEYS))


def _has_presses_only(column: Column, columns: Sequence[Column]) -> bool:
    is_timed = any(each.is_named(f"{TIME}|{LIKE_TIME}") for each in columns)
    is_single = column.is_named("key|char|keysym") and all(len(column.held(cell)) == 1 for cell in column.head)
    return is_timed and is_single and not any(each.is_named(RELEASE) for each in columns)


def _list_role(column: Column) -> Role | Doubt | None:
    """For cells that hold several things, with or without brackets: a vector's numbers, or the keys that are down."""
    types, lengths = set(column.types), {len(items(cell)) for cell in column.cells}
    values = [number(word) for word in column.words]
    is_mask = types == {"number"} and column.codes and max(column.codes) > MAX_CHOICE and column.key_share < 0.7
    if column.radix == 2 or (column.is_named(".*(buttons|mask|bits)") and (is_mask or column.radix == 16)):
        return "bits"
    if column.codes and (column.is_named(KEYS) or (column.key_share == 1 and len(lengths) > 1)):
        return "keys"
    if values and None not in values and types != {"number"}:
        if len(lengths) == 1:
            return "control"
        if "list" in types and any(value and value % 1 for value in values):
            return Doubt("has lists of numbers that differ in length", "keys")
    if "list" in types or (column.is_named(KEYS) and (types != {"number"} or column.is_named("keys?"))):
        return "keys"
    # Unlike those of a phrase, words that are joined in some cells stand alone in others.
    stand_alone = 2 * len(column.words & set(column.cells)) >= len(column.words)
    are_keys = max(lengths, default=0) > 1 and column.key_share > 0.7
    return "keys" if are_keys or column.is_spelled or (stand_alone and column.is_joined) else None


def _word_role(log: str, column: Column) -> Role | Doubt:
    for cell, row in column.cells.items():
        if number(cell) is None and BROKEN.fullmatch(cell.strip()):
            raise UserError(f"{log}, row {row}: {column.name} is {cell!r:.40}. Write a plain number, as in -12.5.")
    if "number" in column.types:
        word, value = column.types["word"], column.types["number"]
        raise UserError(
            f"{log}, row {column.cells[word]}: {column.name} is {word!r:.40}, but in row {column.cells[value]} it is "
            f"the number {value}. Keep to numbers or words, or give import --columns {column.name:.40}=ignore."
        )
    if len(column.cells) > MAX_WORDS or column.is_varied:
        return Doubt("has so many different words that it is hardly a control", "word")
    if column.is_named(CONTROL):
        return "word"
    if column.is_constant:
        return "ignore"
    if any(not key_name(cell or "") or is_key(cell) for cell in {*column.cells, *column.head}):
        return "word"
    return Doubt("names no key and is never at rest, so it may as well be the game's state", "word")


def _number_role(column: Column) -> Role | Doubt:
    """Under a name that no control is known by, the numbers must behave as a control's do."""
    if column.is_named(CONTROL) or column.numbers <= {-1, 0, 1}:
        return "control"
    if column.is_wide and (column.is_constant or (len(column.series) >= LEAST_ROWS and column.rises(0.9))):
        return "ignore"
    # A player goes back on a move about as often as not, whereas a count or a supply runs one way.
    fewer, more = sorted((sum(each > 0 for each in column.changes), sum(each < 0 for each in column.changes)))
    is_stick = not column.is_wide and (fewer or more < LEAST_ROWS) and not column.is_named(".+_[xyz]")
    is_choice = column.is_whole and 0 <= min(column.numbers) <= max(column.numbers) <= MAX_CHOICE and 3 * fewer > more
    if is_stick or is_choice:
        return "control"
    lack = "has no header" if column.is_named(UNNAMED) else "is not named as a control"
    return Doubt(f"{lack}, and its numbers may as well be a place, a speed or a count")


def _require_one_mark(log: str, columns: Sequence[Column]) -> None:
    cells = sorted((row, cell.strip()) for each in columns for cell, row in each.cells.items() if isinstance(cell, str))
    points, commas = ([each for each in cells if mark in each[1] and NUMBER.fullmatch(each[1])] for mark in ".,")
    if points and commas:
        (before, other), (row, text) = sorted([points[0], commas[0]])
        raise UserError(
            f"{log}, row {row}: {text} and {other} in row {before} can't both have a decimal mark. Keep to one of them."
        )
    if commas and all(THOUSANDS.fullmatch(text) for _, text in commas):
        raise UserError(
            f"{log}, row {commas[0][0]}: the comma in {commas[0][1]} could mark decimals or thousands. "
            "Save the file with decimal points."
        )
