"""The server's one clock. Each tick steps every room that is in play, and hands the frames out."""

import asyncio
import contextlib
import time
from collections.abc import Collection
from typing import NamedTuple

from worldmodel.play.clock import Clock
from worldmodel.play.metrics import Metrics
from worldmodel.play.rollback import SpareTime
from worldmodel.play.room import Room, Sent
from worldmodel.play.visitor import Ticket, Visitor
from worldmodel.play.world import Frame, Move, RoomBackend

# Starting or editing a world costs a step or more. So a tick does one, and a room waits this long for its next turn.
RESET_SECONDS = 0.5
# How often everyone is told what has changed in their room.
NEWS_SECONDS = 0.1


class Started(NamedTuple):
    """Frames whose worlds have moved on, though the decoder may still be at work."""

    since: float
    rooms: list[Room]
    restarted: Room | None
    moves: list[Move]
    frames: list[Frame]
    tickets: list[dict[Visitor, Ticket]]


class Ticker:
    def __init__(self, backend: RoomBackend, rooms: Collection[Room], metrics: Metrics) -> None:
        """`rooms` is a live view."""
        self._backend, self._rooms, self._metrics = backend, rooms, metrics
        self._started: asyncio.Queue[Started] = asyncio.Queue()
        self._is_hurried, self._spare = asyncio.Event(), SpareTime(backend.fps, backend.step_seconds)
        self.between_ticks = asyncio.Lock()
        self.last_tick = time.monotonic()

    def hurry(self) -> None:
        """An input brings the next frame forward, if there is nobody else whose frames would come unevenly."""
        if sum(len(room.players) for room in self._rooms) == 1:
            self._is_hurried.set()

    async def tick(self) -> None:
        loop = asyncio.get_running_loop()
        clock = Clock(self._backend.fps, loop.time())
        while True:
            async with self.between_ticks:
                clock.tick(loop.time())
                await self._begin_frames()
            self.last_tick = time.monotonic()
            # Even with no time to wait, this lets the frames go out.
            await asyncio.sleep(clock.earliest - loop.time())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(clock.latest):
                    await self._is_hurried.wait()

    async def _begin_frames(self) -> None:
        since, restarted = time.perf_counter(), await self._restart_one()
        self._is_hurried.clear()
        rooms = [room for room in self._rooms if (room.players and room.frames) or room is restarted]
        if not rooms:
            return
        tickets = [{guest: guest.ticket(room.frames, since) for guest in room.guests} for room in rooms]
        moves, spare = list[Move](), self._spare.frames
        for room in rooms:
            moves.append(room.move(spare))
            spare -= len(moves[-1].revised)
        frames = await self._backend.step(moves)
        # The worlds stay at most one frame ahead of the decoder.
        await self._started.join()
        self._spare.after_tick(time.perf_counter() - since)
        self._started.put_nowait(Started(since, rooms, restarted, moves, frames, tickets))
        # A guess would take time from any other room.
        if len(rooms) == 1 and rooms[0].guests:
            rooms[0].world.look_ahead(self._started.join, rooms[0].switches)

    async def _restart_one(self) -> Room | None:
        now = time.monotonic()
        waiting = [room for room in self._rooms if room.change and room.guests]
        room = min(waiting, key=lambda room: room.last_reset, default=None)
        if room is None or room.change is None or now < room.last_reset + RESET_SECONDS:
            return None
        change, room.change, room.last_reset = room.change, None, now
        if outcome := await change():
            room.announce(None, outcome)
        return room

    async def hand_out(self) -> None:
        while started := await self._started.get():
            each = zip(started.rooms, started.moves, started.frames, started.tickets, strict=True)
            for room, move, frame, tickets in each:
                jpeg = await frame.jpeg
                if room is started.restarted:
                    room.lately.clear()
                for back, action in enumerate(frame.revised[::-1][: len(room.lately)], 1):
                    room.lately[-back] = room.lately[-back]._replace(action=action)
                room.lately.append(Sent(frame, jpeg, move.action if frame.action is None else frame.action))
                for visitor, ticket in tickets.items():
                    visitor.show(ticket, frame, jpeg)
            self._metrics.tick.observe(time.perf_counter() - started.since)
            self._started.task_done()

    async def spread_news(self) -> None:
        while True:
            await asyncio.sleep(NEWS_SECONDS)
            for room in self._rooms:
                description = room.describe()
                for visitor in room.guests:
                    visitor.tell(room, description)
