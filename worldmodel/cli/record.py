import dataclasses
from collections.abc import Sequence

from tyro.conf import FlagCreatePairsOff, Positional

from worldmodel.cli.options import parse
from worldmodel.core.errors import UserError
from worldmodel.data.store import Episodes
from worldmodel.games.human import sitting
from worldmodel.games.job import Job
from worldmodel.games.recording import record_job
from worldmodel.interrupts import orderly_termination
from worldmodel.play.real import RealGame
from worldmodel.play.server import listen, serve
from worldmodel.text import parse_size

USUAL_FRAMES = 20_480


@dataclasses.dataclass(frozen=True)
class Record:
    """Record the real game into an episode store, played by a bot or by you. Run again, it goes on where it stopped."""

    game: Positional[str]
    """doom, platformer, race, duel, montezuma, a plug-in's game, or gym: and a Gymnasium environment's name"""
    out: Positional[str]
    """The store's folder."""
    frames: int | None = None
    """How many the store is to hold: 20,480 by default. With --human, how many to play: by default, until Ctrl-C."""
    seed: int = 0
    level: str | None = None
    """For doom: courtyard, which is our own level without its barrels, or one of ViZDoom's, such as deadly_corridor.
    For race: varied, in which the scenery, the weather and the light change, with captions."""
    size: str | None = None
    """The frames' width and height, as in 128x96. By default, the game's own."""
    policy: str | None = None
    """Your own player, as module:name or file.py:name. It takes an observation and returns an action."""
    replay: str | None = None
    """A store whose controls are played again and again, such as the marks that serve keeps in feedback/MODEL."""
    variables: str | None = None
    """What the model is to keep outside the picture, by the keys of a Gymnasium environment's info, as in
    lives,x=position. The kinds are count, flag, position, angle and radians. By default a game's own, or none."""
    processes: int | None = None
    """How many play side by side. By default, one for each core, up to 8."""
    human: FlagCreatePairsOff[bool] = False
    """Play the game yourself, in a browser."""
    host: str = "127.0.0.1"
    """With --human, the address to listen on. Off loopback, the player needs the token in the printed link."""
    port: int = 8000
    """With --human. 0 picks a free one."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Record, "record", arguments)
    # So that the open part is kept and the games are closed, as on Ctrl-C.
    with orderly_termination():
        _record(options)


def _record(options: Record) -> None:
    size = parse_size(options.size)
    job = Job(
        options.game,
        options.seed,
        options.level,
        size,
        options.policy,
        options.human,
        options.replay,
        options.variables,
    )
    if not options.human:
        record_job(job, options.out, USUAL_FRAMES if options.frames is None else options.frames, options.processes)
    elif options.policy or options.processes:
        raise UserError("With --human you are the player. Leave out --policy and --processes.")
    else:
        with listen(options.host, options.port) as listener, sitting(job, options.out, options.frames) as game:
            print(f"All that you play goes into {options.out}. Ctrl-C ends the recording, and keeps it.")
            serve(RealGame(game), listener)
    store = Episodes(options.out)
    print(f"{options.out} holds {sum(store.reader.lengths):,} frames in {len(store):,} episodes.")
