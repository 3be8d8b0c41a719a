import dataclasses
import json
import shlex
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import tyro

from parallel.mesh import DeviceMesh
from worldmodel.cli.devices import announce
from worldmodel.cli.options import named_preset, parse, with_preset
from worldmodel.cli.pod import PodPlayback
from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.core.spec import Spec
from worldmodel.data.store import open_episodes
from worldmodel.engine import distributed
from worldmodel.engine.engine import MAX_WORLDS
from worldmodel.engine.mirror import run_on_host_0
from worldmodel.engine.model import Model
from worldmodel.engine.options import Options
from worldmodel.engine.placing import require_agreement
from worldmodel.engine.program import Program
from worldmodel.engine.speculation import require_guesses
from worldmodel.evaluation.bench import Benchmark, Script, made_up_script, recorded_script, require_pytorch
from worldmodel.planning.display import console, table
from worldmodel.planning.measuring import measure_layouts
from worldmodel.play.latency import measure_latency
from worldmodel.presets.create import open_model, require_unambiguous
from worldmodel.presets.load import placed
from worldmodel.training.preset import Preset
from worldmodel.training.preset_file import find_preset


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bench(PodPlayback):
    """Measure the step on the devices present. A preset's fields are flags too, and give random weights."""

    model: tyro.conf.Positional[str]
    """A bundled name, a run folder or a preset."""
    count: int | None = None
    """Frames to time. By default 500, or as many as take 20 seconds."""
    speculate: int = 0
    """Also replay the actions through the server, with no guesses and with this many, for their latency."""
    peer: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Also run the model in PyTorch, eager and compiled. It needs the bench extra."""
    beside: str | None = None
    """Another model or preset of the same game, to take turns with. It samples in its own way."""
    plain: bool = True
    """Also run the model with no cache, which for a large one takes minutes."""
    profile: str | None = None
    """Write an XProf trace of ten frames into this folder."""
    worlds: int | None = None
    """Worlds in each step. By default, one for each group of the layout's data axis."""
    layouts: str | None = None
    """Time several layouts beside the planner's predictions, and calibrate it: all, or some with ; between them."""
    json: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Print the figures as JSON."""

    def announce(self, mesh: DeviceMesh) -> None:
        super().announce(mesh) if self.layouts is None else announce(None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BenchModel(Bench):
    __doc__ = Bench.__doc__
    data: str | None = None
    """An episode store whose actions are replayed. Without one, they are made up."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class BenchPreset(Bench):
    __doc__ = Bench.__doc__
    settings: Annotated[Preset, tyro.conf.arg(name="")]


def main(arguments: Sequence[str]) -> None:
    name, preset = named_preset(arguments), None
    if name is None:
        options = parse(BenchModel, "bench", arguments)
        data = options.data
    else:
        require_unambiguous(name)
        # A preset has the flag --data already. What its file gives there is for training.
        named = dataclasses.replace(find_preset(name), data=None)
        options = with_preset(BenchPreset, "bench", arguments, named)
        preset, data = options.settings if options.settings != named else None, options.settings.data
    if options.count is not None:
        require_whole_number("--count", options.count, 1, 10**7)
    if options.worlds is not None:
        require_whole_number("--worlds", options.worlds, 1, MAX_WORLDS)
    if options.layouts is not None and any(
        (options.layout, options.peer, options.beside, options.speculate, options.profile)
    ):
        raise UserError(
            "--layouts times the step alone. Leave out --layout, --peer, --beside, --speculate and --profile."
        )
    with options.joined("bench") as mesh:
        if options.peer:
            require_pytorch(options, mesh)
        model = distributed.on_each_host(
            lambda: Model.untrained(preset.model_config, preset.seed) if preset else open_model(options.model)
        )
        require_guesses(options.speculate, model.parts.get("guesser"))
        if options.layouts is not None:
            return _compare_layouts(options, model, _script(data, model.config.spec))
        measured = [(model, options.program(model, mesh))]
        mesh = measured[0][1].mesh
        if (beside := options.beside) is not None:
            other = distributed.on_each_host(lambda: _for_the_same_game(beside, model.config.spec))
            alike = Options(precision=options.precision, kernels=options.kernels)
            measured.append((other, Program(other.config, mesh, alike)))
        run_on_host_0(lambda: _measure(options, data, *measured), mesh, [each for pair in measured for each in pair])


def _script(data: str | None, spec: Spec) -> Script:
    return made_up_script(spec) if data is None else recorded_script(open_episodes(data), spec)


def _compare_layouts(options: Bench, model: Model, actions: Script) -> None:
    named = [] if str(options.layouts).strip().lower() == "all" else str(options.layouts).split(";")
    require_agreement("layouts", (named, options.count, options.worlds), "Give all the same command.")
    layouts = list(dict.fromkeys(placed(model.config, options, each).layout for each in named))
    rows = measure_layouts(model, options, layouts, options.worlds, actions, options.count)
    if not distributed.is_host_0():
        return
    if options.json:
        return print(json.dumps(rows, indent=1))
    cells = (
        [
            row["layout"],
            str(row["worlds"]),
            f"{row['ms']:.2f}",
            f"{row['predicted_ms']:.2f}",
            f"{row['wire_bytes'] / 1e6:.2f}",
        ]
        for row in rows
    )
    console().print(table(("layout", "worlds", "measured ms", "predicted ms", "wire MB"), cells))
    pick = min(rows, key=lambda row: row["predicted_ms"])
    loss = pick["ms"] / rows[0]["ms"]
    print(f"{pick['layout']} is predicted to be quickest, and takes {loss:.2f} times as long as the best.")


