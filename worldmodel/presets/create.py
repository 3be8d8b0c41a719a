"""Models with random weights, for experiments with layouts and speed."""

import os
from collections.abc import Sequence
from typing import Any

from jax.sharding import Mesh

from parallel.rules import UsersRules
from worldmodel.core import registry
from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.engine.engine import Engine
from worldmodel.engine.jitted import isolated
from worldmodel.engine.model import Model, bundled_names, model_in
from worldmodel.engine.options import Options
from worldmodel.engine.program import Program
from worldmodel.files import as_path
from worldmodel.hub import is_on_hub
from worldmodel.presets.load import placed
from worldmodel.training.preset import Preset
from worldmodel.training.preset_file import find_preset, is_preset_file


def is_preset(name: str) -> bool:
    return is_preset_file(name) or name in registry.names("preset")


def open_model(name: str) -> Model:
    """A bundled model or a run, or else a preset with random weights."""
    if name in bundled_names() or is_on_hub(name):
        return Model.open(name)
    if is_preset(name):
        require_unambiguous(name)
        return Model.untrained((preset := find_preset(name)).model_config, preset.seed)
    if not as_path(name).exists():
        presets = ", ".join(registry.names("preset"))
        raise UserError(f"There is no preset or model called {name!r}. Give a run folder, or: {presets}.")
    return Model.open(name)


def require_unambiguous(preset: str) -> None:
    if preset not in bundled_names() and model_in(as_path(preset)):
        raise UserError(f"{preset} is both a preset and a folder here. Give ./{preset}, or run from another folder.")


@isolated
def create(
    preset: str | os.PathLike[str] | Preset,
    layout: str | None = None,
    seed: int = 0,
    *,
    devices: Sequence[Any] | None = None,
    mesh: Mesh | None = None,
    rules: UsersRules | None = None,
    **options: Any,
) -> Engine:
    """An engine with random weights, for a preset's name, file or value. The other arguments are those of `load`."""
    require_whole_number("seed", seed, 0, 2**32 - 8)
    config = (preset if isinstance(preset, Preset) else find_preset(preset)).model_config
    chosen = Options.named(options)
    program = Program(config, placed(config, chosen, layout, devices, mesh, rules), chosen)
    return Engine(Model.untrained(config, seed), program)
