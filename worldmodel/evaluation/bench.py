"""`worldmodel bench`: the step's speed and size on the devices present, beside other ways to run the same model."""

import importlib.util
import resource
import sys
from typing import Any

import jax
import numpy as np
import psutil
from jaxtyping import Float32

from parallel import hosts
from parallel.jaxpr_counts import product_flops
from parallel.layout import Layout
from parallel.mesh import DeviceMesh, host_device
from parallel.peak import matmul_rate, product_rate
from worldmodel.core.errors import UserError
from worldmodel.core.parameters import float_precision
from worldmodel.core.spec import Spec
from worldmodel.data.store import Episodes
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.engine import engine_of
from worldmodel.engine.model import Model
from worldmodel.engine.options import Options
from worldmodel.engine.program import Program
from worldmodel.evaluation.timing import NextFrame, overlapped_fps, speed, time_frames, time_in_turns
from worldmodel.evaluation.uncached import Uncached

Script = Float32[np.ndarray, "time players controls"]

WARM_UP_FRAMES = 10
# Unless told, the step is timed for about this long, and each other path for a quarter of it.
SECONDS, FEWEST_FRAMES, MOST_FRAMES = 20, 5, 500
# The first and the last of this many frames show whether time or memory grows.
ENDS = 100
# The frames' mean difference in grey levels, and the relative error of the world model's work.
PEER_TOLERANCE = {"float32": (0.1, 0.01), "bfloat16": (2.0, 0.1)}
# Recorded actions beyond this many are not read, and go round again.
SCRIPT_FRAMES = 20_000