def _measure(
    options: Bench, data: str | None, own: tuple[Model, Program], other: tuple[Model, Program] | None = None
) -> None:
    spec, worlds = own[0].config.spec, options.worlds or own[1].mesh.data.size
    actions = _script(data, spec)
    bench = Benchmark(*own, worlds, actions)
    result, rate = bench.the_step(options.count), bench.matmul_rate()
    result["actions"] = "made-up" if data is None else "recorded"
    if options.profile is not None:
        bench.profile(options.profile)
    if options.plain:
        result |= bench.plain_paths()
        result["speedup"] = result["fps"] / result["plain"]["fps"]
    if options.speculate:
        played, seconds = bench.script(result["frames"])[:, 0, 0], result["p99_ms"] / 1000
        result["latency"] = measure_latency(bench.engine, (0, options.speculate), played, seconds)
    if other:
        result["beside"] = {"name": options.beside} | bench.beside(*other)
    if options.peer:
        result["pytorch"] = bench.beside_pytorch()
        rate = max(rate, result["pytorch"]["matmul_flops_per_second"])
    reached = worlds * result["flops_per_frame"] / result["median_ms"] * 1000
    # Skipped frames and integer products are not the work that the count describes.
    is_counted = not options.extrapolate and options.precision != "int8"
    result |= {"matmul_flops_per_second": rate, "share_of_matmul_rate": reached / rate if is_counted else None}
    print(json.dumps(result, indent=1) if options.json else "\n".join(_lines(result, options.profile)))


def _for_the_same_game(name: str, spec: Spec) -> Model:
    model = open_model(name)
    if (its := model.config.spec).players != spec.players or not set(its.controls) <= set(spec.controls):
        raise UserError(f"--beside needs the same players, and no further controls. {name} has {its}, not {spec}.")
    return model


def _lines(result: dict[str, Any], profile: str | None) -> Iterator[str]:
    peer = result.get("pytorch", {})
    paths = {
        "the step": result,
        "no cache, two jits": result.get("uncached"),
        "plain: no cache, no jit": result.get("plain"),
        "PyTorch, eager": peer.get("eager"),
        "PyTorch, compiled": peer.get("compiled"),
        "the step, between them": peer.get("step"),
    }
    yield "{size}, {steps} pass(es) a frame, {weights:,} weights, held as {0:.1f} MB in {precision}".format(
        result["weight_bytes"] / 1e6, **result
    )
    yield "{worlds} world(s) on {device} as {layout}, kernels: ".format(**result) + (
        ", ".join(result["kernels"]) or "none"
    )
    yield f"{'':<24}{'fps':>9}{'median ms':>12}{'p99 ms':>10}"
    for name, row in paths.items():
        if row:
            yield f"{name:<24}{row['fps']:9.1f}{row['median_ms']:12.2f}{row['p99_ms']:10.2f}"
    yield f"With each step begun before the last frame is fetched: {result['overlapped_fps']:.1f} fps."
    if "speedup" in result:
        yield f"The step is {result['speedup']:.1f} times as fast as the plain path with the same passes."
    if beside := result.get("beside"):
        yield (
            "In turns with {name}, a frame takes {step[median_ms]:.2f} ms to its {other[median_ms]:.2f}: "
            "{speedup:.2f} times as fast."
        ).format(**beside)
    if peer:
        yield "The step is {speedup:.2f} times as fast as PyTorch {version}, the faster of the two.".format(**peer)
        yield "Their frames differ by {difference:.3f} grey levels on average.".format(**peer)
    if result["extrapolate"]:
        yield "On {actions} actions, the {extrapolator} extrapolator made {skipped:.0%} of the frames.".format(**result)
    for row in result.get("latency", ()):
        yield "With {guesses} guess(es) on {0} actions, played at {paced_fps:.1f} fps: {hit_rate:.0%} hits.".format(
            result["actions"], **row
        )
        waits = {name: row[f"{name}_ms"] for name in ("mean", "median", "p99", "misses_mean", "changes_mean")}
        yield "  Wait, ms: " + ", ".join(f"{name.replace('_', ' ')} {ms:.2f}" for name, ms in waits.items() if ms)
    flops, rate = (result[name] / 1e9 for name in ("flops_per_frame", "matmul_flops_per_second"))
    yield f"The model takes {flops:,.2f} GFLOP a frame, and the measured matmul rate is {rate:,.0f} GFLOP/s."
    if result["share_of_matmul_rate"]:
        yield "The step reaches {share_of_matmul_rate:.0%} of that.".format(**result)
    yield f"First frames: {result['first_median_ms']:.2f} ms, {result['first_memory_bytes'] / 1e6:.0f} MB in use."
    yield f"Last frames:  {result['last_median_ms']:.2f} ms, {result['last_memory_bytes'] / 1e6:.0f} MB in use."
    yield f"Peak memory: {result['peak_memory_bytes'] / 1e6:.0f} MB."
    if result["device_peak_memory_bytes"]:
        yield f"Peak memory on a device: {result['device_peak_memory_bytes'] / 1e6:.0f} MB."
    if profile is not None:
        yield f"To see the trace: uvx xprof --logdir {shlex.quote(profile)}"
