"""What a page may send over the socket. docs/reference/socket.md describes the protocol."""

import dataclasses
import json
import re
import secrets
from collections.abc import Mapping

import regex

from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.core.spec import Action, Spec
from worldmodel.play.world import Switches

MAX_ID = 2**32 - 1
# The longest emoji has ten.
MAX_NAME, MOST_CODE_POINTS = 24, 16
# Controls, and what would reorder the text around it. Joiners belong to some scripts, and tags to some flags.
UNWANTED = regex.compile(r"(?V1)[[\p{Cc}\p{Cs}\p{Cf}]--[\u200c\u200d\U000e0020-\U000e007f]]")
MAX_SECONDS = 86_400
ROOM_ID = re.compile("[0-9a-f]{32}")


@dataclasses.dataclass(frozen=True)
class Hold:
    id: int
    action: Action
    seat: int | None
    """By default, the sender's first."""
    seen: int | None = None
    """The frame that the player was looking at."""


@dataclasses.dataclass(frozen=True)
class Sit:
    seats: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Pause:
    paused: bool


@dataclasses.dataclass(frozen=True)
class Rewind:
    seconds: float


class Reset: ...


class Shown: ...


class AskForQuest: ...


Message = Hold | Sit | Pause | Rewind | Reset | Shown | AskForQuest | Switches


def parse(text: object, spec: Spec) -> Message:
    if not isinstance(text, str):
        raise UserError("Messages must be JSON text, not binary.")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"A message is not valid JSON ({error}).") from error
    match fields:
        case {"type": "input", "controls": dict(controls)}:
            require_whole_number("id", fields.get("id", 0), 0, MAX_ID)
            require_whole_number("frame", fields.get("frame", 0), 0, MAX_ID)
            seat = _seats([fields["seat"]], spec)[0] if "seat" in fields else None
            return Hold(fields.get("id", 0), spec.action(**controls), seat, fields.get("frame"))
        case {"type": "sit", "seats": list(seats)}:
            return Sit(_seats(seats, spec))
        case {"type": "pause", "paused": bool(paused)}:
            return Pause(paused)
        case {"type": "switches", "extrapolate": bool(extrapolate), "speculate": bool(speculate)}:
            return Switches(extrapolate, speculate, fields.get("autopilot") is True)
        case {"type": "rewind", "seconds": seconds}:
            return Rewind(_seconds(seconds))
        case {"type": "reset"}:
            return Reset()
        case {"type": "quest"}:
            return AskForQuest()
        case {"type": "shown"}:
            return Shown()
    raise UserError(
        'A message must be {"type": "input", "controls": {…}}, {"type": "pause", "paused": true or false}, '
        '{"type": "switches", "extrapolate": true or false, "speculate": true or false}, '
        '{"type": "sit", "seats": […]}, {"type": "rewind", "seconds": 3}, {"type": "reset"}, {"type": "quest"} '
        'or {"type": "shown"}.'
    )


@dataclasses.dataclass(frozen=True)
class Arrival:
    """What the socket's address asks for."""

    room: str
    name: str
    key: str
    seats: tuple[int, ...] | None
    """By default, the first that is free."""
    is_listed: bool
    source: str
    """The room that a new one branches from, if any,"""
    seconds_back: float
    """as it was this long ago."""

    @classmethod
    def of(cls, query: Mapping[str, str], spec: Spec) -> "Arrival":
        room, seats = query.get("room", secrets.token_hex(16)), query.get("seats")
        if not ROOM_ID.fullmatch(room):
            raise UserError("This is not a room's link: its id has 32 hexadecimal digits. Was it copied whole?")
        if seats is not None:
            seats = _seats(
                [int(each) if re.fullmatch("[0-9]{1,4}", each) else each for each in seats.split(",") if each], spec
            )
        back = query.get("back", "0")
        branch = query.get("from", ""), _seconds(float(back) if re.fullmatch(r"[0-9]+\.?[0-9]*", back) else back)
        return cls(room, _name(query.get("name", "")), query.get("key", ""), seats, query.get("listed") == "1", *branch)


def _seconds(value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= MAX_SECONDS:
        raise UserError(f"The seconds to go back must be a number from 0 to {MAX_SECONDS:,}, not {value!r:.40}.")
    return value


def _name(text: str) -> str:
    """On one line, and cut between whole characters, each of which may be many code points."""
    characters = regex.findall(r"\X", UNWANTED.sub("", " ".join(text.split())))
    return "".join(each for each in characters[:MAX_NAME] if len(each) <= MOST_CODE_POINTS)


def _seats(numbers: list[object], spec: Spec) -> tuple[int, ...]:
    for number in numbers:
        require_whole_number("A seat", number, 0, spec.players - 1)
    return tuple(seat for seat in range(spec.players) if seat in numbers)
