"""Adds each technique in turn, prints its figures and draws docs/techniques.png. It takes a quarter of an hour.

With matplotlib installed: python benchmarks/techniques.py MODEL UNDISTILLED

The two are a Doom model's folder, and its teacher's. The docs' figures are of these, from git's history:

    mkdir -p runs/distilled runs/undistilled
    git archive 15982bd:worldmodel/pretrained/doom | tar -x -C runs/distilled
    first=$(git log 15982bd --format=%h -S'"predictor"' -- worldmodel/pretrained/doom/model.json | tail -1)
    git archive $first^:worldmodel/pretrained/doom | tar -x -C runs/undistilled
"""

import dataclasses
import pathlib
import sys
import tempfile
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from worldmodel.data.clips import Clips
from worldmodel.data.store import Episodes
from worldmodel.engine.model import Model
from worldmodel.engine.options import Options
from worldmodel.engine.placing import place
from worldmodel.engine.program import Program
from worldmodel.engine.replay import replay
from worldmodel.evaluation.action_prediction import hit_rates
from worldmodel.evaluation.bench import Benchmark, recorded_script
from worldmodel.evaluation.scores import score
from worldmodel.evaluation.timing import NextFrame, time_frames
from worldmodel.evaluation.uncached import Uncached
from worldmodel.games.recording import record
from worldmodel.play.latency import measure_latency
from worldmodel.training.preset_file import find_preset

PLAIN, CACHED, INT8 = "plain, four passes", "+ cache, one jit", "+ int8"
LINEAR, EVERYTHING = "+ linear rule", "+ learned predictor instead"
ROWS = {
    CACHED: Options(steps=4),
    "+ one distilled pass": Options(steps=1),
    INT8: Options(steps=1, precision="int8"),
    LINEAR: Options(steps=1, precision="int8", extrapolate=1, extrapolator="linear"),
    EVERYTHING: Options(steps=1, precision="int8", extrapolate=1),
}
# As `worldmodel eval` has them.
UNSEEN_SEED, CLIPS, CLIP_FRAMES = 1000, 32, 65
ROUNDS, TIMED_FRAMES, SERVED_FRAMES = 5, 1000, 500


def benches(model: Model, store: Episodes, names: list[str]) -> dict[str, Benchmark]:
    actions = recorded_script(store, model.config.spec)
    return {name: Benchmark(model, Program(model.config, place(None), ROWS[name]), 1, actions) for name in names}


def frame_rates(paths: dict[str, tuple[NextFrame, np.ndarray]]) -> dict[str, float]:
    """Each path plays its script in parts, in turn, so that the machine's slow spells fall on all alike."""
    seconds = dict.fromkeys(paths, 0.0)
    for part in range(ROUNDS):
        for name, (next_frame, script) in paths.items():
            seconds[name] += time_frames(next_frame, np.array_split(script, ROUNDS)[part]).sum()
    return {name: len(paths[name][1]) / seconds[name] for name in paths}


def plain_path(bench: Benchmark, frames: int) -> tuple[NextFrame, np.ndarray]:
    next_frame = bench.uncached(jitted=False)
    time_frames(next_frame, bench.script(2))
    return next_frame, bench.script(frames)


def scored(engine: Any, clips: dict[str, np.ndarray], context: int) -> dict[str, float]:
    skips = []
    generated = replay(
        engine, clips["frames"][:, :context], clips["actions"], lambda state: skips.append(getattr(state, "skipped", 0))
    )
    return {"skipped": float(np.mean(skips))} | score(clips["frames"][:, context - 1 :, 0], generated[:, :, 0])


def print_table(header: str, rows: list[str]) -> None:
    lines = [header, " | ".join(["---"] * len(header.split("|"))), *rows]
    print("".join(f"| {line} |\n" for line in lines), flush=True)


