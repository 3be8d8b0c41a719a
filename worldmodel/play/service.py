"""What all the players of one server share."""

import concurrent.futures
import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from worldmodel.engine.engine import Engine
from worldmodel.engine.speculation import Speculator
from worldmodel.play.ahead import as_jpeg
from worldmodel.spec import Spec


class Switches(NamedTuple):
    extrapolate: bool = False
    speculate: bool = False


@dataclasses.dataclass(frozen=True)
class Service:
    spec: Spec
    fps: float
    speculator: Speculator
    offered: Switches
    at_first: Switches
    # One thread runs the engine, in the order asked, so every world gets its turn and the sockets stay responsive.
    worker: concurrent.futures.Executor = dataclasses.field(
        default_factory=lambda: concurrent.futures.ThreadPoolExecutor(1)
    )
    seeds: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    @classmethod
    def of(
        cls, engine: Engine, guesses: int = 0, at_first: Switches | None = None, fps: float | None = None
    ) -> "Service":
        """Compiles, so that the first key press doesn't have to wait. By default, all that is offered is on."""
        speculator, offered = (
            Speculator(engine, guesses),
            Switches(engine._program.options.extrapolate > 0, guesses > 0),
        )
        moment = speculator.start(0)
        if guesses:
            speculator.suppose(moment, speculator.guesses(moment)[0], extrapolates=False)
        as_jpeg(speculator.play(moment, [engine.spec.action()], extrapolates=False)[0])
        return cls(engine.spec, fps or engine.spec.fps, speculator, offered, at_first or offered)
