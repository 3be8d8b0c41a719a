"""Two players behind a proxy on loopback that delays everything, who press keys as they see certain frames."""

import asyncio
import contextlib
import itertools
import random
import time

import aiohttp
from aiohttp.test_utils import TestServer

from worldmodel.play.server import make_app
from worldmodel.play.visitor import FRAME_HEADER


@contextlib.asynccontextmanager
async def proxy(port, delay, jitter):
    """Each way takes `delay`, give or take `jitter`, and keeps its order as TCP does. It yields its own port."""
    rng, tasks = random.Random(0), []

    async def carry(reader, writer):
        waiting = asyncio.Queue()

        async def deliver():
            while (given := await waiting.get())[1]:
                await asyncio.sleep(given[0] - time.monotonic())
                writer.write(given[1])
            writer.close()

        tasks.append(asyncio.create_task(deliver()))
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(2**16):
                waiting.put_nowait((time.monotonic() + delay + rng.uniform(-jitter, jitter), data))
        waiting.put_nowait((0, b""))

    async def connect(reader, writer):
        theirs = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(reader, theirs[1]), carry(theirs[0], writer))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    yield server.sockets[0].getsockname()[1]
    server.close()
    for task in tasks:
        task.cancel()


def script(controls, first, last, seed):
    """By the frame that is seen, what is held from then on. Half of the presses are let go within their frame."""
    rng, inputs = random.Random(seed), {}
    for frame in range(first, last, 4):
        inputs[frame] = [{rng.choice(controls): 1}]
        inputs.setdefault(frame + rng.choice([0, 2]), []).append({})
    return inputs


async def played(service, scripts, last, delay=0.0, jitter=0.0, stamps=True):
    """The JPEGs that the first player gets up to that frame and a few more, by number."""

    async def player(session, port, seat):
        address, pictures, due = f"http://127.0.0.1:{port}/play?room={'a' * 32}&seats={seat}", {}, dict(scripts[seat])
        async with session.ws_connect(address) as socket:
            async for message in socket:
                if message.type is not aiohttp.WSMsgType.BINARY:
                    continue
                number = FRAME_HEADER.unpack_from(message.data)[0]
                pictures[number] = message.data[FRAME_HEADER.size :]
                await socket.send_json({"type": "shown"})
                for frame in [each for each in due if each <= number]:
                    for controls in due.pop(frame):
                        await socket.send_json(
                            {"type": "input", "controls": controls} | ({"frame": frame} if stamps else {})
                        )
                if number > last + 10:
                    return pictures

    service.seeds = itertools.count()
    async with (
        TestServer(make_app(service), host="127.0.0.1") as server,
        proxy(server.port, delay, jitter) as port,
        aiohttp.ClientSession() as session,
    ):
        return (await asyncio.gather(*(player(session, port, seat) for seat in range(2))))[0]
