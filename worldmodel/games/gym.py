"""Any Gymnasium environment that renders."""

import contextlib
import importlib
import importlib.util
import os
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Action, Spec
from worldmodel.games.game import Bot, Game, Step
from worldmodel.games.spaces import JOYSTICK_MEANING, Joystick, Numbers
from worldmodel.user_code import blaming

USUAL_FPS, ATARI_FPS = 30, 60
# The random player holds an action for a few frames, and sometimes lets go, as people do.
CHANGE_CHANCE, REST_SHARE = 0.25, 0.15


class Gym(Game):
    # Half an hour of Atari. It bounds what is played again when a recording is carried on.
    longest_run = 27_000

    @classmethod
    @contextlib.contextmanager
    def launch(cls, level: str | None) -> Iterator["Gym"]:
        with _blaming(name := str(level)):
            env = make(name)
        with contextlib.closing(env):
            yield cls(env, name)

    def __init__(self, env: gymnasium.Env, name: str) -> None:
        self._env, self._name = env, name
        self._actions = _actions_of(env)
        self._observation: Any = None
        self._info: dict[str, Any] = {}
        height, width, _ = self.restart(np.random.default_rng(0)).shape
        self.spec = Spec(height, width, 1, _fps_of(env), self._actions.controls)

    def truth(self) -> dict[str, np.ndarray]:
        if missing := [name for name in self.spec.variables if np.size(self._info.get(name, ())) != 1]:
            raise UserError(
                f"A variable must be one number in the info of every reset and step, and {missing[0]!r} is not. "
                f"{self._name} gave: {', '.join(map(str, self._info)) or 'nothing':.300}."
            )
        with _blaming(self._name):
            return {name: np.array(self._info[name], np.float64).reshape(1) for name in self.spec.variables}

    def observation(self) -> Any:
        return self._observation

    def restart(self, rng: np.random.Generator) -> np.ndarray:
        with _blaming(self._name):
            self._observation, self._info = self._env.reset(seed=int(rng.integers(2**31)))
            return self._picture()

    def step(self, action: Action) -> Step:
        choice = self._actions.to_choice(action)
        taken = self._actions.to_controls(choice)
        with _blaming(self._name):
            self._observation, reward, has_ended, is_cut_short, self._info = self._env.step(choice)
            earned = float(np.sum(np.asarray(reward)))
            return Step(self._picture(), taken, earned, has_ended or is_cut_short, bool(has_ended))

    def bot(self, rng: np.random.Generator) -> Bot:
        space, rest = self._env.action_space, self.spec.action()
        space.seed(int(rng.integers(2**31)))

        def actions() -> Iterator[Action]:
            while True:
                held = rest if rng.random() < REST_SHARE else self.action_for(space.sample())
                yield from [held] * rng.geometric(CHANGE_CHANCE)

        return actions().__next__

    def action_for(self, choice: Any) -> Action:
        try:
            return self._actions.to_controls(choice)
        except (ValueError, TypeError, LookupError) as error:
            raise UserError(
                f"The policy chose {choice!r:.80} ({error}). {self._name} takes {self._env.action_space}."
            ) from error

    def _picture(self) -> np.ndarray:
        picture = np.asarray(self._env.render())
        if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] not in (3, 4):
            raise UserError(
                f"{self._name} renders {picture.dtype} {list(picture.shape)}. Recording needs its rgb_array mode to "
                "give uint8 [height, width, 3]."
            )
        return picture[..., :3]


def _blaming(name: str) -> contextlib.AbstractContextManager[None]:
    return blaming(name, "Check that it runs under gymnasium.make with render_mode='rgb_array'.")


def _actions_of(env: gymnasium.Env) -> Joystick | Numbers:
    space, meanings = env.action_space, getattr(env.unwrapped, "get_action_meanings", list)()
    is_joystick = len(meanings) > 1 and space == gymnasium.spaces.Discrete(len(meanings))
    return Joystick(meanings) if is_joystick and all(map(JOYSTICK_MEANING.fullmatch, meanings)) else Numbers(space)


def _fps_of(env: gymnasium.Env) -> float:
    game: Any = env.unwrapped
    if hasattr(game, "ale"):
        # Its metadata says 30, however many of the console's frames a step takes. A pair is a range to draw from.
        skip = game._frameskip
        return ATARI_FPS / (skip if isinstance(skip, int) else (skip[0] + skip[1] - 1) / 2)
    return env.metadata.get("render_fps") or USUAL_FPS


def make(name: str, **settings: Any) -> gymnasium.Env:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    # Nothing is shown or heard, and SDL complains where there is no desktop.
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    has_atari = importlib.util.find_spec("ale_py") is not None
    if has_atari and ":" not in name and name not in gymnasium.registry:
        ale = importlib.import_module("ale_py")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    try:
        # Its warning about a game that can't render would only come before our error.
        with warnings.catch_warnings(action="ignore"):
            return gymnasium.make(name, render_mode="rgb_array", disable_env_checker=True, **settings)
    except gymnasium.error.UnregisteredEnv as error:
        atari = "Atari needs the atari extra: in a clone, pip install '.[atari]'"
        if name.startswith("ALE/") and not has_atari:
            raise UserError(atari) from error
        raise UserError(
            f"Gymnasium has no game {name!r}. {error} If a module registers it, write gym:MODULE:{name.split(':')[-1]}"
            + ("" if has_atari else f". {atari}")
        ) from error
