"""`worldmodel bench`: the step's speed and size on the devices present, beside other ways to run the same model."""

import functools
import importlib.util
import resource
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from parallel.axis import Axis
from parallel.layout import Chips, Layout
from worldmodel.engine.engine import Engine
from worldmodel.engine.model import Blueprint, Model, Networks
from worldmodel.engine.program import Program
from worldmodel.errors import UserError
from worldmodel.evaluation.timing import NextFrame, matmul_rate, overlapped_fps, speed, time_frames, time_in_turns
from worldmodel.layers.dense import in_precision

WARM_UP_FRAMES = 10
# Unless told, the step is timed for about this long, and each other path for a quarter of it.
SECONDS, FEWEST_FRAMES, MOST_FRAMES = 20, 5, 500
# The first and the last of this many frames show whether time or memory grows.
ENDS = 100
# In grey levels, on average. A wrong wire is tens of them.
PEER_TOLERANCE = {"float32": 0.1, "bfloat16": 2.0}


class Workbench:
    """An engine that is warmed up, and the measurements that can be made of it."""

    def __init__(self, model: Model, program: Program, worlds: int) -> None:
        self._model, self._program, self._worlds = model, program, worlds
        self._engine, self._device = Engine(model, program), program.chips.mesh.devices.flat[0]
        self._state = self._engine.reset(worlds=worlds)
        warm_up = max(WARM_UP_FRAMES, model.blueprint.dynamics.context_frames)
        self._seconds_a_frame = time_frames(self._step, self._script(warm_up)).min()
        self._side = 2048 if program.chips.platform == "cpu" else 8192

    def _step(self, action: np.ndarray) -> jax.Array:
        self._state, picture = self._engine.step(self._state, action)
        return picture

    def _script(self, frames: int) -> np.ndarray:
        """Each control at rest or at its highest, changing every few frames."""
        spec = self._engine.spec
        shape = frames // 8 + 1, self._worlds, spec.players, len(spec.controls)
        highest = np.array([control.high for control in spec.control_details], np.float32)
        return np.where(np.random.default_rng(0).random(shape) < 0.25, highest, spec.action()).repeat(8, 0)[:frames]

    def the_step(self, frames: int | None) -> dict[str, Any]:
        program, spec = self._program, self._engine.spec
        script = self._script(frames or _frames_in(SECONDS, self._seconds_a_frame))
        first, memory_at_first = time_frames(self._step, script[:ENDS]), psutil.Process().memory_info().rss
        seconds = np.concatenate([first, time_frames(self._step, script[ENDS:])])
        return {
            "device": self._device.device_kind,
            "layout": str(program.chips.layout),
            "size": f"{spec.width}x{spec.height}",
            "weights": sum(weight.size for weight in jax.tree.leaves(self._model.networks)),
            "steps": program.steps,
            "precision": program.precision,
            "kernels": list(program.backend.kernels),
            "worlds": self._worlds,
            "frames": len(script),
            **speed(seconds),
            "overlapped_fps": overlapped_fps(self._step, script[: _frames_in(SECONDS / 4, self._seconds_a_frame)]),
            "first_median_ms": speed(seconds[:ENDS])["median_ms"],
            "last_median_ms": speed(seconds[-ENDS:])["median_ms"],
            "first_memory_bytes": memory_at_first,
            "last_memory_bytes": psutil.Process().memory_info().rss,
            "peak_memory_bytes": _peak_memory(),
            "device_peak_memory_bytes": (self._device.memory_stats() or {}).get("peak_bytes_in_use"),
            "flops_per_frame": flops_per_frame(self._model.blueprint, program.steps),
        }

    def matmul_rate(self) -> float:
        """Of all the layout's devices. Virtual ones share one processor."""
        matrix = jax.random.normal(jax.random.key(0), (self._side, self._side), self._program.precision)
        wanted = jnp.float32 if self._device.platform == "cpu" else matrix.dtype
        product = jax.jit(lambda matrix: jnp.matmul(matrix, matrix, preferred_element_type=wanted))
        rate = matmul_rate(lambda: product(matrix).block_until_ready().size, self._side)
        return rate * (1 if self._device.platform == "cpu" else self._program.chips.layout.devices)

    def plain_paths(self) -> dict[str, dict[str, float]]:
        result = {}
        for name, wrap in (("uncached", jax.jit), ("plain", lambda function: function)):
            next_frame = _without_cache(self._model, self._program, self._worlds, wrap)
            seconds_a_frame = time_frames(next_frame, self._script(2))[1]
            result[name] = speed(time_frames(next_frame, self._script(_frames_in(SECONDS / 4, seconds_a_frame))))
        return result

    def beside_pytorch(self) -> dict[str, Any]:
        from worldmodel.evaluation.peer.engine import Peer

        peer, precision = Peer(self._model, self._program), self._program.precision
        paths = {"eager": peer.resume(self._state, compiled=False), "compiled": peer.resume(self._state, compiled=True)}
        script = self._script(_frames_in(SECONDS / 4, self._seconds_a_frame))
        expected = np.asarray(self._step(script[-1]), np.float32)
        difference = max(float(np.abs(next_frame(script[-1]) - expected).mean()) for next_frame in paths.values())
        if not difference <= PEER_TOLERANCE[precision]:
            raise RuntimeError(f"PyTorch's frame differs by {difference:.2f} grey levels, so it isn't the same model.")
        rows = {name: speed(seconds) for name, seconds in time_in_turns(paths | {"step": self._step}, script).items()}
        return rows | {
            "version": importlib.import_module("torch").__version__,
            "difference": difference,
            "speedup": min(rows[name]["median_ms"] for name in paths) / rows["step"]["median_ms"],
            "matmul_flops_per_second": matmul_rate(peer.square_product(self._side), self._side),
        }

    def profile(self, folder: str) -> None:
        with jax.profiler.trace(folder):
            for number, action in enumerate(self._script(WARM_UP_FRAMES)):
                with jax.profiler.StepTraceAnnotation("frame", step_num=number):
                    np.asarray(self._step(action))


