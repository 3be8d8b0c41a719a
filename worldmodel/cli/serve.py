import dataclasses
from collections.abc import Sequence

from tyro.conf import Positional

from worldmodel.cli.options import Playback, parse
from worldmodel.engine.engine import Engine
from worldmodel.engine.model import Model
from worldmodel.play.server import listen, serve


@dataclasses.dataclass(frozen=True, kw_only=True)
class Serve(Playback):
    """Play a model in a browser. Each tab gets a world of its own."""

    model: Positional[str] = "doom"
    """A bundled name or a run folder."""
    host: str = "127.0.0.1"
    """The address to listen on. Anyone who can reach it can play."""
    port: int = 8000
    """0 picks a free one."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Serve, "serve", arguments)
    with listen(options.host, options.port) as listener:
        chips, model = options.chips(), Model.open(options.model)
        program = options.program(model, chips)
        print(f"Compiling {options.model} for {chips.platform}, {chips.layout} …", flush=True)
        serve(Engine(model, program), listener)
