import dataclasses
from collections.abc import Sequence

import jax
from tyro.conf import Positional

from worldmodel.cli.options import Playback, parse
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
        _, engine = options.open(options.model)
        print(f"Compiling {options.model} for {jax.default_backend()}, {options.layout or 'one device'} …", flush=True)
        serve(engine, listener)
