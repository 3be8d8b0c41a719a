"""Flags that several commands share, and how all flags are read."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import tyro

from parallel.layout import is_auto
from parallel.mesh import DeviceMesh
from worldmodel.cli.devices import announce, require_accelerators
from worldmodel.core.errors import require_whole_number
from worldmodel.engine.model import Model
from worldmodel.engine.options import Options
from worldmodel.engine.placing import place
from worldmodel.engine.program import Program
from worldmodel.files import user_cache
from worldmodel.models.diamond.config import DiamondSettings, Input
from worldmodel.models.dit.config import DiTSettings
from worldmodel.presets.create import is_preset
from worldmodel.presets.load import placed
from worldmodel.training.preset import Preset

Flags = TypeVar("Flags")
MAX_VIRTUAL_DEVICES = 512
# The flags that take no value.
SWITCHES = ("--json", "--peer", "--plain", "--no-plain", "--train", "--explain", "--web")

# Distillation sets this, so it is no flag. It is marked here because a model must load without tyro.
DiTSettings.__annotations__["shortcut"] = tyro.conf.Suppress[bool]
# And `convert` sets this.
DiamondSettings.__annotations__["inputs"] = tyro.conf.Suppress[tuple[Input, ...]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Placement:
    layout: str | None = None
    """How to share the work among devices, as in seq=4,space=4 or tensor=5+space=3, or auto. One device by default."""
    devices: int | None = None
    """Run on this many virtual CPU devices."""

    def mesh(self) -> DeviceMesh:
        """Starts JAX."""
        self.configure()
        require_accelerators()
        mesh = place(self.layout)
        self.announce(mesh)
        return mesh

    def announce(self, mesh: DeviceMesh) -> None:
        announce(None if is_auto(self.layout) else mesh)

    def planned(self, model: Model, mesh: DeviceMesh, options: Options) -> DeviceMesh:
        """`mesh`, unless the layout is left to the planner."""
        if is_auto(self.layout):
            announce(mesh := placed(model.config, options, self.layout))
        return mesh

    def configure(self) -> None:
        """A command owns its process, so it may set what the library leaves alone."""
        if self.devices is not None:
            require_whole_number("--devices", self.devices, 1, MAX_VIRTUAL_DEVICES)
            jax.config.update("jax_platforms", "cpu")
            jax.config.update("jax_num_cpu_devices", self.devices)
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            jax.config.update("jax_compilation_cache_dir", str(user_cache()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Playback(Options, Placement):
    def program(self, model: Model, mesh: DeviceMesh) -> Program:
        return Program(model.config, self.planned(model, mesh, self), self)


def parse(flags: type[Flags], command: str, arguments: Sequence[str], default: Any = tyro.MISSING_NONPROP) -> Flags:
    return tyro.cli(
        flags,
        prog=f"worldmodel {command}",
        args=arguments,
        default=default,
        config=[tyro.conf.PositionalMetavarFromFieldName],
    )


def positional(arguments: Sequence[str]) -> list[str]:
    """The words that are neither a flag nor its value."""
    return [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if not word.startswith("-") and (not before.startswith("--") or "=" in before or _is_switch(before))
    ]


def named_preset(arguments: Sequence[str]) -> str | None:
    """The positional argument, if it is a preset's name or file. That must be known before its fields can be flags."""
    return next(filter(is_preset, positional(arguments)), None)


def with_preset(flags: type[Flags], command: str, arguments: Sequence[str], preset: Preset, **defaults: Any) -> Flags:
    """`flags` has the field `settings`, which is `preset` as the rest of the arguments change it."""
    cls: Any = flags
    required = {each.name: tyro.MISSING for each in dataclasses.fields(cls) if each.default is dataclasses.MISSING}
    return parse(flags, command, arguments, cls(**required | defaults | {"settings": preset}))


def _is_switch(flag: str) -> bool:
    return flag in SWITCHES or flag.endswith("rematerialise")