def on_doom(store: Episodes, model: Model, undistilled: Model) -> dict[str, dict[str, float]]:
    each = benches(undistilled, store, [CACHED]) | benches(model, store, [name for name in ROWS if name != CACHED])
    paths = {name: (bench.step, bench.script(TIMED_FRAMES)) for name, bench in each.items()}
    rates = frame_rates({PLAIN: plain_path(each[CACHED], 30)} | paths)
    script = each[CACHED].script(SERVED_FRAMES)[:, 0, 0]
    latencies = measure_latency(each[EVERYTHING].engine, (0, 1, 2), script, 1 / rates[INT8])
    context = model.config.dynamics.context_frames
    clips = Clips(store.reader, "frames", context - 1 + CLIP_FRAMES).spread(CLIPS)
    engines = {PLAIN: Uncached(undistilled, 4, "float32", jitted=False)} | {name: each[name].engine for name in each}
    rows = {name: {"fps": rates[name]} | scored(engines[name], clips, context) for name in rates}

    scores = "{skipped:.0%} | {motion:.3f} | {turning_late:.3f} | {detail:.3f} | {detail_late:.3f} | {psnr_gain:.2f}"
    print_table(
        "Doom | fps | × plain | Skipped | motion | turning_late | detail | detail_late | psnr_gain",
        [
            f"{name} | {row['fps']:.1f} | {row['fps'] / rates[PLAIN]:.1f} | {scores.format(**row)}"
            for name, row in rows.items()
        ],
    )
    waits = "{mean_ms:.2f} | {median_ms:.2f} | {p99_ms:.2f} | {misses_mean_ms:.2f} | {changes_mean_ms:.2f}"
    print_table(
        "Guesses | Played at, fps | Hits | Mean, ms | Median | 99th percentile | Misses alone | Changes alone",
        [("{guesses} | {paced_fps:.1f} | {hit_rate:.1%} | " + waits).format(**row) for row in latencies],
    )
    hits = "{repeat:.1%} | {one_guess:.1%} | {two_guesses:.1%} | {two_guesses_on_changes:.1%}"
    print_table(
        "Repeat the last action | One guess | Two guesses | Two, where the action changes",
        [hits.format(**hit_rates(model.parts["guesser"], store))],
    )
    print(f"int8 takes {each[INT8].weight_bytes() / each[CACHED].weight_bytes():.1%} of float32's bytes.\n")
    # Speculation's frames are the same, and there are no more of them a second. They only come earlier.
    served = {"in the server": latencies[0], "+ speculation, two guesses": latencies[2]}
    return {name: row | {"ms": 1000 / row["fps"]} for name, row in rows.items()} | {
        name: rows[EVERYTHING] | {"ms": row["mean_ms"]} for name, row in served.items()
    }


def on_mid(store: Episodes) -> None:
    preset = find_preset("mid")
    preset = dataclasses.replace(preset, screen=dataclasses.replace(preset.screen, controls=store.spec.controls))
    each = benches(Model.untrained(preset.model_config, 0), store, [name for name in ROWS if name != LINEAR])
    # A path that skips nothing takes the same time for any action.
    paths = {
        name: (bench.step, bench.script(TIMED_FRAMES if name == EVERYTHING else 30)) for name, bench in each.items()
    }
    rates = frame_rates({PLAIN: plain_path(each[CACHED], ROUNDS)} | paths)
    print_table(
        "`mid` | fps | × cached | × plain",
        [f"{name} | {fps:.2f} | {fps / rates[CACHED]:.1f} | {fps / rates[PLAIN]:.1f}" for name, fps in rates.items()],
    )


def draw(rows: dict[str, dict[str, float]]) -> None:
    figure, (speed, quality) = plt.subplots(1, 2, figsize=(10, 3.2), sharey=True, layout="constrained")
    speed.bar_label(
        speed.barh(list(rows), [row["ms"] for row in rows.values()], color="#ff7a2f"), fmt="%.1f", padding=3
    )
    speed.set(xscale="log", xlabel="mean wait for a frame, ms", xmargin=0.15)
    speed.invert_yaxis()
    for name, marker in (("motion", "o"), ("detail", "s")):
        quality.plot([row[name] for row in rows.values()], list(rows), marker, label=name)
    quality.axvline(1, color="grey", linewidth=1)
    quality.set(xlabel="score; the real game has 1")
    quality.legend()
    figure.savefig(pathlib.Path(__file__).parents[1] / "docs/techniques.png", dpi=100)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        model, undistilled = map(Model.open, sys.argv[1:])
        unseen = record("doom", folder, CLIPS * 256, UNSEEN_SEED, level=model.trained_on["source"]["level"])
        draw(on_doom(unseen, model, undistilled))
        on_mid(unseen)
