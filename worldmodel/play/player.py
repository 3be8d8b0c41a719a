"""One connected page and its world."""

import asyncio
import concurrent.futures
import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import simplejpeg
from aiohttp import WSCloseCode, WSMsgType, web

from worldmodel.engine.engine import Engine
from worldmodel.engine.program import Frames, State
from worldmodel.errors import UserError
from worldmodel.pictures import contact_sheet
from worldmodel.play import messages
from worldmodel.play.inputs import Action, Inputs

JPEG_QUALITY = 95
# A frame goes out only while the page has shown all but this many. So frames never queue in the network either.
FRAMES_IN_FLIGHT = 3
MAX_MESSAGES_PER_SECOND = 1000
# The frame's number, the id of the last input that shaped it, and the milliseconds that it took to make.
FRAME_HEADER = struct.Struct("<IIf")


class Started(NamedTuple):
    """A frame whose world has moved on, though its decoder may still be at work."""

    number: int
    input_id: int
    since: float
    frames: Frames


def advance(engine: Engine, state: State, action: Action) -> tuple[State, Frames]:
    """The page steers the first player, and any others rest. It waits for the state, but not for the frames."""
    state, frames = engine.step(state, np.stack([action, *[engine.spec.action()] * (engine.spec.players - 1)]))
    return jax.block_until_ready(state), frames


def as_jpeg(frames: Frames) -> bytes:
    """All the players' views, side by side."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(contact_sheet(np.asarray(frames)[None])), JPEG_QUALITY)


class Player:
    def __init__(
        self, socket: web.WebSocketResponse, engine: Engine, worker: concurrent.futures.Executor, seeds: Iterator[int]
    ) -> None:
        self._socket, self._engine, self._worker, self._seeds = socket, engine, worker, seeds
        self._inputs, self._input_id = Inputs(engine.spec), 0
        self._state: State | None = None
        self._paused, self._wants_reset = False, True
        self._started: asyncio.Queue[Started] = asyncio.Queue()
        self._newest: bytes | None = None
        self._in_flight = 0
        self._may_send = asyncio.Event()

    async def play(self) -> None:
        """Returns when the page goes away."""
        await self._socket.send_json({"type": "hello", "spec": self._engine.spec.to_json()})
        tasks = [asyncio.create_task(job()) for job in (self._listen, self._tick, self._finish, self._send)]
        try:
            for finished in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                finished.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _listen(self) -> None:
        second, count = 0, 0
        async for received in self._socket:
            if received.type is WSMsgType.ERROR:
                return
            now = int(time.monotonic())
            second, count = now, count + 1 if now == second else 1
            if count > MAX_MESSAGES_PER_SECOND:
                await refuse(self._socket, f"More than {MAX_MESSAGES_PER_SECOND} messages a second. Send changes only.")
                return
            try:
                self._obey(messages.parse(received.data, self._engine.spec))
            except UserError as error:
                await self._socket.send_json({"type": "error", "message": str(error)})

    def _obey(self, message: messages.Message) -> None:
        match message:
            case messages.Hold(input_id, action):
                self._inputs.hold(action)
                self._input_id = input_id
            case messages.Pause(paused):
                self._paused = paused
                self._inputs.release()
            case messages.Reset():
                self._wants_reset = True
            case messages.Shown():
                self._in_flight = max(0, self._in_flight - 1)
                self._may_send.set()

    async def _tick(self) -> None:
        loop, number = asyncio.get_running_loop(), 0
        due = loop.time()
        while True:
            if self._wants_reset or not self._paused:
                seed = next(self._seeds) if self._wants_reset else None
                self._wants_reset, input_id = False, self._input_id
                since, frames = await loop.run_in_executor(self._worker, self._advance, self._inputs.take(), seed)
                # The world stays at most one frame ahead of the decoder.
                await self._started.join()
                self._started.put_nowait(Started(number % 2**32, input_id, since, frames))
                number += 1
            # A late frame makes the game slower for a moment. It is not made up for by a burst.
            due = max(due + 1 / self._engine.spec.fps, loop.time())
            await asyncio.sleep(due - loop.time())

    def _advance(self, action: Action, seed: int | None) -> tuple[float, Frames]:
        since = time.perf_counter()
        if seed is not None or self._state is None:
            self._state = self._engine.reset(seed=seed or 0)
        self._state, frames = advance(self._engine, self._state, action)
        return since, frames

    async def _finish(self) -> None:
        """Apart from `_tick`, so that one frame is decoded and compressed while the next is worked out."""
        while frame := await self._started.get():
            jpeg = await asyncio.to_thread(as_jpeg, frame.frames)
            milliseconds = 1000 * (time.perf_counter() - frame.since)
            self._newest = FRAME_HEADER.pack(frame.number, frame.input_id, milliseconds) + jpeg
            self._may_send.set()
            self._started.task_done()

    async def _send(self) -> None:
        while await self._may_send.wait():
            self._may_send.clear()
            if self._newest is not None and self._in_flight < FRAMES_IN_FLIGHT:
                frame, self._newest = self._newest, None
                self._in_flight += 1
                await self._socket.send_bytes(frame)


async def refuse(socket: web.WebSocketResponse, reason: str) -> None:
    await socket.send_json({"type": "error", "message": reason})
    await socket.close(code=WSCloseCode.POLICY_VIOLATION)
