"""Compiles the real step for a slice. It does so in a child process, since libtpu reads its settings as it loads."""

import dataclasses
import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
from typing import Any

import jax

from parallel.cost import Cost
from parallel.layout import Chips, Layout
from parallel.slices import Slice
from parallel.timeline import Timeline
from worldmodel.engine.extrapolation import DRAW, PREDICT, most_skipped
from worldmodel.engine.model import Blueprint
from worldmodel.engine.options import Options
from worldmodel.engine.program import Program
from worldmodel.errors import UserError
from worldmodel.planning.estimate import Estimate, Job, QuickModel

UNITS = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


class RefusedError(UserError):
    """The compiler failed on one layout, for a reason other than its size."""


def require_compiler() -> None:
    if importlib.util.find_spec("libtpu") is None:
        raise UserError(
            "plan needs the TPU compiler, which runs on x86 Linux. Install the tpu extra: in a clone, "
            "pip install '.[tpu]'. With --compile 0 the quick model runs without it."
        )


def ask(module: str, where: Slice, layout: Layout, request: dict[str, Any]) -> dict[str, Any]:
    """Runs `module` in a process that can compile for the slice. It reads the request and prints its answer."""
    environment = os.environ | where.environment() | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command, text = (
        [sys.executable, "-P", "-m", module],
        json.dumps(request | {"slice": str(where), "layout": str(layout)}),
    )
    child = subprocess.run(command, input=text, env=environment, capture_output=True, text=True)
    if child.returncode:
        # The first is how the compiler aborts, and the second is the last line of a traceback.
        causes = re.findall(r"(?:Check failed|^[\w.]+Error): (.{1,300})", child.stderr, re.MULTILINE)
        cause = causes[-1] if causes else f"it ended with status {child.returncode}, perhaps for lack of memory"
        way_out = " Try it with kernels set to none." * ("vmem" in cause.lower() or "mosaic" in cause.lower())
        raise RefusedError(f"The TPU compiler failed on {layout} for {where}.{way_out} Its reason: {cause}")
    return json.loads(child.stdout.splitlines()[-1])


def compiled_text(lowered: jax.stages.Lowered) -> tuple[str | None, int]:
    """With the bytes that a device must hold. A program that doesn't fit has no text."""
    try:
        compiled: Any = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if not re.search("out of memory.{0,20}hbm", str(error), re.IGNORECASE):
            raise
        sizes = [float(size) * UNITS[unit] for size, unit in re.findall(r"([\d.]+)([KMGT])\b", str(error)[:400])]
        return None, round(max(sizes, default=0))
    memory, parts = compiled.memory_analysis(), ("argument", "output", "temp", "generated_code")
    # The donated state is both an argument and an output.
    held = sum(getattr(memory, f"{part}_size_in_bytes") for part in parts) - memory.alias_size_in_bytes
    return compiled.as_text(), held


def compile_layout(job: Job, model: QuickModel, quick: Estimate) -> Estimate:
    """If the compiler finds that the layout doesn't fit, it gives no schedule, and the `quick` times stand."""
    request = {"blueprint": job.blueprint.to_json(), "options": job.options.given()}
    answer = ask(__name__, job.slice, quick.layout, request)
    if "stages" not in answer:
        return dataclasses.replace(quick, hbm_bytes=max(answer["hbm_bytes"], quick.hbm_bytes), fits=False)
    stages = {name: Cost(**cost) for name, cost in answer["stages"].items()}
    stages["decode"].network += model.handover(quick.layout)
    hbm_bytes = answer["hbm_bytes"] + model.for_guesses(quick.layout)
    return Estimate(quick.layout, stages, hbm_bytes, hbm_bytes <= job.slice.device.hbm_bytes, True, quick.rounds)


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    where, layout = Slice.parse(request["slice"]), Layout.parse(request["layout"])
    devices = where.described()
    chips, blueprint = Chips(layout, devices), Blueprint.from_json(request["blueprint"])
    program = Program(blueprint, chips, Options(**request["options"]))
    stages, hbm_bytes = {}, 0
    for name, traced in program.traced(layout.data).items():
        text, held = compiled_text(traced.lower())
        if text is None:
            return {"hbm_bytes": held}
        mesh = (chips.for_space if name == "decode" else chips).mesh
        numbers = [devices.index(device) for device in mesh.devices.flat]
        names, share = [name] if layout.split else ["advance", "decode"], most_skipped(program.options.extrapolate)
        follow = functools.partial(Timeline, text, where, numbers, names)
        drawing = follow(taken=DRAW).stages
        predicting = follow(taken=PREDICT).stages if share else drawing
        stages |= {each: drawing[each].blended(predicting[each], share) for each in names}
        hbm_bytes = max(hbm_bytes, held)
    return {"stages": {name: vars(cost) for name, cost in stages.items()}, "hbm_bytes": hbm_bytes}


if __name__ == "__main__":
    print(json.dumps(_answer(json.load(sys.stdin))))
