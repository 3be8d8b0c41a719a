"""One connected page. Whatever it does or fails to do, only its own tasks ever wait for it."""

import asyncio
import collections
import contextlib
import struct
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from aiohttp import WSCloseCode, WSMessage, WSMsgType, web

from worldmodel.core.errors import UserError
from worldmodel.play import messages
from worldmodel.play.link import Link
from worldmodel.play.metrics import Metrics
from worldmodel.play.room import Room, new_key
from worldmodel.play.world import Frame, RoomBackend, coarser

MOST_IN_A_SECOND = {"messages": 1000, "bytes": 256 * 1024, "faulty messages": 20}
GOODBYE_SECONDS = 1.0
# A client that breaks a limit is left unread for this long before it is cut off, so it doesn't come straight back.
PENALTY_SECONDS = 5.0
# The frame's number, the id of the last input that shaped it, the milliseconds that it was waited for, and flags.
FRAME_HEADER = struct.Struct("<IIfI")
SKIPPED, GUESSED = 1, 2


class Ticket(NamedTuple):
    """What one page is owed, as a frame is begun."""

    number: int
    input_id: int
    since: float
    """When its input arrived, or with none, when the tick began."""
    answers: bool


class Excess(Exception): ...


class Visitor:
    def __init__(
        self, socket: web.WebSocketResponse, request: web.Request, backend: RoomBackend, metrics: Metrics
    ) -> None:
        self._socket, self._transport, self._backend, self._metrics = socket, request.transport, backend, metrics
        self.name, self.key, self.is_paused = "", new_key(), False
        self.has_lost_world = False
        """Whether it came back with a key to a room that had closed."""
        self._input_id, self._link = 0, Link()
        self._arrived: float | None = None
        self._newest: tuple[Ticket, Frame, bytes] | None = None
        self._told: dict[str, Any] = {}
        self._news: dict[str, Any] | None = None
        self._may_send = asyncio.Event()
        self._second, self._used = 0, collections.Counter[str]()
        self._farewell: asyncio.Future[tuple[str, WSCloseCode]] = asyncio.get_running_loop().create_future()

    async def attend(self, room: Room, on_input: Callable[[], None], site: dict[str, Any]) -> None:
        """Returns when the page goes away, or has to. `site` is what the server adds to the hello."""
        self._told = self._view(room, room.describe())
        hello: dict[str, Any] = {
            "type": "hello",
            "spec": self._backend.spec.to_json(),
            "recording": self._backend.is_real,
        }
        hello |= {"past_seconds": self._backend.past_seconds, "world_lost": self.has_lost_world}
        hello |= self._backend.about | site
        if interpreter := self._backend.interpreter:
            hello["prompts"] = {"menu": interpreter.menu, "free_text": interpreter.takes_free_text}
            hello["prompts"]["known"] = interpreter.known
        await self._socket.send_json(hello | self._told)
        if room.lately and not room.players:
            # No tick is coming to bring a picture.
            self.show(self.ticket(room.frames - 1, time.perf_counter()), *room.lately[-1][:2])
        tasks = [asyncio.create_task(job) for job in (self._listen(room, on_input), self._send())]
        try:
            for finished in (await asyncio.wait([*tasks, self._farewell], return_when=asyncio.FIRST_COMPLETED))[0]:
                finished.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def dismiss(self, reason: str, code: WSCloseCode = WSCloseCode.POLICY_VIOLATION) -> None:
        if not self._farewell.done():
            self._farewell.set_result((reason, code))

    async def part(self, is_penalised: bool) -> None:
        """Says why, if it was dismissed. A client that won't read is cut off."""
        if self._transport is None:
            return
        if is_penalised:
            self._transport.pause_reading()
        with contextlib.suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(PENALTY_SECONDS if is_penalised else GOODBYE_SECONDS):
                if self._farewell.done():
                    reason, code = self._farewell.result()
                    await self._socket.send_json({"type": "error", "message": reason})
                    # Closing politely would mean reading all that it has sent.
                    await (asyncio.Event().wait() if is_penalised else self._socket.close(code=code))
        if is_penalised or self._transport.get_write_buffer_size():
            self._transport.abort()

    def ticket(self, number: int, now: float) -> Ticket:
        arrived, self._arrived = self._arrived, None
        return Ticket(number % 2**32, self._input_id, arrived or now, arrived is not None)

    def show(self, ticket: Ticket, frame: Frame, jpeg: bytes) -> None:
        if self._newest is not None:
            self._metrics.dropped.inc()
            self._link.dropped()
        self._newest = ticket, frame, jpeg
        self._may_send.set()

    def tell(self, room: Room, description: dict[str, Any]) -> None:
        """Only a change is sent, and only the latest."""
        if (view := self._view(room, description)) != self._told:
            self._news = self._told = view
            self._may_send.set()

    def _view(self, room: Room, description: dict[str, Any]) -> dict[str, Any]:
        own = {"seats": room.seats_of(self), "key": self.key, "quest": room.quest_of(self)}
        return {"room": description, "variables": room.world.variables, "events": [*room.events]} | own

    async def _listen(self, room: Room, on_input: Callable[[], None]) -> None:
        async for received in self._socket:
            if received.type is WSMsgType.ERROR:
                return
            self._use("messages", 1)
            self._use("bytes", len(received.data))
            try:
                await self._obey(received, room, on_input)
            except UserError as error:
                self._use("faulty messages", 1)
                await self._socket.send_json({"type": "error", "message": str(error)})
            # aiohttp hands over a burst without ever letting another task run.
            await asyncio.sleep(0)

    async def _obey(self, received: WSMessage, room: Room, on_input: Callable[[], None]) -> None:
        if received.type is WSMsgType.PING:
            await self._socket.pong(received.data)
        elif received.type is WSMsgType.PONG:
            pass
        elif isinstance(message := messages.parse(received.data, self._backend.spec), messages.Shown):
            self._link.shown(time.monotonic())
            self._may_send.set()
        else:
            room.obey(self, message)
            if isinstance(message, messages.Hold):
                self._input_id, self._arrived = message.id, self._arrived or time.perf_counter()
                on_input()

    def _use(self, what: str, amount: int) -> None:
        if (second := int(time.monotonic())) != self._second:
            self._second = second
            self._used.clear()
        self._used[what] += amount
        if self._used[what] > MOST_IN_A_SECOND[what]:
            raise Excess(f"More than {MOST_IN_A_SECOND[what]:,} {what} a second. Send changes only.")

    async def _send(self) -> None:
        while await self._may_send.wait():
            self._may_send.clear()
            if self._news is not None:
                news, self._news = self._news, None
                await self._socket.send_json({"type": "room"} | news)
            if self._newest is not None and self._link.has_room:
                (ticket, frame, jpeg), self._newest = self._newest, None
                if quality := self._link.quality:
                    jpeg = await asyncio.to_thread(coarser, jpeg, quality)
                self._link.sent(time.monotonic())
                seconds, flags = (
                    time.perf_counter() - ticket.since,
                    SKIPPED * frame.was_skipped + GUESSED * frame.was_guessed,
                )
                self._metrics.sent.inc()
                if ticket.answers:
                    self._metrics.latency.observe(seconds)
                await self._socket.send_bytes(
                    FRAME_HEADER.pack(ticket.number, ticket.input_id, 1000 * seconds, flags) + jpeg
                )
