"""The route by which a player sends a picture, to start from or to paste."""

import asyncio
import functools
import secrets
from collections.abc import Mapping

from aiohttp import web

from worldmodel.core.errors import UserError
from worldmodel.engine.editing import MAX_PICTURE_BYTES, TOO_LARGE, Context, as_views, read_picture
from worldmodel.play.access import Access
from worldmodel.play.room import Room
from worldmodel.play.world import Editable

# A picture can take a second to decode and 1 GB while it does, so they take turns. So many may be under way.
MAX_UPLOADS, UPLOAD_SECONDS = 8, 120


class Uploads:
    def __init__(self, rooms: Mapping[str, Room], access: Access) -> None:
        self._rooms, self._access = rooms, access
        self._under_way: set[Room] = set()
        self._decoding = asyncio.Lock()

    async def receive(self, request: web.Request) -> web.Response:
        self._access.check(request)
        room, seat = seat_of(request, self._rooms)
        if (request.content_length or 0) > MAX_PICTURE_BYTES:
            return web.Response(status=413, text=TOO_LARGE)
        if room.change or room in self._under_way or len(self._under_way) >= MAX_UPLOADS:
            raise web.HTTPTooManyRequests(text="Another change is still on its way. Try again in a moment.")
        self._under_way.add(room)
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                content = await request.clone(client_max_size=MAX_PICTURE_BYTES + 1).read()
            async with self._decoding:
                context = await _edited(room.editable, content, request.query)
        except web.HTTPRequestEntityTooLarge:
            return web.Response(status=413, text=TOO_LARGE)
        except TimeoutError:
            return web.Response(status=408, text=f"The picture took more than {UPLOAD_SECONDS} s to arrive.")
        except UserError as error:
            return web.Response(status=400, text=str(error))
        finally:
            self._under_way.discard(room)
        room.edit(functools.partial(room.editable.start_from, context))
        room.announce(seat, "pasted a picture" if context.is_same_world else "started the world from a picture")
        return web.Response(status=204)


def seat_of(request: web.Request, rooms: Mapping[str, Room]) -> tuple[Room, int]:
    room, key = rooms.get(request.query.get("room", "")), request.query.get("key", "").encode(errors="replace")
    for number, seat in enumerate(room.seats if room and key else ()):
        if room and secrets.compare_digest(seat.key.encode(), key):
            return room, number
    raise web.HTTPForbidden(text="Only a seated player can do that.")


async def _edited(world: Editable, content: bytes, query: Mapping[str, str]) -> Context:
    picture = await asyncio.to_thread(read_picture, content)
    if "x" not in query and "y" not in query:
        return world.at_rest(await asyncio.to_thread(as_views, picture, world.spec))
    try:
        x, y, player = float(query["x"]), float(query["y"]), int(query.get("player", 0))
        width = int(query["width"]) if "width" in query else None
    except (KeyError, ValueError) as error:
        raise UserError("To paste, give x and y as numbers, and any width or player as a whole number.") from error
    return await asyncio.to_thread((await world.context()).pasted, picture, x, y, width, player)
