import dataclasses
import json
from collections.abc import Sequence
from typing import Annotated

import jax
import tyro

from parallel.layout import Layout
from parallel.slices import Slice
from worldmodel.cli.options import first_word, parse
from worldmodel.engine.options import Options
from worldmodel.engine.speculation import require_guesses
from worldmodel.errors import UserError, require_whole_number
from worldmodel.kernels.backend import Backend
from worldmodel.planning.display import show
from worldmodel.planning.estimate import Job
from worldmodel.planning.search import plan, why_nothing_fits
from worldmodel.presets import PRESETS, Preset, open_model


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan(Options):
    """Compile the step for a TPU slice, with no TPU, and rank layouts. A preset's fields are flags too."""

    model: tyro.conf.Positional[str]
    """A preset or a run folder."""
    topology: str
    """The slice, as in v4:2x2x1, v5e:2x4, v5p:2x2x2, v6e:2x4 or 7x:2x2x1."""
    layout: str | None = None
    """Only this layout."""
    compile: int = 3
    """How many of the likeliest layouts to compile. With 0 the quick model answers alone, at once."""
    speculate: int = 0
    """Frames made ahead of time for each one that is shown."""
    json: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Print a list, best first."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlanPreset(Plan):
    __doc__ = Plan.__doc__
    settings: Annotated[Preset, tyro.conf.arg(name="")]


def main(arguments: Sequence[str]) -> None:
    # Planning needs no device, and must not take a TPU from a job that runs on this host.
    jax.config.update("jax_platforms", "cpu")
    if name := first_word(arguments, list(PRESETS)):
        defaults = PlanPreset(model=tyro.MISSING, topology=tyro.MISSING, settings=PRESETS[name])
        options = parse(PlanPreset, "plan", arguments, defaults)
        blueprint = options.settings.blueprint
    else:
        options = parse(Plan, "plan", arguments)
        blueprint = open_model(options.model).blueprint
    require_whole_number("--compile", options.compile, 0, 10_000)
    require_guesses(options.speculate, blueprint.guesser)
    if Backend.on("tpu", options.kernels) != Backend.on("tpu") and not options.compile:
        raise UserError("The quick model knows the default kernels alone. Leave out --kernels, or --compile 0.")
    settled = options.settled(blueprint, blueprint.outline(), "tpu")
    job = Job(blueprint, Slice.parse(options.topology), settled, options.speculate)
    ranked = plan(job, options.compile, None if options.layout is None else Layout.parse(options.layout))
    if options.json:
        print(json.dumps([each.to_json() for each in ranked], indent=1))
    else:
        show(job, ranked)
    if not ranked[0].fits:
        raise UserError(why_nothing_fits(job, ranked))
