import dataclasses
import shlex
import sys
from collections.abc import Sequence
from typing import Annotated

import tyro
from etils import epath

from worldmodel.cli.options import Placement, first_word, parse
from worldmodel.data.store import Episodes
from worldmodel.engine.model import Model
from worldmodel.errors import UserError
from worldmodel.games.recording import record
from worldmodel.presets import PRESETS, Preset, find_preset
from worldmodel.training.folder import RECORDINGS, is_run, require_run_or_unused
from worldmodel.training.run import train


@dataclasses.dataclass(frozen=True, kw_only=True)
class Train(Placement):
    """Train a codec, a world model, and what speeds it up. Run again, it resumes. Flags change the preset's fields."""

    preset: tyro.conf.Positional[str]
    """doom, tiny, mid, platform-256 or race-720"""
    data: str | None = None
    """An episode store. Without one, the preset's game is recorded into the run."""
    out: str | None = None
    """The run's folder. By default, runs/PRESET."""
    steps: int | None = None
    """The most steps for each stage."""
    teacher: str | None = None
    """A bundled name or a run folder to distil. Its codec is used, and if its world model has the preset's settings,
    training goes on from that."""
    settings: Annotated[Preset, tyro.conf.arg(name="")]


def main(arguments: Sequence[str]) -> None:
    defaults = PRESETS[first_word(arguments, list(PRESETS)) or "doom"]
    options = parse(Train, "train", arguments, Train(preset=tyro.MISSING, settings=defaults))
    find_preset(options.preset)
    preset = options.settings if options.steps is None else options.settings.capped(options.steps)
    chips, run = options.chips(), epath.Path(options.out or f"runs/{options.preset}")
    teacher = None if options.teacher is None else Model.open(options.teacher)
    if teacher and (preset.codec, options.settings.codec_training) != (defaults.codec, defaults.codec_training):
        raise UserError(
            "With --teacher the codec is the teacher's. Leave out the flags of --codec and --codec-training."
        )
    preset.require_fit(chips)
    require_run_or_unused(run)
    store = _own_recording(run, preset) if options.data is None else Episodes(options.data)
    train(preset, store, run, chips, teacher)
    # Someone who ran the script may not have installed the command.
    serve = "uv run serve.py" if sys.argv[0].endswith("train.py") else "worldmodel serve"
    print(f"Trained. Samples are in {run / 'samples'}. Play it with: {serve} {shlex.quote(str(run))}")


def _own_recording(run: epath.Path, preset: Preset) -> Episodes:
    if preset.game is None:
        raise UserError("This preset has no game to record. Give an episode store with --data.")
    if not is_run(run):
        return record(preset.game, run / RECORDINGS, preset.frames, seed=0)
    if not (run / RECORDINGS).exists():
        raise UserError(f"{run} was begun with --data. Give the same store to resume it, or choose a new --out.")
    # Training has begun, so a longer recording would be another store, which the run could never resume on.
    store = Episodes(run / RECORDINGS)
    frames = sum(store.reader.lengths)
    if frames < preset.frames:
        raise UserError(f"{run} was begun with --frames {frames}. Give that to resume it, or choose a new --out.")
    return store
