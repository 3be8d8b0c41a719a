"""Presets as TOML files. docs/how-to/train.md describes them."""

import dataclasses
import functools
import os
import tomllib
from collections.abc import Collection
from typing import Any

import tomli_w
from etils import epath

from worldmodel.converting.vae import open_codec
from worldmodel.core import registry
from worldmodel.core.errors import UserError
from worldmodel.core.settings import from_plain, to_plain
from worldmodel.engine.model import Model, bundled_names
from worldmodel.files import absolute, write_whole
from worldmodel.hub import is_on_hub
from worldmodel.progress import say
from worldmodel.training.finetuning import for_finetuning, on_codec
from worldmodel.training.preset import Preset

MAX_BYTES = 2**20
PATHS = ("data", "teacher", "init", "codec_from")
OWN_OPTIMIZER = "own_optimizer"
# A preset whose class has the fields of further heads. Unlike a base, it gives no values.
LIKE = "fields_of"


def is_preset_file(name: object) -> bool:
    return isinstance(name, os.PathLike) or (isinstance(name, str) and name.lower().endswith(".toml"))


def find_preset(name: str | os.PathLike[str]) -> Preset:
    """A registered preset, or the one in a TOML file. Change it with `dataclasses.replace`."""
    if is_preset_file(name):
        return _read(absolute(name))
    found = registry.find("preset", name, ", or give a .toml file")
    if not isinstance(preset := found if isinstance(found, Preset) else found(), Preset):
        raise UserError(f"The function that is registered as the preset {name!r} returned {preset!r:.40}.")
    return preset


def starting_from(preset: Preset, init: str | None, codec_from: str | None) -> Preset:
    """With the networks and rates that follow from fine-tuning that model, unless it has those already."""
    own = preset.init, preset.codec_from
    init, codec_from = (init, codec_from) if init or codec_from else own
    if not (init or codec_from) or (preset.lowered_rates and (init, codec_from) == own):
        return preset
    preset = dataclasses.replace(preset, init=init, codec_from=codec_from)
    if init:
        return for_finetuning(preset, Model.open(init).config)
    return on_codec(preset, open_codec(str(codec_from)).config.codec)


def needs_own_optimizer(file: str | os.PathLike[str]) -> bool:
    return bool(_fields(absolute(file)).get(OWN_OPTIMIZER))


def data_in(file: epath.Path) -> str | None:
    data = _fields(file).get("data")
    return _path(data, "data", file.parent) if isinstance(data, str) else None


def write_preset(file: epath.Path, preset: Preset, has_own_optimizer: bool, kept: Collection[str] = ()) -> list[str]:
    """In full, so that it means the same when a later release changes its presets.

    The `kept` fields stay as the file has them. Returns those of them that `preset` would have changed.
    """
    fields = to_plain(preset) | {name: _path(getattr(preset, name), name, epath.Path()) for name in PATHS}
    before = _fields(file) if kept and file.exists() else {}
    differing = {name: before[name] for name in kept if name in before and before[name] != _without_none(fields[name])}
    fields |= differing
    if type(preset) is not Preset:
        fields = {LIKE: _name_of_class(type(preset))} | fields
    text = tomli_w.dumps(_without_none({OWN_OPTIMIZER: has_own_optimizer or None} | fields))
    write_whole(file, f"# To repeat this run: worldmodel train {file.name} --out NEW_FOLDER\n{text}".encode())
    return list(differing)


def _read(file: epath.Path) -> Preset:
    fields = _fields(file)
    fields.pop(OWN_OPTIMIZER, None)
    fields |= {name: _path(fields[name], name, file.parent) for name in PATHS if isinstance(fields.get(name), str)}
    try:
        base, cls = None, type(_named(LIKE, fields.pop(LIKE))) if LIKE in fields else Preset
        if "base" in fields:
            base = starting_from(_named("base", fields.pop("base")), fields.get("init"), fields.get("codec_from"))
        elif not {"codec", "dynamics"} <= fields.keys():
            raise UserError('It must begin from a preset, as in base = "tiny", or give both a codec and dynamics.')
        return from_plain(cls, fields, "", base)
    except UserError as error:
        raise UserError(f"{file}: {error}") from None


def _named(key: str, name: Any) -> Preset:
    if is_preset_file(name):
        raise UserError(f"{key} must be the name of a preset, and not another file.")
    return find_preset(name)


@functools.cache
def _name_of_class(cls: type[Preset]) -> str | None:
    name = next((name for name in registry.names("preset") if type(find_preset(name)) is cls), None)
    if name is None:
        say(f"warning: no {cls.__name__} is registered as a preset, so recipe.toml can't repeat this run.")
    return name


def _fields(file: epath.Path) -> dict[str, Any]:
    if not file.exists() or file.is_dir():
        raise UserError(f"There is no file at {file}. A run's preset is the recipe.toml in its folder.")
    if file.stat().length > MAX_BYTES:
        raise UserError(f"{file} is no preset: one may have up to {MAX_BYTES >> 20} MiB.")
    try:
        return _as_fields(tomllib.loads(file.read_bytes().decode("utf-8-sig")), file)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{file} is not TOML in UTF-8: {error}.") from None


def _as_fields(table: dict[str, Any], file: epath.Path) -> dict[str, Any]:
    """A key may be spelt as its flag is."""
    fields = {}
    for key, value in table.items():
        if (name := key.lower().replace("-", "_")) in fields:
            raise UserError(f"{file} gives {name} twice.")
        fields[name] = _as_fields(value, file) if isinstance(value, dict) else value
    return fields


def _path(value: str | None, name: str, folder: epath.Path) -> str | None:
    if value is None or (name != "data" and (value in bundled_names() or is_on_hub(value))):
        return value
    return str(absolute(value if "://" in value else folder / os.path.expanduser(value)))


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    """TOML has no word for it."""
    kept = {name: value for name, value in fields.items() if value is not None}
    return {name: _without_none(value) if isinstance(value, dict) else value for name, value in kept.items()}
