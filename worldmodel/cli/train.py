import dataclasses
import shlex
from collections.abc import Sequence
from typing import Annotated

import tyro
from etils import epath

from worldmodel.cli.options import Placement, first_word, parse
from worldmodel.data.store import Episodes
from worldmodel.errors import UserError
from worldmodel.games.recording import record
from worldmodel.presets import PRESETS, Preset, find_preset
from worldmodel.training.run import HEADER, RECORDINGS, require_run_or_unused, train


@dataclasses.dataclass(frozen=True, kw_only=True)
class Train(Placement):
    """Train a codec, then a world model. Run again, it resumes. Flags change the preset's fields."""

    preset: tyro.conf.Positional[str]
    """doom or tiny"""
    data: str | None = None
    """An episode store. Without one, the preset's game is recorded into the run."""
    out: str | None = None
    """The run's folder. By default, runs/PRESET."""
    steps: int | None = None
    """The most steps for each stage."""
    settings: Annotated[Preset, tyro.conf.arg(name="")]


def main(arguments: Sequence[str]) -> None:
    defaults = PRESETS[first_word(arguments, list(PRESETS)) or "doom"]
    options = parse(Train, "train", arguments, Train(preset=tyro.MISSING, settings=defaults))
    find_preset(options.preset)
    preset = options.settings if options.steps is None else options.settings.capped(options.steps)
    chips, run = options.chips(), epath.Path(options.out or f"runs/{options.preset}")
    preset.require_fit(chips)
    require_run_or_unused(run)
    if options.data is not None:
        store = Episodes(options.data)
    elif (run / HEADER).exists() and not (run / RECORDINGS).exists():
        raise UserError(f"{run} was begun with --data. Give the same store to resume it, or choose a new --out.")
    else:
        store = record(preset.game, run / RECORDINGS, preset.frames, seed=0)
    train(preset, store, run, chips)
    print(f"Trained. Samples are in {run / 'samples'}. Play it with: worldmodel serve {shlex.quote(str(run))}")
