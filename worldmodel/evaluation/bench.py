"""`worldmodel bench`: the step's speed and size on the devices present, beside plainer ways to run the same model."""

import functools
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from parallel.axis import Axis
from parallel.layout import Chips, Layout
from worldmodel.engine.engine import Engine
from worldmodel.engine.model import Model, Networks
from worldmodel.engine.program import Program, State, Weights
from worldmodel.layers.dense import in_precision

WARM_UP_FRAMES = 10
PLAIN_FRAMES = 20
# The first and the last of this many frames show whether time or memory grows.
ENDS = 100

NextFrame = Callable[[np.ndarray], Any]


def benchmark(model: Model, program: Program, frames: int, worlds: int) -> dict[str, Any]:
    spec, engine = model.blueprint.spec, Engine(model, program)
    state = engine.reset(worlds=worlds)

    def step(action: np.ndarray) -> jax.Array:
        nonlocal state
        state, picture = engine.step(state, action)
        return picture

    script = _script(model, frames, worlds)
    _time(step, script[:WARM_UP_FRAMES])
    first, memory_at_first = _time(step, script[:ENDS]), psutil.Process().memory_info().rss
    seconds = np.concatenate([first, _time(step, script[ENDS:])])
    result = {
        "device": program.chips.mesh.devices.flat[0].device_kind,
        "layout": str(program.chips.layout),
        "size": f"{spec.width}x{spec.height}",
        "weights": sum(weight.size for weight in jax.tree.leaves(model.networks)),
        "steps": program.steps,
        "precision": program.precision,
        "worlds": worlds,
        "frames": frames,
        **_speed(seconds),
        "overlapped_fps": _overlapped_fps(step, script[:ENDS]),
        "first_median_ms": _speed(seconds[:ENDS])["median_ms"],
        "last_median_ms": _speed(seconds[-ENDS:])["median_ms"],
        "first_memory_bytes": memory_at_first,
        "last_memory_bytes": psutil.Process().memory_info().rss,
        "peak_memory_bytes": _peak_memory(),
        "device_peak_memory_bytes": (program.chips.mesh.devices.flat[0].memory_stats() or {}).get("peak_bytes_in_use"),
        "flops_per_frame": flops_per_frame(model, program.steps),
    }
    for name, wrap in (("uncached", jax.jit), ("plain", lambda function: function)):
        next_frame = _without_cache(model, program, worlds, wrap)
        _time(next_frame, script[:2])
        result[name] = _speed(_time(next_frame, script[:PLAIN_FRAMES]))
    return result | {"speedup": result["plain"]["median_ms"] / result["median_ms"]}


def flops_per_frame(model: Model, steps: int) -> float:
    """XLA's count for one world on one device, so padding and repeated work are not in it."""
    program = Program(model.blueprint, Chips(Layout(), jax.devices("cpu")), steps)
    spec, weights = model.blueprint.spec, Weights(*map(jax.tree.leaves, model.blueprint.outline()))
    action = np.zeros((1, spec.players, len(spec.controls)), np.float32)
    rows = jax.eval_shape(program.begin, weights, model.starts[:1, None], action[:, None][:, :0], np.uint32(0))
    costs: Any = program.step.lower(weights, State(rows, 1), action).cost_analysis()
    return float(costs["flops"])


def _script(model: Model, frames: int, worlds: int) -> np.ndarray:
    """Each control at rest or at its highest, changing every few frames."""
    spec = model.blueprint.spec
    is_held = np.random.default_rng(0).random((frames // 8 + 1, worlds, spec.players, len(spec.controls))) < 0.25
    highest = np.array([control.high for control in spec.control_details], np.float32)
    return np.where(is_held, highest, spec.action()).repeat(8, axis=0)[:frames]


def _time(next_frame: NextFrame, script: np.ndarray) -> np.ndarray:
    """Seconds from each action on the host to its frame on the host."""
    seconds = np.zeros(len(script))
    for number, action in enumerate(script):
        started = time.perf_counter()
        np.asarray(next_frame(action))
        seconds[number] = time.perf_counter() - started
    return seconds


def _overlapped_fps(next_frame: NextFrame, script: np.ndarray) -> float:
    """With each step begun before the frame before it is fetched, as the server drives it."""
    started, pending = time.perf_counter(), next_frame(script[0])
    for action in script[1:]:
        pending, finished = next_frame(action), pending
        np.asarray(finished)
    np.asarray(pending)
    return len(script) / (time.perf_counter() - started)


def _speed(seconds: np.ndarray) -> dict[str, float]:
    median, slowest = 1000 * np.percentile(seconds, [50, 99])
    return {"fps": float(1 / seconds.mean()), "median_ms": float(median), "p99_ms": float(slowest)}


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
