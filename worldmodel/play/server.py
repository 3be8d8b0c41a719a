"""The aiohttp application: the page, and each model's routes. The first is at the root, and others under /models."""

import asyncio
import errno
import ipaddress
import pathlib
import signal
import socket
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any

import psutil
from aiohttp import web
from etils import epath

from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.play.access import Access, is_loopback, without_port
from worldmodel.play.lobby import USUAL_ROOMS
from worldmodel.play.model_server import ModelServer, Served
from worldmodel.play.snapshots import Snapshots
from worldmodel.play.world import RoomBackend

PAGE = pathlib.Path(__file__).with_name("page")
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'self'",
    "Referrer-Policy": "no-referrer",
}
# The method, the path, and the `ModelServer`'s handler.
ROUTES = (
    ("GET", "play", "play"),
    ("GET", "rooms", "rooms"),
    ("GET", "metrics", "metrics"),
    ("GET", r"gallery/{file:(\d+\.webp)?}", "gallery"),
    ("POST", "picture", "picture"),
    ("POST", "prompt", "prompt"),
    ("DELETE", "prompt", "prompt"),
    ("POST", "feedback", "feedback"),
)
# By name: one that is ready, or what makes it once a player asks for it.
Others = Mapping[str, Served | Callable[[], Served]]


class Site:
    def __init__(self, first: Served, others: Others, access: Access, rooms: int, address: str) -> None:
        self._first, self._others, self._access, self._rooms, self._address = first, others, access, rooms, address
        self._servers = {"": ModelServer(first, access, rooms, self._told)}
        self._loading: dict[str, asyncio.Task[None]] = {}
        self._files = {file.name for file in PAGE.iterdir()}

    async def page(self, request: web.Request) -> web.FileResponse:
        self._named(request)
        if (file := request.match_info.get("file", "index.html")) not in self._files:
            raise web.HTTPNotFound
        return web.FileResponse(PAGE / file, headers=PAGE_HEADERS)

    async def health(self, _: web.Request) -> web.Response:
        """Of every model, since whatever asks can only restart them all."""
        for server in self._servers.values():
            server.require_health()
        return web.Response(text="ok\n")

    def handler(self, name: str) -> Any:
        async def handle(request: web.Request) -> web.StreamResponse:
            if (model := self._named(request)) not in self._servers:
                self._access.check(request)
                is_wanted = name in ("rooms", "play")
                raise web.HTTPServiceUnavailable(text=self._not_ready(model) if is_wanted else f"Nobody plays {model}.")
            return await getattr(self._servers[model], name)(request)

        return handle

    def _named(self, request: web.Request) -> str:
        if (model := request.match_info.get("model", "")) and model not in self._others:
            raise web.HTTPNotFound(text="This server has no such model.")
        return model

    def _not_ready(self, model: str) -> str:
        loading = self._loading[model] = self._loading.get(model) or asyncio.create_task(self._load(model))
        if not loading.done():
            return f"Compiling {model}, which takes up to a minute …"
        return f"{model} can't be served: {loading.exception()}"

    async def _load(self, model: str) -> None:
        given = self._others[model]
        server = ModelServer(
            given if isinstance(given, Served) else await asyncio.to_thread(given),
            self._access,
            self._rooms,
            self._told,
        )
        await server.start()
        self._servers[model] = server

    def _told(self, request: web.Request) -> dict[str, Any]:
        """Paths are relative to the page, so that a proxy may serve it under any prefix."""
        model = request.match_info.get("model", "")
        root, paths = "../../" if model else "./", {"": self._first.backend.about.get("name", "")}
        paths |= {f"models/{urllib.parse.quote(name, safe='')}/": name for name in self._others}
        models = [{"name": name, "path": root + path} for path, name in paths.items()]
        # Whoever came by another name knows an address already.
        return {"models": models, "address": self._address * is_loopback(without_port(request.host))}

    async def start(self, _: web.Application) -> None:
        await self._servers[""].start()
        for model in (name for name, each in self._others.items() if isinstance(each, Served)):
            await self._load(model)

    async def drain(self, _: web.Application) -> None:
        for loading in self._loading.values():
            loading.cancel()
        await asyncio.gather(*(server.drain() for server in self._servers.values()))

    async def close(self, _: web.Application) -> None:
        await asyncio.gather(*(server.close() for server in self._servers.values()))


def make_app(
    backend: RoomBackend,
    access: Access | None = None,
    rooms: int = USUAL_ROOMS,
    snapshots: Snapshots | None = None,
    feedback: epath.Path | None = None,
    others: Others | None = None,
    address: str = "",
) -> web.Application:
    """`address` is the one at which other machines find it, if they can."""
    site, app = (
        Site(Served(backend, snapshots, feedback), others or {}, access or Access(), rooms, address),
        web.Application(),
    )
    for prefix in ("/", "/models/{model}/"):
        app.add_routes([web.route(method, prefix + path, site.handler(name)) for method, path, name in ROUTES])
        app.router.add_get(prefix, site.page)
        app.router.add_get(prefix + "page/{file}", site.page)
    app.router.add_get("/healthz", site.health)
    app.on_startup.append(site.start)
    app.on_shutdown.append(site.drain)
    app.on_cleanup.append(site.close)
    return app


def _for_other_machines(host: str) -> str:
    """From this machine's own interfaces, with nothing sent."""
    if not ipaddress.ip_address(host).is_unspecified:
        return "" if is_loopback(host) else host
    is_up = {name for name, each in psutil.net_if_stats().items() if each.isup}
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    found = (each for name, all_of_it in psutil.net_if_addrs().items() if name in is_up for each in all_of_it)
    addresses = (ipaddress.ip_address(each.address) for each in found if each.family == family)
    return next((str(each) for each in addresses if not (each.is_loopback or each.is_link_local)), "")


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
    others: Others | None = None,
) -> None:
    """Until Ctrl-C or SIGTERM, or until a real game is finished."""
    host, port = listener.getsockname()[:2]
    access = access or Access.on(host)
    address = _for_other_machines(host)
    # Not every browser opens the address that stands for them all.
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, str(host))
    url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    # After the #, which a browser sends to no server and no log.
    url += f"#token={urllib.parse.quote(access.token, safe='')}" if access.token else ""
    app = make_app(backend, access, rooms, snapshots, feedback, others, f"[{address}]" if ":" in address else address)
    app.on_shutdown.insert(0, _ignore_sigterm)
    web.run_app(app, sock=listener, print=lambda _: print(f"Play at {url}", flush=True), shutdown_timeout=3)
