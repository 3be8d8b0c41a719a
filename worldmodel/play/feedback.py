"""The route by which a player marks the last few seconds as looking wrong."""

import asyncio
import math
import sys
import time
from collections.abc import Mapping

from aiohttp import web
from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Spec
from worldmodel.play.access import Access
from worldmodel.play.room import GALLERY, Room, Sent
from worldmodel.play.uploads import seat_of

# Between the end of one save and the next, so that marking never takes much of the rooms' time.
REST_SECONDS = 1.0


class Feedback:
    def __init__(self, folder: epath.Path | None, spec: Spec, rooms: Mapping[str, Room], access: Access) -> None:
        self._folder, self._spec, self._rooms, self._access = folder, spec, rooms, access
        self._busy_until, self.shows_gallery = -math.inf, folder is not None and access == Access()

    async def receive(self, request: web.Request) -> web.Response:
        self._access.check(request)
        room, seat = seat_of(request, self._rooms)
        if self._folder is None:
            raise web.HTTPNotFound(text="This server keeps no marks.")
        if len(room.lately) < 2:
            raise web.HTTPBadRequest(text="Nothing has been played yet.")
        if time.monotonic() < self._busy_until:
            raise web.HTTPTooManyRequests(text="Another mark has only just been made. Try again in a moment.")
        self._busy_until = math.inf
        try:
            await asyncio.to_thread(self._keep, self._folder, list(room.lately), room.seats[seat].name)
        except (UserError, OSError) as error:
            print(f"warning: a mark was not kept: {error}", file=sys.stderr, flush=True)
            return web.Response(status=507, text="The mark could not be kept, and the server's log says why.")
        finally:
            self._busy_until = time.monotonic() + REST_SECONDS
        return web.Response(status=204)

    async def gallery(self, request: web.Request) -> web.Response:
        """It has every room's pictures and players' names, so it is only for a server that has no other guests."""
        self._access.check(request)
        if not self.shows_gallery or self._folder is None:
            raise web.HTTPNotFound(text="The gallery is on the server's own disk. Its log says where.")
        name = request.match_info["file"] or "index.html"
        try:
            content = await asyncio.to_thread((self._folder / GALLERY / name).read_bytes)
        except FileNotFoundError:
            raise web.HTTPNotFound(text="Nothing has been marked yet. Press M when something looks wrong.") from None
        return web.Response(body=content, content_type="image/webp" if name.endswith("webp") else "text/html")

    def _keep(self, folder: epath.Path, shown: list[Sent], name: str) -> None:
        # A store's libraries would lengthen every start.
        from worldmodel.play.marks import keep_mark

        keep_mark(folder, self._spec, shown, name)
        print(f"A moment was marked. See {folder / GALLERY / 'index.html'}", flush=True)
