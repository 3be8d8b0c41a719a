"""One world, its seats, and everyone who is looking at it. Nothing here waits, or knows of sockets."""

import collections
import dataclasses
import functools
import itertools
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.play import messages
from worldmodel.play.inputs import Inputs
from worldmodel.play.world import Editable, Frame, Move, Questing, RoomBackend, Switches

# For this long, a dropped player's seat goes to nobody else.
SEAT_KEPT_SECONDS = 60
# A world that has run for this long is worth keeping, though no control was touched.
WATCHED_SECONDS = 3
# How far back a mark reaches, and the folder that shows them.
MARK_SECONDS, MAX_MARK_FRAMES, GALLERY = 4, 128, "gallery"
EVENTS_KEPT = 4


class Sent(NamedTuple):
    frame: Frame
    jpeg: bytes
    action: np.ndarray
    """It led to the frame."""


class Guest(Protocol):
    name: str
    key: str
    """The secret that takes this guest's seats back."""
    is_paused: bool


@dataclasses.dataclass
class Seat:
    inputs: Inputs
    name: str = ""
    key: str = ""
    guest: Guest | None = None
    kept_until: float = -math.inf

    @property
    def is_free(self) -> bool:
        return self.guest is None and time.monotonic() > self.kept_until

    def give(self, guest: Guest | None) -> None:
        self.guest, self.kept_until = guest, -math.inf
        self.name, self.key = (guest.name, guest.key) if guest else ("", "")
        self.inputs.release()

    def keep(self) -> None:
        self.guest, self.kept_until = None, time.monotonic() + SEAT_KEPT_SECONDS
        self.inputs.release()


