import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any

import tyro
from tyro.conf import Positional

from worldmodel.data.importing import Settings, import_recordings
from worldmodel.data.importing.settings import Players
from worldmodel.text import parse_size


@dataclasses.dataclass(frozen=True)
class Import:
    """Turn recordings into an episode store, whatever their format. Run again, it goes on where it stopped."""

    source: Positional[str]
    """A folder of recordings, or one of them."""
    out: Positional[str]
    """The store's folder."""
    size: Annotated[str | None, tyro.conf.arg(metavar="WxH")] = None
    """Resize the frames, as in 128x72."""
    fps: float | None = None
    """Resample to this rate. A tap is kept, and mouse movement adds up."""
    shift: int = 0
    """Move each action this many frames later, or earlier if it is negative."""
    camera: str | None = None
    """Which pictures to take from a dataset that has several. By default the first."""
    hud: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """Read the lamps, bars and digits that this TOML file describes: variables, or controls in place of a log."""
    players: Players | None = None
    """Two players: on the halves of a split screen, or recorded apart, with a folder each, and paired by time."""
    columns: Annotated[str | None, tyro.conf.arg(metavar="NAME=ROLE,...")] = None
    """Say what a log's columns are, as in speed=ignore,t=time_ms. The report shows what each was taken to be."""
    variables: Annotated[str | None, tyro.conf.arg(metavar="NAME=KIND,...")] = None
    """Keep these columns as the game's variables, as in lives,x=position,yaw=radians,door=flag."""
    from_first_row: bool = False
    """Take each log's first row to be at its video's first frame, whatever its clock or its length."""
    hold_gaps: bool = False
    """Take a gap in the pictures or the log to mean that nothing changed. By default the episode is cut there."""


def main(arguments: Sequence[str]) -> None:
    # Not `options.parse`, which would have an import wait for the engine to load.
    config = [tyro.conf.PositionalMetavarFromFieldName, tyro.conf.FlagCreatePairsOff]
    options = tyro.cli(Import, prog="worldmodel import", args=arguments, config=config)
    flags: dict[str, Any] = dataclasses.asdict(options) | {"size": parse_size(options.size)}
    source, out = flags.pop("source"), flags.pop("out")
    print(import_recordings(source, out, Settings(**flags))[1])
