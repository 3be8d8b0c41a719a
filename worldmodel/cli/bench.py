import dataclasses
import json
from collections.abc import Sequence
from typing import Annotated, Any

import tyro

from worldmodel.cli.options import Playback, first_word, parse
from worldmodel.engine.engine import MAX_WORLDS
from worldmodel.engine.model import Model, bundled_names
from worldmodel.errors import require_whole_number
from worldmodel.evaluation.bench import benchmark
from worldmodel.presets import PRESETS, Preset


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bench(Playback):
    """Measure the step on the devices present. A preset's fields are flags too, and give random weights."""

    model: tyro.conf.Positional[str]
    """A bundled name, a run folder or a preset."""
    count: int = 500
    """Frames to time."""
    worlds: int | None = None
    """Worlds in each step. By default, one for each group of the layout's data axis."""
    json: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Print the figures as JSON."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class BenchPreset(Bench):
    __doc__ = Bench.__doc__
    settings: Annotated[Preset, tyro.conf.arg(name="")]


def main(arguments: Sequence[str]) -> None:
    name, preset = first_word(arguments, list(PRESETS)), None
    if name is None:
        options = parse(Bench, "bench", arguments)
    else:
        options = parse(BenchPreset, "bench", arguments, BenchPreset(model=tyro.MISSING, settings=PRESETS[name]))
        if name not in bundled_names() or options.settings != PRESETS[name]:
            preset = options.settings
    chips = options.chips()
    worlds = chips.data.size if options.worlds is None else options.worlds
    require_whole_number("--count", options.count, 1, 10**7)
    require_whole_number("--worlds", worlds, 1, MAX_WORLDS)
    model = preset.untrained(preset.seed) if preset else Model.open(options.model)
    result = benchmark(model, options.program(model, chips), options.count, worlds)
    print(json.dumps(result, indent=1) if options.json else _table(result))


def _table(result: dict[str, Any]) -> str:
    paths = {"the step": result, "no cache, two jits": result["uncached"], "plain: no cache, no jit": result["plain"]}
    lines = [
        "{size}, {weights:,} weights in {precision}, {steps} pass(es) a frame".format(**result),
        "{worlds} world(s) on {device} as {layout}".format(**result),
        f"{'':<24}{'fps':>9}{'median ms':>12}{'p99 ms':>10}",
        *(f"{name:<24}{row['fps']:9.1f}{row['median_ms']:12.2f}{row['p99_ms']:10.2f}" for name, row in paths.items()),
        f"With each step begun before the last frame is fetched: {result['overlapped_fps']:.1f} fps.",
        f"The step is {result['speedup']:.1f} times as fast as the plain path.",
        f"{result['flops_per_frame'] / 1e9:.2f} GFLOP a frame. Peak memory {result['peak_memory_bytes'] / 1e6:.0f} MB.",
        f"First frames: {result['first_median_ms']:.2f} ms, {result['first_memory_bytes'] / 1e6:.0f} MB in use.",
        f"Last frames:  {result['last_median_ms']:.2f} ms, {result['last_memory_bytes'] / 1e6:.0f} MB in use.",
    ]
    if result["device_peak_memory_bytes"]:
        lines.append(f"Peak memory on a device: {result['device_peak_memory_bytes'] / 1e6:.0f} MB.")
    return "\n".join(lines)
