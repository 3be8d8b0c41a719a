"""`worldmodel.train`, which the command of that name calls too."""

import dataclasses
import os
import pathlib
from typing import Any

from etils import epath

from parallel.layout import is_auto
from parallel.mesh import DeviceMesh
from worldmodel.converting.vae import open_codec
from worldmodel.core.errors import UserError
from worldmodel.core.settings import to_plain
from worldmodel.data.store import Episodes
from worldmodel.engine.jitted import isolated
from worldmodel.engine.model import Model
from worldmodel.engine.placing import place_for_training
from worldmodel.files import as_path, in_bucket
from worldmodel.planning import auto
from worldmodel.presets.auto.run import AUTO, train_auto
from worldmodel.presets.data import store_for
from worldmodel.progress import say
from worldmodel.training import run
from worldmodel.training.log import Callback
from worldmodel.training.preset import Preset, Screen
from worldmodel.training.preset_file import find_preset, is_preset_file, needs_own_optimizer, starting_from

Path = str | os.PathLike[str]


@isolated
def train(
    preset: Path | Preset,
    *,
    data: Path | Episodes | None = None,
    out: Path,
    layout: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    optimizer: Any = None,
    callback: Callback | None = None,
    init: Path | None = None,
    codec_from: Path | None = None,
    teacher: Path | None = None,
    lora: int | None = None,
) -> pathlib.Path | epath.Path:
    """Trains a preset, which is a name, a TOML file, a value or "auto", and returns the run's folder. It resumes.

    The arguments are the flags of `worldmodel train`, and two more. `optimizer` is an Optax transformation for the
    world model, in place of Muon and the schedule's rate. `callback(stage, step, metrics)` gets each line of the log.
    """
    if optimizer is not None and not all(callable(getattr(optimizer, name, None)) for name in ("init", "update")):
        raise UserError(f"optimizer must be an Optax transformation, such as optax.adamw(1e-3), not {optimizer!r:.40}.")
    if callback is not None and not callable(callback):
        raise UserError(f"callback must be a function of the stage, the step and the metrics, not {callback!r:.40}.")
    given = {"data": data.path if isinstance(data, Episodes) else data, "teacher": teacher}
    paths = {name: _as_text(name, path) for name, path in given.items() if path is not None}
    require_optimizer(preset, optimizer)
    folder = as_path(_as_text("out", out))
    result = folder if in_bucket(folder) else pathlib.Path(folder)
    if preset == AUTO:
        if any(each is not None for each in (steps, init, codec_from, teacher, lora)):
            raise UserError(
                "auto chooses its own networks and steps. Leave out steps, init, codec_from, teacher and lora."
            )
        train_auto(paths.get("data"), folder, minutes, layout, optimizer, callback)
        return result
    if minutes is not None:
        raise UserError('minutes is for the preset "auto". Another has its own steps, which steps can cap.')
    mesh = place_for_training(layout)
    chosen = preset if isinstance(preset, Preset) else find_preset(preset)
    chosen = starting_from(
        chosen, _as_text("init", init or "") or None, _as_text("codec_from", codec_from or "") or None
    )
    chosen = dataclasses.replace(chosen, lora=chosen.lora if lora is None else lora, **paths)
    train_on(mesh, chosen if steps is None else chosen.capped(steps), folder, optimizer, callback, is_auto(layout))
    return result


def train_on(
    mesh: DeviceMesh,
    preset: Preset,
    out: epath.Path,
    optimizer: Any = None,
    callback: Callback | None = None,
    is_planned: bool = False,
) -> None:
    """If it `is_planned`, the planner's layout takes the place of that of `mesh`."""
    teacher, init = (Model.open(name) if name else None for name in (preset.teacher, preset.init))
    init = open_codec(preset.codec_from) if preset.codec_from else init
    # What can't be saved or run is refused before anything is recorded or imported.
    if not is_planned:
        preset.require_fit(mesh)
    to_plain(preset)
    run.require_sources(preset, teacher, init)
    store = store_for(out, preset, preset.data)
    if is_planned:
        spec = store.spec
        screen = Screen(spec.width, spec.height, spec.fps, spec.controls, spec.players)
        mesh = place_for_training(auto.for_training(dataclasses.replace(preset, screen=screen)))
        say(f"The planner chose {mesh.layout}.")
    run.train(preset, store, out, mesh, teacher, init, optimizer, callback)


def require_optimizer(preset: Any, optimizer: Any = None) -> None:
    if optimizer is None and is_preset_file(preset) and needs_own_optimizer(preset):
        raise UserError(
            f"The run of {preset} had an optimiser of its own, which a file can't hold. Pass that to wm.train again, "
            "or for Muon, delete the file's own_optimizer line."
        )


def _as_text(name: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"{name} must be a path, not {path!r:.40}.")
    return os.fspath(path)
