"""Chooses a run's recipe, or takes up the one that it has, and trains it until its time is up."""

import dataclasses
import numbers
import time
from typing import Any

import jax
from etils import epath

from parallel import hosts
from parallel.layout import is_auto
from parallel.mesh import DeviceMesh
from parallel.peak import peak_rate
from worldmodel.core.errors import UserError
from worldmodel.core.parameters import float_precision
from worldmodel.core.settings import from_plain, to_plain
from worldmodel.data.store import Episodes
from worldmodel.engine import distributed
from worldmodel.engine.placing import place_for_training
from worldmodel.presets.auto.choice import CODEC_SHARE, choose
from worldmodel.presets.auto.survey import require_learnable, survey
from worldmodel.presets.data import store_for
from worldmodel.progress import say
from worldmodel.training import run
from worldmodel.training.folder import RECIPE, has_begun
from worldmodel.training.log import Callback
from worldmodel.training.preset import Preset, Screen
from worldmodel.training.preset_file import data_in, find_preset
from worldmodel.training.time_limit import TimeLimit, Times, times_of

AUTO = "auto"
USUAL_MINUTES, FEWEST_MINUTES, MOST_MINUTES = 30, 2, 60 * 24 * 365
# With this many times the minutes, a run would be better begun again.
OUTGROWN = 5
# Recordings are imported at up to this many pixels, which leaves a console's own as they are.
IMPORTED = Screen(320, 240, 20, ())


def train_auto(
    data: str | None,
    out: epath.Path,
    minutes: float | None,
    layout: str | None,
    optimizer: Any = None,
    callback: Callback | None = None,
) -> None:
    """`minutes` are of the whole run, over all the times that this is called. Every host calls it."""
    if minutes is not None and not (isinstance(minutes, numbers.Real) and FEWEST_MINUTES <= minutes <= MOST_MINUTES):
        raise UserError(
            f"minutes must be from {FEWEST_MINUTES}, as compiling takes one, to a year. Got {minutes!r:.40}."
        )
    mesh = all_devices(layout)
    is_resumed = distributed.on_each_host(lambda: has_begun(out))
    first = float(minutes or USUAL_MINUTES)
    times = distributed.on_each_host(lambda: times_of(out)) if is_resumed else Times(first, first)
    if times is None:
        raise UserError(f"{out} was not begun by train auto. Resume it with its {RECIPE}, or choose a new --out.")
    if (data := data or (data_in(out / RECIPE) if is_resumed else None)) is None:
        raise UserError("train auto learns from your recordings. Give an episode store or a folder of them as --data.")
    store = store_for(out, dataclasses.replace(find_preset("tiny"), screen=IMPORTED), data)
    began = time.monotonic()
    preset = _resumed(out, mesh) if is_resumed else _chosen(store, mesh, first)
    minutes = float(minutes or times.limit)
    is_over = times.is_finished and minutes <= times.limit
    limit = None if is_over else TimeLimit(out, times._replace(limit=minutes), began, CODEC_SHARE)
    if is_resumed:
        say(
            f"{out} has had {times.spent:.1f} minutes. "
            + ("For more, give more --minutes." if is_over else f"It goes on to {minutes:g}.")
        )
    if minutes >= OUTGROWN * times.sized_for:
        say(f"warning: its networks were chosen for {times.sized_for:g} minutes. A new --out would do better.")
    preset = dataclasses.replace(preset, data=data)
    run.train(preset, store, out, mesh, optimizer=optimizer, callback=callback, limit=limit)


def all_devices(layout: str | None) -> DeviceMesh:
    """Unless told otherwise as `data`, since what it chooses fits one of them."""
    mesh = place_for_training(layout)
    return place_for_training(f"data={jax.device_count()}") if layout is None or is_auto(layout) else mesh


def _chosen(store: Episodes, mesh: DeviceMesh, minutes: float) -> Preset:
    distributed.on_host_0(lambda: require_learnable(store))

    def chosen() -> Any:
        say("Looking at the recordings …")
        flops = 60 * minutes * peak_rate(mesh.jax_mesh, float_precision(mesh.platform))
        preset, reasons = choose(store.spec, survey(store), flops, mesh.batch.size)
        say(
            "\n".join(
                [*reasons, f"It takes as many steps as fit into {minutes:g} minutes, and notes them in {RECIPE}."]
            )
        )
        return to_plain(preset)

    # Each host would measure another speed.
    answers = []
    distributed.on_host_0(lambda: answers.append(chosen()))
    return from_plain(Preset, hosts.first_answer(answers.pop, list(mesh.jax_mesh.devices.flat)), "")


def _resumed(out: epath.Path, mesh: DeviceMesh) -> Preset:
    """On other devices, a batch is rounded up to fit them."""
    preset = distributed.on_each_host(lambda: find_preset(out / RECIPE))
    return preset.rounded_for(mesh, ["codec_training", "dynamics_training"])
