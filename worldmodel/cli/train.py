import dataclasses
import os
import shlex
import sys
from collections.abc import Sequence
from typing import Annotated

import jax
import tyro
from etils import epath

from parallel import hosts
from parallel.layout import is_auto
from parallel.mesh import DeviceMesh
from worldmodel.cli.options import named_preset, parse, positional, with_preset
from worldmodel.cli.pod import Pod
from worldmodel.core.errors import UserError
from worldmodel.engine import distributed
from worldmodel.files import as_path
from worldmodel.presets.auto.run import AUTO, all_devices, train_auto
from worldmodel.presets.train import require_optimizer, train_on
from worldmodel.training.checkpoints import hide_abandoned_work
from worldmodel.training.finetuning import CODEC_FIELDS
from worldmodel.training.folder import RECIPE, is_run
from worldmodel.training.preset import Preset
from worldmodel.training.preset_file import find_preset, is_preset_file, starting_from

# More would make the batch larger than suits a CPU's networks.
MOST_CPU_DEVICES = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Train(Pod):
    """Train a codec, a world model, and what speeds it up. Run again, it resumes. Flags change the preset's fields."""

    preset: tyro.conf.Positional[str]
    """auto, which chooses for your --data; a preset's name, such as tiny or doom; or a TOML file."""
    out: str | None = None
    """The run's folder. By default runs/PRESET, or for a run's own recipe.toml, that run."""
    steps: int | None = None
    """The most steps for each stage."""
    settings: Annotated[Preset, tyro.conf.arg(name="")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Auto(Pod):
    """Learn a game in a given time, with networks that suit its recordings and these devices. Run again, it goes on."""

    data: str | None = None
    """An episode store, or a folder of recordings to import into the run."""
    minutes: float | None = None
    """For the whole run, from when the recordings are imported. By default 30, or what the run was last given."""
    out: str | None = None
    """The run's folder. By default it is in runs/, under the name of the data."""
    layout: str | None = None
    """As in data=2,fsdp=4. By default all the devices, as data."""

    def configure(self) -> None:
        super().configure()
        # With no accelerator, networks this small train far sooner on a device for each core than on threads.
        is_set = "JAX_NUM_CPU_DEVICES" in os.environ or "_device_count" in os.environ.get("XLA_FLAGS", "")
        if hosts.may_join() and not (is_set or self.devices or self.layout or self.coordinator or hosts.cluster()):
            jax.config.update("jax_num_cpu_devices", min(hosts.cores(), MOST_CPU_DEVICES))

    def announce(self, mesh: DeviceMesh) -> None:
        super().announce(all_devices(self.layout))


def main(arguments: Sequence[str]) -> None:
    if AUTO in positional(arguments)[:1]:
        return _auto(arguments)
    name = named_preset(arguments)
    defaults = find_preset(name or "tiny")
    options = with_preset(Train, "train", arguments, defaults)
    if options.preset != name:
        find_preset(options.preset)
    require_optimizer(options.preset)
    hide_abandoned_work()
    with options.joined("train") as mesh:
        tuned = starting_from(defaults, options.settings.init, options.settings.codec_from)
        preset = with_preset(Train, "train", arguments, tuned).settings
        if preset.teacher and any(getattr(preset, each) != getattr(tuned, each) for each in CODEC_FIELDS):
            raise UserError(
                "With --teacher the codec is the teacher's. Leave out the flags of --codec, --codec-training and "
                "--painting."
            )
        run = as_path(options.out or _usual_folder(options.preset))
        train_on(
            mesh,
            preset if options.steps is None else preset.capped(options.steps),
            run,
            is_planned=is_auto(options.layout),
        )
    _say_how_to_play(run)


def _auto(arguments: Sequence[str]) -> None:
    at = next(at for at in range(len(arguments)) if positional(arguments[: at + 1]))
    options = parse(Auto, "train auto", [*arguments[:at], *arguments[at + 1 :]])
    run = as_path(options.out or f"runs/{epath.Path(os.path.abspath(options.data or AUTO)).stem or AUTO}")
    hide_abandoned_work()
    with options.joined("train"):
        train_auto(options.data, run, options.minutes, options.layout)
    _say_how_to_play(run)


def _say_how_to_play(run: epath.Path) -> None:
    if distributed.is_host_0():
        # Someone who ran the script may not have installed the command.
        serve = "uv run serve.py" if sys.argv[0].endswith("train.py") else "worldmodel serve"
        print(f"Trained. Samples are in {run / 'samples'}. Play it with: {serve} {shlex.quote(str(run))}")


def _usual_folder(preset: str) -> str:
    file = as_path(preset)
    if file.name == RECIPE and is_run(file.parent):
        return str(file.parent)
    return f"runs/{file.stem if is_preset_file(preset) else preset}"