class Room:
    def __init__(self, room_id: str, backend: RoomBackend, is_listed: bool) -> None:
        self.id, self.is_listed, self.world = room_id, is_listed, backend.enter()
        self.seats = [Seat(Inputs(backend.spec)) for _ in range(backend.spec.players)]
        self.guests: list[Any] = []
        self.switches, self._offered, self._has_agent = backend.at_first, backend.offered, backend.has_agent
        self.frames, self._was_touched, self._spec = 0, False, backend.spec
        # What the ticker is to do to the world before its next step.
        self.change: Callable[[], Awaitable[Any]] | None = self.world.restart
        self.events, self._event_ids = collections.deque[dict[str, Any]](maxlen=EVENTS_KEPT), itertools.count(1)
        self.lately = collections.deque[Sent](maxlen=min(MAX_MARK_FRAMES, round(MARK_SECONDS * backend.spec.fps) + 2))
        self.last_reset, self.opened = -math.inf, time.monotonic()
        self.last_left = self.opened

    @property
    def players(self) -> set[Guest]:
        """Those who are seated and not paused. The world moves while there are any."""
        return {seat.guest for seat in self.seats if seat.guest and not seat.guest.is_paused}

    @property
    def is_held(self) -> bool:
        """Whether anyone is seated, or may yet come back to a seat."""
        return not all(seat.is_free for seat in self.seats)

    @property
    def was_played(self) -> bool:
        """Whether a new world would be no substitute for this one."""
        return self._was_touched or self.frames > WATCHED_SECONDS * self._spec.fps

    @property
    def editable(self) -> Editable:
        if not isinstance(self.world, Editable):
            raise UserError("This is the real game, which can't be edited or rewound.")
        return self.world

    def seats_of(self, guest: Guest) -> list[int]:
        return [number for number, seat in enumerate(self.seats) if seat.guest is guest]

    def admit(self, guest: Guest, key: str, wanted: Sequence[int] | None) -> None:
        """To the seats of `key`, or else those `wanted`, or else the first that is free. With none, to watch."""
        self.guests.append(guest)
        own = [seat for seat in self.seats if key and secrets.compare_digest(seat.key.encode(), key.encode())]
        if own:
            # A connection that has died may not have been noticed yet. If it is alive, it watches from now on.
            if ousted := own[0].guest:
                ousted.key = new_key()
            guest.key, guest.name = key, guest.name or own[0].name
        elif wanted is not None and all(self.seats[number].is_free for number in wanted):
            own = [self.seats[number] for number in wanted]
        for seat in own or ([] if wanted == () else [seat for seat in self.seats if seat.is_free][:1]):
            seat.give(guest)

    def drop(self, guest: Guest) -> None:
        self.guests.remove(guest)
        self.last_left = time.monotonic()
        for number in self.seats_of(guest):
            self.seats[number].keep()

    def obey(self, guest: Guest, message: messages.Message) -> None:
        own = self.seats_of(guest)
        match message:
            case messages.Sit(wanted):
                if taken := [number for number in wanted if number not in own and not self.seats[number].is_free]:
                    raise UserError(f"Player {taken[0] + 1}'s seat is taken.")
                for number in {*own, *wanted}:
                    self.seats[number].give(guest if number in wanted else None)
            case messages.Pause(paused):
                guest.is_paused = paused
                for number in own:
                    self.seats[number].inputs.release()
            case _ if not own:
                raise UserError("You are watching. Take a seat to play.")
            case messages.Hold(_, action, seat, seen):
                if seat is not None and seat not in own:
                    raise UserError(f"Player {seat + 1}'s seat is not yours.")
                self.seats[own[0] if seat is None else seat].inputs.hold(action, None if seen is None else seen + 1)
                self._was_touched |= bool(np.any(action != self._spec.action()))
            case Switches():
                if missing := [name for name, on in message._asdict().items() if on > getattr(self._offered, name)]:
                    raise UserError(f"This server has no {missing[0]} switch for this game.")
                for name, wanted in message._asdict().items():
                    if wanted != getattr(self.switches, name):
                        self.announce(own[0], f"switched {name} {'on' if wanted else 'off'}")
                self.switches = message
            case messages.Reset():
                self.change = self.world.restart
                self.announce(own[0], "reset the world")
            case messages.Rewind(seconds):
                self.go_back_to(self, seconds)
                self.announce(own[0], f"went back {seconds:g} s")
            case messages.AskForQuest():
                if not isinstance(self.world, Questing):
                    raise UserError("This is the real game, which has no quests.")
                self.world.ask_for_quest(own[0])

    def announce(self, seat: int | None, text: str) -> None:
        """What a seat's player did, or with none, something that happened."""
        name = "" if seat is None else self.seats[seat].name
        self.events.append({"id": next(self._event_ids), "seat": seat, "name": name, "text": text})

    def quest_of(self, guest: Guest) -> dict[str, Any] | None:
        own = self.seats_of(guest)
        return self.world.quest(own[0]) if own and isinstance(self.world, Questing) else None

    def go_back_to(self, source: "Room", seconds: float) -> None:
        self.edit(functools.partial(self.editable.resume, source.editable.earlier(seconds)))

    def edit(self, change: Callable[[], Awaitable[Any]]) -> None:
        self.change, self._was_touched = change, True

    def move(self, most_revised: int) -> Move:
        """For the next frame. A seat with nobody in it is at rest."""
        frame, self.frames = self.frames, self.frames + 1
        oldest = frame - min(self.world.revisable, most_revised)
        first = min(seat.inputs.place(oldest, frame) for seat in self.seats)
        *revised, action = (np.stack([seat.inputs.at(each) for seat in self.seats]) for each in range(first, frame + 1))
        return Move(self.world, action, self.switches, np.array([seat.is_free for seat in self.seats]), revised)

    def describe(self) -> dict[str, Any]:
        """What anyone in the room may know."""
        seated = {seat.guest for seat in self.seats}
        return {
            "id": self.id,
            "seats": [None if seat.is_free else {"name": seat.name, "state": _state(seat)} for seat in self.seats],
            "agent": self._has_agent,
            "spectators": sum(guest not in seated for guest in self.guests),
            "switches": {name: on for name, on in self.switches._asdict().items() if getattr(self._offered, name)},
        }

    def to_json(self) -> dict[str, Any]:
        seats = [None if seat.is_free else {"name": seat.name, "key": seat.key} for seat in self.seats]
        return {"frames": self.frames, "listed": self.is_listed, "switches": self.switches._asdict(), "seats": seats}

    def carry_on(self, fields: dict[str, Any]) -> None:
        """From `to_json`, with every player dropped."""
        self.frames, self.is_listed, self.change = int(fields["frames"]), bool(fields["listed"]), None
        self._was_touched = True
        self.switches = Switches(
            *(on and bool(fields["switches"][name]) for name, on in self._offered._asdict().items())
        )
        for seat, saved in zip(self.seats, fields["seats"], strict=True):
            if saved:
                seat.name, seat.key = str(saved["name"]), str(saved["key"])
                seat.keep()


def new_key() -> str:
    return secrets.token_hex(16)


def _state(seat: Seat) -> str:
    return "dropped" if seat.guest is None else "paused" if seat.guest.is_paused else "playing"
