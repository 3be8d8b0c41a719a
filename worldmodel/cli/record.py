import dataclasses
from collections.abc import Sequence

from tyro.conf import Positional

from worldmodel.cli.options import parse
from worldmodel.games.recording import record


@dataclasses.dataclass(frozen=True)
class Record:
    """Let a bot play the real game into an episode store. Run again, it goes on where it stopped."""

    game: Positional[str]
    """doom"""
    out: Positional[str]
    """The store's folder."""
    frames: int = 20_480
    seed: int = 0
    level: str | None = None
    """By default the game's own. For doom, also one of ViZDoom's scenarios, such as deadly_corridor."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Record, "record", arguments)
    store = record(options.game, options.out, options.frames, options.seed, options.level)
    print(f"{options.out} holds {sum(store.reader.lengths):,} frames in {len(store):,} episodes.")
