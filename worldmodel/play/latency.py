"""Replays recorded actions through the real server, on loopback, and reads off how long each answer took."""

import asyncio
from typing import Any

import numpy as np
from aiohttp.test_utils import TestClient, TestServer
from jaxtyping import Float32

from worldmodel.engine.engine import Engine
from worldmodel.play.player import FRAME_HEADER, GUESSED
from worldmodel.play.server import make_app
from worldmodel.play.service import Service

# Of a period, between two actions. The server is then never ahead of its clock, nor tired of waiting.
PACE = 1.02


def measure_latency(
    engine: Engine, guesses: int, actions: Float32[np.ndarray, "time controls"], step_seconds: float
) -> dict[str, Any]:
    """From each action's arrival to its frame's sending. If a tick is too short for the guesses, the game is slowed."""
    fps = min(engine.spec.fps, 1 / ((guesses + 2) * step_seconds))
    service = Service.of(engine, guesses, fps=fps)
    milliseconds, is_hit = np.array(asyncio.run(_replay(service, actions))).T
    is_change = np.any(np.diff(actions, axis=0, prepend=engine.spec.action()[None]), axis=1)

    def mean(chosen: np.ndarray) -> float | None:
        return float(milliseconds[chosen].mean()) if chosen.any() else None

    return {
        "guesses": guesses,
        "paced_fps": fps,
        "hit_rate": float(is_hit.mean()),
        "mean_ms": float(milliseconds.mean()),
        "median_ms": float(np.median(milliseconds)),
        "p99_ms": float(np.percentile(milliseconds, 99)),
        "misses_mean_ms": mean(is_hit == 0),
        "changes_mean_ms": mean(is_change),
    }


async def _replay(service: Service, actions: np.ndarray) -> list[tuple[float, bool]]:
    loop, answers = asyncio.get_running_loop(), []
    async with TestClient(TestServer(make_app(service), host="127.0.0.1")) as client:
        socket = await client.ws_connect("/play")
        await socket.receive_json()
        await socket.receive_bytes()
        await socket.send_json({"type": "shown"})
        sent = loop.time() - 0.5 / service.fps
        for number, action in enumerate(actions, 1):
            await asyncio.sleep(sent + PACE / service.fps - loop.time())
            controls, sent = dict(zip(service.spec.controls, action.tolist(), strict=True)), loop.time()
            await socket.send_json({"type": "input", "id": number, "controls": controls})
            while len(answers) < number:
                _, input_id, milliseconds, flags = FRAME_HEADER.unpack_from(await socket.receive_bytes())
                await socket.send_json({"type": "shown"})
                if input_id == number:
                    answers.append((milliseconds, bool(flags & GUESSED)))
    return answers