def require_pytorch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise UserError("--peer needs PyTorch. Install it with: pip install 'worldmodel[bench]'")


def flops_per_frame(blueprint: Blueprint, steps: int) -> float:
    """XLA's count for one world on one device with no kernels, so work repeated across chips is not in it."""
    costs: Any = Program(blueprint, Chips(Layout(), jax.devices("cpu")), steps).lowered(1)["step"].cost_analysis()
    return float(costs["flops"])


def _frames_in(seconds: float, seconds_a_frame: float) -> int:
    return int(np.clip(seconds / seconds_a_frame, FEWEST_FRAMES, MOST_FRAMES))


def _peak_memory() -> int:
    """Of this process, in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _without_cache(model: Model, program: Program, worlds: int, wrap: Callable[[Any], Any]) -> NextFrame:
    """On one device, with every pass going over the whole context. `wrap` is applied to each of the two stages."""
    spec, context = model.blueprint.spec, model.blueprint.dynamics.context_frames
    weights, structure = jax.tree.flatten(model.networks)
    weights = in_precision(weights, program.precision)

    @wrap
    def advance(weights: list[jax.Array], latents: jax.Array, actions: jax.Array, action: jax.Array) -> Any:
        networks: Networks = structure.unflatten(weights)
        keys = jax.random.split(jax.random.key(0), worlds)
        latent = networks.dynamics.advance_uncached(latents, actions, action, keys, program.steps)
        pairs = ((latents, latent), (actions, action))
        return latent, [jnp.concatenate([past, newest[:, None]], axis=1)[:, 1:] for past, newest in pairs]

    @wrap
    def decode(weights: list[jax.Array], latent: jax.Array) -> jax.Array:
        return jax.vmap(functools.partial(structure.unflatten(weights).codec.decode, space=Axis()))(latent)

    start = model.networks.codec.encode(jnp.asarray(model.starts[0]), Axis())
    rest = jnp.broadcast_to(spec.action(), (worlds, context - 1, spec.players, len(spec.controls)))
    history = [jnp.broadcast_to(start, (worlds, context, *start.shape)), rest]

    def next_frame(action: np.ndarray) -> jax.Array:
        latent, history[:] = advance(weights, *history, action)
        return decode(weights, latent)

    return next_frame
