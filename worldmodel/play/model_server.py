"""The routes of one model: a WebSocket into a room, and what an operator looks at."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

import prometheus_client
from aiohttp import WSCloseCode, web
from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.play.access import Access
from worldmodel.play.feedback import Feedback
from worldmodel.play.lobby import Lobby
from worldmodel.play.messages import Arrival
from worldmodel.play.prompting import Prompting
from worldmodel.play.snapshots import Snapshots
from worldmodel.play.uploads import Uploads
from worldmodel.play.visitor import Excess, Visitor
from worldmodel.play.world import Finished, RoomBackend

MAX_CONNECTIONS = 256
MAX_MESSAGE_BYTES = 16 * 1024
HEARTBEAT_SECONDS = 20
STALLED_SECONDS = 10
LAST_SAVE_SECONDS = 5


class Served(NamedTuple):
    """One model, or a real game."""

    backend: RoomBackend
    snapshots: Snapshots | None = None
    feedback: epath.Path | None = None


class ModelServer:
    """Of one model. `site` gives what a page is told of the whole server."""

    def __init__(self, served: Served, access: Access, rooms: int, site: Callable[[web.Request], dict]) -> None:
        self._lobby, self._access, self._site = Lobby(served.backend, rooms, served.snapshots), access, site
        self._visitors: set[Visitor] = set()
        self._jobs: list[asyncio.Task[None]] = []
        self._is_draining = False
        self._failure: Exception | None = None
        backend, open_rooms = served.backend, self._lobby.rooms
        self._feedback = Feedback(served.feedback, backend.spec, open_rooms, access)
        self.picture, self.feedback = Uploads(open_rooms, access).receive, self._feedback.receive
        self.prompt, self.gallery = Prompting(backend.interpreter, open_rooms, access).receive, self._feedback.gallery

    def require_health(self) -> None:
        if self._is_draining or time.monotonic() > self._lobby.ticker.last_tick + STALLED_SECONDS:
            raise web.HTTPServiceUnavailable(text="draining\n" if self._is_draining else "stalled\n")

    async def metrics(self, request: web.Request) -> web.Response:
        self._access.check(request)
        text = prometheus_client.generate_latest(self._lobby.metrics.registry)
        return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def rooms(self, request: web.Request) -> web.Response:
        self._access.check(request)
        listed = [room.describe() for room in self._lobby.rooms.values() if room.is_listed and room.guests]
        fields = {"spec": self._lobby.backend.spec.to_json(), "rooms": listed} | self._lobby.backend.about
        fields |= self._site(request)
        return web.json_response(fields, headers={"Cache-Control": "no-store"})

    async def play(self, request: web.Request) -> web.WebSocketResponse:
        self._access.check(request)
        # Pings are answered by the visitor, so that they count against its limits.
        connection = web.WebSocketResponse(
            max_msg_size=MAX_MESSAGE_BYTES, heartbeat=HEARTBEAT_SECONDS, compress=False, autoping=False
        )
        await connection.prepare(request)
        visitor, is_penalised = Visitor(connection, request, self._lobby.backend, self._lobby.metrics), False
        self._visitors.add(visitor)
        try:
            with contextlib.suppress(ConnectionError):
                await self._host(visitor, request)
        except (UserError, Excess) as reason:
            self._lobby.metrics.refused.inc()
            visitor.dismiss(str(reason))
            is_penalised = isinstance(reason, Excess)
        finally:
            self._visitors.discard(visitor)
        await visitor.part(is_penalised)
        return connection

    async def _host(self, visitor: Visitor, request: web.Request) -> None:
        if self._is_draining:
            raise UserError("The server is stopping.")
        if len(self._visitors) > MAX_CONNECTIONS:
            raise UserError(f"The server is full, with {MAX_CONNECTIONS} connections. Try again later.")
        room = await self._lobby.admit(visitor, Arrival.of(request.query, self._lobby.backend.spec))
        try:
            site = self._site(request) | {"gallery": self._feedback.shows_gallery}
            await visitor.attend(room, self._lobby.ticker.hurry, site)
        finally:
            self._lobby.drop(visitor, room)

    async def start(self) -> None:
        ticker = self._lobby.ticker
        jobs = ticker.tick, ticker.hand_out, ticker.spread_news, self._lobby.keep_house
        self._jobs = [asyncio.create_task(self._or_stop(job)) for job in jobs]

    async def _or_stop(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            await job()
        except Finished as reason:
            for visitor in self._visitors:
                visitor.dismiss(str(reason))
        except Exception as error:
            self._failure = error
        asyncio.get_running_loop().call_soon(_stop_serving)

    async def drain(self) -> None:
        """The rooms are saved before the pages are told, so whichever server they go to has the very last frame."""
        self._is_draining = True
        # After a failure a world may be half stepped, and its last snapshot is the better one.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LAST_SAVE_SECONDS):
                async with self._lobby.ticker.between_ticks:
                    self._jobs[0].cancel()
                if self._failure is None:
                    await self._lobby.save()
        for job in self._jobs:
            job.cancel()
        for visitor in self._visitors:
            visitor.dismiss("The server is stopping. Waiting for it to come back…", WSCloseCode.SERVICE_RESTART)

    async def close(self) -> None:
        self._lobby.backend.close()
        if self._failure:
            raise self._failure


def _stop_serving() -> None:
    """As aiohttp itself does on Ctrl-C."""
    raise web.GracefulExit
