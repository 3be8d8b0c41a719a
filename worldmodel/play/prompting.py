"""The route by which a player changes a room's world with words."""

import asyncio
import functools
import urllib.parse
from collections.abc import Mapping

from aiohttp import web

from worldmodel.core.errors import UserError
from worldmodel.play.access import Access
from worldmodel.play.room import Room
from worldmodel.play.uploads import seat_of
from worldmodel.prompts.interpreter import MAX_PROMPT, NO_PROMPTS, TOO_LONG, Interpreter

# In UTF-8, with room for spaces round it.
MAX_BYTES = 8 * MAX_PROMPT


class Prompting:
    def __init__(self, interpreter: Interpreter | None, rooms: Mapping[str, Room], access: Access) -> None:
        self._interpreter, self._rooms, self._access = interpreter, rooms, access
        self._under_way: set[Room] = set()
        # Texts wait here, and not on the threads that frames need.
        self._encoding = asyncio.Lock()

    async def receive(self, request: web.Request) -> web.Response:
        """POST sets the prompt, and DELETE takes it away."""
        self._access.check(request)
        room, seat = seat_of(request, self._rooms)
        if self._interpreter is None:
            return web.Response(status=400, text=NO_PROMPTS)
        try:
            content = await request.clone(client_max_size=MAX_BYTES).read()
        except web.HTTPRequestEntityTooLarge:
            return web.Response(status=400, text=TOO_LONG)
        if room.change or room in self._under_way:
            raise web.HTTPTooManyRequests(text="Another change is still on its way. Try again in a moment.")
        self._under_way.add(room)
        try:
            async with self._encoding:
                text = content.decode(errors="replace") if request.method == "POST" else None
                wanted = await asyncio.to_thread(self._interpreter.request, text)
        except UserError as error:
            return web.Response(status=400, text=str(error))
        finally:
            self._under_way.discard(room)
        own = wanted.for_player(seat, room.editable.spec)
        room.edit(functools.partial(room.editable.prompt, own))
        room.announce(seat, f"asked for {wanted.said}" if text else "took the prompt away")
        return web.Response(status=204, headers={"Understood": urllib.parse.quote(wanted.said)})
