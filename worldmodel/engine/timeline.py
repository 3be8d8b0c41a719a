"""One world with a past, which can be edited, rewound and branched."""

import copy
import numbers
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.engine.editing import Context, Picture, Views, as_views, read_picture
from worldmodel.engine.engine import Engine, require_engine
from worldmodel.engine.past import Copy, Past
from worldmodel.engine.state import State


class Timeline:
    """It begins at one of the starts that are stored with the weights. Its past may take `past_bytes` of each chip."""

    def __init__(self, engine: Engine, seed: int = 0, *, past_bytes: int = 2**28) -> None:
        require_engine(engine)
        require_whole_number("past_bytes", past_bytes, 0, 2**48)
        self._engine, self._seed, self._length = engine, seed, engine.config.dynamics.context_frames
        self._state, self._time = engine.reset(seed=seed), 0
        self._rest = np.tile(engine.spec.action(), (engine.spec.players, 1))
        self._recent: tuple[Any, ...] = ((engine.starts[seed % len(engine.starts)], self._rest),)
        self._past, self._actions = Past[State](self._state, engine.spec.fps, past_bytes), dict[int, np.ndarray]()
        self._remember()

    @property
    def time(self) -> int:
        """How many steps lie behind it."""
        return self._time

    @property
    def views(self) -> Views:
        """The latest frame, as uint8 RGB `[players, height, width, 3]`."""
        return self._recent[-1][0].copy()

    @property
    def variables(self) -> dict[str, np.ndarray]:
        """Each as `[players]`."""
        return {name: np.asarray(each)[0] for name, each in self._engine.variables(self._state).items()}

    def set_variables(self, /, **values: ArrayLike) -> None:
        """As the engine's, for this one world."""
        self._state = self._engine.set_variables(self._state, **values)
        self._remember()

    def step(self, action: ArrayLike) -> Views:
        """`action` broadcasts to `[players, controls]`."""
        self._state, frames = self._engine.step(self._state, action)
        action = self._actions[self._time] = np.broadcast_to(action, (1, *self._rest.shape))[0].astype(np.float32)
        self._time, self._recent = self._time + 1, (*self._recent, (np.asarray(frames)[0], action))[-self._length :]
        if self._past.is_due(self._time):
            self._remember()
        return self.views

    def suggest(self) -> np.ndarray:
        """As the engine's, for this one world."""
        return np.asarray(self._engine.suggest(self._state))[0]

    def start_from(self, picture: Picture) -> None:
        """`picture` is a path, a file's bytes or a uint8 array. It is cropped to all the views, side by side."""
        views = as_views(read_picture(picture), self._engine.spec)
        self._go_on_from(Context.of([views], [self._rest], self._engine.spec, self._length))

    def paste(self, picture: Picture, x: float, y: float, *, width: int | None = None, player: int = 0) -> None:
        """Into every frame that the model remembers, with its middle at these pixels. Transparency is kept."""
        frames, actions = zip(*self._recent, strict=True)
        context = Context.of(frames, actions, self._engine.spec, self._length)
        self._go_on_from(context.pasted(read_picture(picture), x, y, width, player))

    def prompt(self, text: str | None) -> str:
        """As the engine's. It answers with what was understood."""
        self._state = self._engine.prompt(self._state, text)
        self._remember()
        return self._engine.explain(text)

    def rewind(self, frames: int) -> None:
        """Exactly: the same actions then give the same frames. Edits made at that time stay, and later ones go."""
        if not isinstance(frames, numbers.Integral) or frames < 0:
            raise UserError(f"A world goes back by a whole number of frames, from 0 up, not {frames!r}.")
        if frames > (most := self._time - self._past.kept[0].time):
            way_out = " A larger past_bytes keeps more." * (len(self._past.kept) == self._past.kept.maxlen)
            raise UserError(f"This world remembers its last {most} frames, and can't go back {frames}.{way_out}")
        target, actions = self._time - frames, self._actions
        self._past = self._past.up_to(target)
        self._time, saved, self._recent = self._past.kept[-1]
        self._state = self._engine.fork(saved)
        self._actions = {time: action for time, action in actions.items() if time < self._time}
        while self._time < target:
            self.step(actions[self._time])

    def branch(self, frames_back: int = 0, *, seed: int | None = None) -> "Timeline":
        """Another world, as this one was then. A `seed` gives it its own random numbers, so that it diverges."""
        other = copy.copy(self)
        other.rewind(frames_back)
        if seed is not None:
            other._state = self._engine.fork(other._state, seed=seed)
            other._remember()
        return other

    def _go_on_from(self, context: Context) -> None:
        # Or a world that is edited at every step would draw the same noise each time.
        kept = {"keys": self._state.rows.keys} | (
            {"variables": self._state.rows.variables} if context.is_same_world else {}
        )
        # Read from an edited picture they would be wrong, and the step back to the true ones would look like a cut.
        known = self.variables if context.is_same_world else None
        self._state = self._engine.reset(context.frames, context.actions, known, seed=self._seed).replace(**kept)
        self._recent = tuple(zip(context.frames[0], [self._rest, *context.actions[0]], strict=True))
        self._remember()

    def _remember(self) -> None:
        self._past.keep(Copy(self._time, self._engine.fork(self._state), self._recent))
        oldest = self._past.kept[0].time
        self._actions = {time: action for time, action in self._actions.items() if time >= oldest}
