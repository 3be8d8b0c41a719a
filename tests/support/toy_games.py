"""Gymnasium games whose frames show the action just taken, and policies for them. Other processes import this."""

import gymnasium
import numpy as np
from gymnasium import spaces

KEYS = [*"wasdeqrfp8", "space", "left_shift", "left_ctrl", "mouse_left", "mouse_right", "<img src=x onerror=alert(1)>"]
ACTIONS = {
    "Discrete": spaces.Discrete(4, start=-1),
    "MultiDiscrete": spaces.MultiDiscrete([[3, 1], [2, 5]]),
    "MultiBinary": spaces.MultiBinary(3),
    "Box": spaces.Box(np.float32([-1, 0, 0.5]), np.float32([1, 1, 2])),
    "Nested": spaces.Dict(jump=spaces.Discrete(2), arm=spaces.Tuple([spaces.Discrete(3), spaces.Box(-2, 2, (2,))])),
    "Text": spaces.Text(5),
    "Desk": spaces.Dict(
        [(name, spaces.Discrete(2)) for name in KEYS]
        + [(name, spaces.Box(-np.inf, np.inf, ())) for name in ("mouse_dx", "mouse_dy")]
        + [("lean", spaces.Box(-1, 1, ())), ("hotbar", spaces.Discrete(4)), ("emote", spaces.Discrete(3))]
    ),
}


class Echo(gymnasium.Env):
    """The top row's bytes are the step's number and the last action's, as float32. The reward is the step's number."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012
    observation_space = spaces.Discrete(10**6)

    def __init__(self, actions, render_mode=None, steps=(5, 400)):
        self.action_space, self.render_mode, self._steps = ACTIONS[actions], render_mode, steps
        self._canvas = np.zeros((24, 40, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._step, self._last = 0, self.np_random.integers(*self._steps)
        self._canvas[0], self._canvas[1:] = 0, self.np_random.integers(256, size=3)
        return 0, {"step": 0}

    def step(self, action):
        assert self.action_space.contains(action), action
        self._step += 1
        shown = np.float32([self._step, *numbers(action)]).view(np.uint8)
        self._canvas[0].reshape(-1)[: len(shown)] = shown
        return self._step, self._step, self._step == self._last, False, {"step": self._step}

    def render(self):
        return self._canvas if self.render_mode else None


def numbers(action):
    if isinstance(action, dict | tuple):
        return [each for part in (action.values() if isinstance(action, dict) else action) for each in numbers(part)]
    return np.ravel(action).tolist()


def shown(episode):
    """For each frame, the step's number and the numbers of the action before it."""
    return np.ascontiguousarray(episode.frames[:, 0, 0]).reshape(len(episode.frames), -1).view(np.float32)


for name in ACTIONS:
    gymnasium.register(f"{name}-v0", Echo, kwargs={"actions": name})
gymnasium.register("Endless-v0", Echo, kwargs={"actions": "Desk", "steps": (10**5, 10**6)})
gymnasium.register("Blind-v0", lambda render_mode: Echo("Discrete"))


class Counting:
    """It has a memory and rolls dice, and a recording must still depend on the seed alone."""

    def __init__(self):
        self._calls = 0

    def __call__(self, observation):
        assert observation == self._calls
        self._calls += 1
        return 2 if observation % 3 == 0 else np.random.randint(-1, 2)


def too_large(_):
    return 7


def broken(_):
    return 1 / 0