def made_up_script(spec: Spec) -> Script:
    """Each control at rest or at its highest, changing every eighth frame."""
    highest = np.array([control.high for control in spec.control_details], np.float32)
    is_pressed = np.random.default_rng(0).random((SCRIPT_FRAMES // 8, spec.players, len(highest))) < 0.25
    return np.where(is_pressed, highest, spec.action()).repeat(8, axis=0)


def recorded_script(store: Episodes, spec: Spec) -> Script:
    if (store.spec.controls, store.spec.players) != (spec.controls, spec.players):
        raise UserError(
            f"The store has {store.spec}. The model has {spec}. Their controls and players must match: a preset's "
            "are set by --screen.controls and --screen.players."
        )
    count = int(np.searchsorted(np.cumsum(store.reader.lengths), SCRIPT_FRAMES)) + 1
    parts = [store[episode].actions for episode in range(min(count, len(store)))]
    if not sum(map(len, parts)):
        raise UserError(f"{store.path} holds no actions. Record some, or leave --data out.")
    return np.concatenate(parts)


class Benchmark:
    """An engine that is warmed up, and the measurements that can be made of it."""

    def __init__(self, model: Model, program: Program, worlds: int, actions: Script) -> None:
        self._model, self._program, self._worlds, self._actions = model, program, worlds, actions
        self.engine, self._device = engine_of(model, program), program.mesh.jax_mesh.local_devices[0]
        self._options, self._state = program.options, self.engine.reset(worlds=worlds)
        warm_up = max(WARM_UP_FRAMES, model.config.dynamics.context_frames)
        self._seconds_a_frame = time_frames(self.step, self.script(warm_up))[1:].mean()
        self._side = 2048 if program.mesh.platform == "cpu" else 8192

    def step(self, action: np.ndarray) -> jax.Array:
        self._state, picture = self.engine.step(self._state, action)
        return picture

    def script(self, frames: int) -> np.ndarray:
        """Each world plays the actions from a place of its own."""
        starts = np.arange(self._worlds) * len(self._actions) // self._worlds
        return self._actions[(np.arange(frames)[:, None] + starts) % len(self._actions)]

    def skipped_share(self, script: np.ndarray) -> float:
        """Of the frames in which the world model ran for no world. It isn't timed, as asking costs a transfer."""
        skips = 0
        for action in script if self._options.extrapolate else ():
            self.step(action)
            skips += self._state.skipped.all()
        return float(skips / len(script))

    def weight_bytes(self) -> int:
        """As the step holds them."""
        return sum(each.size * each.dtype.itemsize for each in jax.tree.leaves(self.engine.weights))

    def the_step(self, frames: int | None) -> dict[str, Any]:
        program, spec, networks = self._program, self.engine.spec, self._model.parts
        used = networks["codec"], program.advancing(networks)
        script = self.script(frames or _frames_in(SECONDS, self._seconds_a_frame))
        first, memory_at_first = time_frames(self.step, script[:ENDS]), psutil.Process().memory_info().rss
        seconds = np.concatenate([first, time_frames(self.step, script[ENDS:])])
        return {
            "device": self._device.device_kind,
            "layout": str(program.mesh.layout),
            "size": f"{spec.width}x{spec.height}",
            "weights": sum(weight.size for weight in jax.tree.leaves(used)),
            "weight_bytes": self.weight_bytes(),
            **self._options.given(),
            "kernels": list(program.backend.kernels),
            "worlds": self._worlds,
            "frames": len(script),
            **speed(seconds),
            "overlapped_fps": overlapped_fps(self.step, script[: _frames_in(SECONDS / 4, self._seconds_a_frame)]),
            "first_median_ms": speed(seconds[:ENDS])["median_ms"],
            "last_median_ms": speed(seconds[-ENDS:])["median_ms"],
            "first_memory_bytes": memory_at_first,
            "last_memory_bytes": psutil.Process().memory_info().rss,
            "peak_memory_bytes": _peak_memory(),
            "device_peak_memory_bytes": (self._device.memory_stats() or {}).get("peak_bytes_in_use"),
            "flops_per_frame": flops_per_frame(self._model.config, self._options.steps),
            "skipped": self.skipped_share(script[:MOST_FRAMES]),
        }

    def matmul_rate(self) -> float:
        """Of all the layout's devices, in floating point. A host's virtual ones share its processor."""
        precision = self._options.precision.replace("int8", float_precision(self._device.platform))
        rate = matmul_rate(self._device, precision, self._side)
        mesh = self._program.mesh
        processors = hosts.count() if mesh.spans_hosts else 1
        return rate * (processors if mesh.platform == "cpu" else mesh.layout.devices)

    def uncached(self, *, jitted: bool) -> NextFrame:
        path, spec = (
            Uncached(self._model, self._options.steps, self._options.precision, jitted=jitted),
            self.engine.spec,
        )
        frames = self._model.starts[np.zeros((self._worlds, 1), int)]
        state = path.reset(frames, np.zeros((self._worlds, 0, spec.players, len(spec.controls)), np.float32))

        def next_frame(action: np.ndarray) -> jax.Array:
            nonlocal state
            state, picture = path.step(state, action)
            return picture

        return next_frame

    def plain_paths(self) -> dict[str, dict[str, float]]:
        result = {}
        for name in ("uncached", "plain"):
            next_frame = self.uncached(jitted=name != "plain")
            seconds_a_frame = time_frames(next_frame, self.script(2))[1]
            result[name] = speed(time_frames(next_frame, self.script(_frames_in(SECONDS / 4, seconds_a_frame))))
        return result

    def beside(self, model: Model, program: Program) -> dict[str, Any]:
        """The other may lack some of the controls."""
        its = [self.engine.spec.controls.index(name) for name in model.config.spec.controls]
        other = Benchmark(model, program, self._worlds, self._actions[..., its])
        script = self.script(_frames_in(SECONDS, self._seconds_a_frame + other._seconds_a_frame))
        steps = {"step": self.step, "other": lambda action: other.step(action[..., its])}
        rows = {name: speed(each) for name, each in time_in_turns(steps, script).items()}
        return rows | {"speedup": rows["other"]["median_ms"] / rows["step"]["median_ms"]}

    def beside_pytorch(self) -> dict[str, Any]:
        from worldmodel_peer.engine import Peer, Resumed

        peer, script = Peer(self._model, self._program), self.script(_frames_in(SECONDS / 4, self._seconds_a_frame))
        paths = {name: Resumed(peer, self._state, compiled=name == "compiled") for name in ("eager", "compiled")}
        action = np.broadcast_to([control.high for control in self.engine.spec.control_details], script[0].shape)
        expected = np.asarray(self.step(action), np.float32)
        difference = max(float(np.abs(next_frame(action) - expected).mean()) for next_frame in paths.values())
        error = max(path.error(self._state) for path in paths.values())
        if not np.all(np.less_equal((difference, error), PEER_TOLERANCE[self._options.precision])):
            raise RuntimeError(f"PyTorch isn't running the same model: {difference=:.3f} grey levels, {error=:.3f}.")
        rows = {name: speed(seconds) for name, seconds in time_in_turns({**paths, "step": self.step}, script).items()}
        return rows | {
            "version": importlib.import_module("torch").__version__,
            "difference": difference,
            "error": error,
            "speedup": min(rows[name]["median_ms"] for name in paths) / rows["step"]["median_ms"],
            "matmul_flops_per_second": product_rate(peer.square_product(self._side), self._side),
        }

    def profile(self, folder: str) -> None:
        with jax.profiler.trace(folder):
            for number, action in enumerate(self.script(WARM_UP_FRAMES)):
                with jax.profiler.StepTraceAnnotation("frame", step_num=number):
                    np.asarray(self.step(action))


def require_pytorch(options: Options, mesh: DeviceMesh) -> None:
    if mesh.spans_hosts:
        raise UserError("The PyTorch peer runs on one device. Leave out --peer, or give a layout that fits one host.")
    if options.extrapolate or options.precision == "int8":
        raise UserError("The PyTorch peer has neither --extrapolate nor int8. Leave those out, or --peer.")
    if importlib.util.find_spec("torch") is None:
        raise UserError("--peer needs PyTorch. Install the bench extra: in a clone, pip install '.[bench]'")


def flops_per_frame(model_config: ModelConfig, steps: int) -> float:
    """The model's: XLA's count for one world on one device, whatever a layout repeats or a kernel saves."""
    program = Program(model_config, DeviceMesh(Layout(), [host_device()]), Options(steps=steps, kernels="none"))
    step = program.traced(1)["step"]
    costs: Any = step.lower().cost_analysis()
    # XLA counts a loop's body once, which leaves out nearly all of a loop over tokens.
    return max(float(costs["flops"]), product_flops(step.jaxpr.jaxpr))


def _frames_in(seconds: float, seconds_a_frame: float) -> int:
    return int(np.clip(seconds / seconds_a_frame, FEWEST_FRAMES, MOST_FRAMES))


def _peak_memory() -> int:
    """Of this process, in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
