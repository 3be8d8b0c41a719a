"""The aiohttp application: the page, a WebSocket into a room, and what an operator looks at."""

import asyncio
import contextlib
import errno
import pathlib
import signal
import socket
import time
import urllib.parse
from collections.abc import Callable, Coroutine
from typing import Any

import prometheus_client
from aiohttp import WSCloseCode, web
from etils import epath

from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.play.access import Access
from worldmodel.play.feedback import Feedback
from worldmodel.play.lobby import USUAL_ROOMS, Lobby
from worldmodel.play.messages import Arrival
from worldmodel.play.prompting import Prompting
from worldmodel.play.snapshots import Snapshots
from worldmodel.play.uploads import Uploads
from worldmodel.play.visitor import Excess, Visitor
from worldmodel.play.world import Finished, RoomBackend

PAGE = pathlib.Path(__file__).with_name("page")
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'self'",
    "Referrer-Policy": "no-referrer",
}
MAX_CONNECTIONS = 256
MAX_MESSAGE_BYTES = 16 * 1024
HEARTBEAT_SECONDS = 20
STALLED_SECONDS = 10
LAST_SAVE_SECONDS = 5


class Server:
    def __init__(self, lobby: Lobby, access: Access) -> None:
        self._lobby, self._access = lobby, access
        self._visitors: set[Visitor] = set()
        self._jobs: list[asyncio.Task[None]] = []
        self._is_draining = False
        self._failure: Exception | None = None

    async def page(self, _: web.Request) -> web.FileResponse:
        return web.FileResponse(PAGE / "index.html", headers=PAGE_HEADERS)

    async def health(self, _: web.Request) -> web.Response:
        if self._is_draining or time.monotonic() > self._lobby.ticker.last_tick + STALLED_SECONDS:
            raise web.HTTPServiceUnavailable(text="draining\n" if self._is_draining else "stalled\n")
        return web.Response(text="ok\n")

    async def metrics(self, request: web.Request) -> web.Response:
        self._access.check(request)
        text = prometheus_client.generate_latest(self._lobby.metrics.registry)
        return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def rooms(self, request: web.Request) -> web.Response:
        self._access.check(request)
        listed = [room.describe() for room in self._lobby.rooms.values() if room.is_listed and room.guests]
        fields = {"spec": self._lobby.backend.spec.to_json(), "rooms": listed}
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
            await visitor.attend(room, self._lobby.ticker.hurry)
        finally:
            self._lobby.drop(visitor, room)

    async def start(self, _: web.Application) -> None:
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

    async def drain(self, _: web.Application) -> None:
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

    async def close(self, _: web.Application) -> None:
        self._lobby.backend.close()
        if self._failure:
            raise self._failure


def make_app(
    backend: RoomBackend,
    access: Access | None = None,
    rooms: int = USUAL_ROOMS,
    snapshots: Snapshots | None = None,
    feedback: epath.Path | None = None,
) -> web.Application:
    lobby, access = Lobby(backend, rooms, snapshots), access or Access()
    server, app = Server(lobby, access), web.Application()
    app.router.add_post("/picture", Uploads(lobby.rooms, access).receive)
    prompting = Prompting(backend.interpreter, lobby.rooms, access)
    app.add_routes([web.post("/prompt", prompting.receive), web.delete("/prompt", prompting.receive)])
    app.router.add_post("/feedback", Feedback(feedback, backend.spec, lobby.rooms, access).receive)
    routes = {
        "/": server.page,
        "/play": server.play,
        "/rooms": server.rooms,
        "/healthz": server.health,
        "/metrics": server.metrics,
    }
    app.add_routes([*(web.get(path, handler) for path, handler in routes.items()), web.static("/page", PAGE)])
    app.on_startup.append(server.start)
    app.on_shutdown.append(server.drain)
    app.on_cleanup.append(server.close)
    return app


def _stop_serving() -> None:
    """As aiohttp itself does on Ctrl-C."""
    raise web.GracefulExit


async def _ignore_sigterm(_: web.Application) -> None:
    """A second one, such as another host passes on, would cut the last save short."""
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: None)


def listen(host: str, port: int) -> socket.socket:
    """Apart from serving, so that a busy port is reported before the model has been compiled."""
    require_whole_number("The port", port, 0, 65535)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(
                f"Port {port} is in use. Choose another with --port, or a free one with --port 0."
            ) from error
        raise UserError(f"Can't listen on {host} port {port} ({error.strerror}). Check --host and --port.") from error


def serve(
    backend: RoomBackend,
    listener: socket.socket,
    access: Access | None = None,
    rooms: int = USUAL_ROOMS,
    snapshots: Snapshots | None = None,
    feedback: epath.Path | None = None,
) -> None:
    """Until Ctrl-C or SIGTERM, or until a real game is finished."""
    host, port = listener.getsockname()[:2]
    access = access or Access.on(host)
    # Not every browser opens the address that stands for them all.
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, str(host))
    url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    # After the #, which a browser sends to no server and no log.
    url += f"#token={urllib.parse.quote(access.token, safe='')}" if access.token else ""
    app = make_app(backend, access, rooms, snapshots, feedback)
    app.on_shutdown.insert(0, _ignore_sigterm)
    web.run_app(app, sock=listener, print=lambda _: print(f"Play at {url}", flush=True), shutdown_timeout=3)
