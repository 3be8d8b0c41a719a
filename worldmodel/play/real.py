"""A real game behind the page, for a person who is being recorded."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Action, Spec
from worldmodel.play.world import Finished, Frame, Move, Switches, as_jpeg
from worldmodel.prompts.interpreter import Interpreter


class Recorded(Protocol):
    spec: Spec

    @property
    def is_finished(self) -> bool: ...

    def step(self, action: Action) -> np.ndarray: ...

    def end_run(self) -> None: ...


class RealGame:
    """A backend, and its only world. The game runs on the server's thread, since many draw only where they began."""

    offered = at_first = Switches()
    is_real, has_agent, past_seconds, revisable, step_seconds = True, False, 0, 0, float("inf")
    interpreter: Interpreter | None = None

    def __init__(self, game: Recorded) -> None:
        self._game, self.spec, self.fps = game, game.spec, game.spec.fps
        self._failure: Exception | None = None
        self.about, self.variables = dict[str, Any](), dict[str, list[int]]()

    def enter(self) -> "RealGame":
        return self

    async def restart(self) -> None:
        self.leave()

    async def step(self, moves: list[Move]) -> list[Frame]:
        if self._game.is_finished:
            raise Finished("That is all the frames that were asked for. The recording is finished.")
        try:
            if self._failure:
                raise self._failure
            views = self._game.step(moves[0].action[0])
        except KeyboardInterrupt as stop:
            raise Finished("The recording has been stopped.") from stop
        except (UserError, OSError) as error:
            self._failure = error
            raise Finished("The recording has stopped on an error. The terminal says which.") from error
        return [Frame(asyncio.get_running_loop().run_in_executor(None, as_jpeg, views))]

    def look_ahead(self, after: Callable[[], Awaitable[None]], switches: Switches) -> None:
        pass

    def leave(self) -> None:
        try:
            self._game.end_run()
        except (UserError, OSError) as error:
            self._failure = error

    def close(self) -> None:
        if self._failure:
            raise self._failure
