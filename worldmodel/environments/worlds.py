"""What the three kinds of environment share: some worlds in NumPy, which begin again one by one."""

import os
import warnings
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from jaxtyping import Bool, Float32, UInt8

from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.core.spec import Spec
from worldmodel.engine.actions import as_array
from worldmodel.engine.engine import MAX_WORLDS, Engine, on_one_device

Source = Engine | str | os.PathLike[str]
USUAL_STEPS = 1000
RENDER_MODES = ["rgb_array"]


class Result(NamedTuple):
    rewards: Float32[np.ndarray, "worlds players"]
    has_ended: Bool[np.ndarray, " worlds"]
    is_cut_short: Bool[np.ndarray, " worlds"]


class Worlds:
    def __init__(self, model: Source, count: int, max_episode_steps: int, render_mode: str | None) -> None:
        require_whole_number("The number of worlds", count, 1, MAX_WORLDS)
        require_whole_number("max_episode_steps", max_episode_steps, 1, 2**31 - 1)
        if render_mode not in (None, *RENDER_MODES):
            raise UserError(f"render_mode must be None or 'rgb_array', not {render_mode!r}.")
        self._engine = model if isinstance(model, Engine) else on_one_device(model)
        self.spec, self._max_episode_steps, self._steps = self._engine.spec, max_episode_steps, np.zeros(count, int)
        self.metadata = {"render_modes": RENDER_MODES, "render_fps": self.spec.fps}
        self.views: UInt8[np.ndarray, "worlds players h w 3"] = np.zeros((count, *self.spec.frame_shape), np.uint8)
        self._state: Any = None
        if not self._engine.has_rewards:
            warnings.warn("This model learned no rewards, so every reward is 0 and no game ends.", stacklevel=3)

    def begin(self, rng: np.random.Generator, which: Bool[np.ndarray, " worlds"] | None = None) -> None:
        """From the starts that are stored with the weights."""
        starts = self._engine.starts[rng.integers(len(self._engine.starts), size=len(self._steps))]
        fresh = self._engine.reset(starts[:, None], seed=int(rng.integers(2**32)))
        if which is None:
            self._state, self.views, self._steps[:] = fresh, starts, 0
        else:
            kept = np.arange(len(which)) + which * len(which)
            self._state = self._engine.pick(self._engine.join([self._state, fresh]), kept)
            self.views, self._steps[which] = np.where(which[:, None, None, None, None], starts, self.views), 0

    def variables(self, world: Any, player: int) -> dict[str, Any]:
        """For `info`. `world` is an index."""
        return {name: np.array(each)[world, player] for name, each in self._engine.variables(self._state).items()}

    def step(self, choices: dict[int, Any]) -> Result:
        """`choices` has a batch of actions for some of the seats. The model plays the others if it can."""
        if self._state is None:
            raise UserError("Call reset before step.")
        engine, spec, count = self._engine, self.spec, len(self._steps)
        actions = np.tile(spec.action(), (count, spec.players, 1))
        if len(choices) < spec.players and engine.program.plays_itself:
            actions[:] = engine.suggest(self._state)
        for player, choice in choices.items():
            actions[:, player] = _as_controls(spec, choice, count)
        self._state, frames = engine.step(self._state, actions)
        self.views, self._steps = np.array(frames), self._steps + 1
        rewards, ends = np.zeros((count, spec.players), np.float32), np.zeros(count, bool)
        if engine.has_rewards:
            rewards, ends = map(np.array, engine.score(self._state))
        return Result(rewards, ends, self._steps >= self._max_episode_steps)


def view_space(spec: Spec) -> spaces.Box:
    return spaces.Box(0, 255, spec.frame_shape[1:], np.uint8)


def action_space(spec: Spec) -> spaces.Space:
    """The narrowest kind that holds every control, since many learners take no other."""
    low, high = _ranges(spec)
    kinds = {control.kind for control in spec.control_details}
    if kinds == {"button"}:
        return spaces.MultiBinary(len(low))
    if kinds <= {"button", "choice"}:
        counts, start = (high - low + 1).astype(int), low.astype(int)
        return spaces.MultiDiscrete(counts, start=start) if len(low) > 1 else spaces.Discrete(counts[0], start=start[0])
    return spaces.Box(low, high)


def _ranges(spec: Spec) -> Float32[np.ndarray, "2 controls"]:
    return np.array([(control.low, control.high) for control in spec.control_details], np.float32).T


def _as_controls(spec: Spec, choices: Any, count: int) -> Float32[np.ndarray, "worlds controls"]:
    numbers = np.asarray(as_array(choices))
    is_shaped = [size for size in numbers.shape if size != 1] == [n for n in (count, len(spec.controls)) if n != 1]
    if numbers.dtype.kind not in "biuf" or not is_shaped or not np.isfinite(numbers).all():
        raise UserError(f"An action is a finite number for each of {', '.join(spec.controls)}. Got {choices!r:.80}.")
    numbers = numbers.reshape(count, -1).astype(np.float32)
    held = np.clip(numbers, *_ranges(spec))
    is_whole = [control.kind in ("button", "choice") for control in spec.control_details]
    return np.where(spec.is_movement, numbers, np.where(is_whole, held.round(), held))
