"""A player's controls between one frame and the next."""

import numpy as np

from worldmodel.engine.speculation import Action
from worldmodel.spec import Spec


class Inputs:
    """Keeps what is held, and also what was pressed and let go since the last frame, so that no tap is lost."""

    def __init__(self, spec: Spec) -> None:
        self._rest = spec.action()
        self._held = self._pressed = self._rest

    def hold(self, action: Action) -> None:
        is_new_press = (action != self._held) & (action != self._rest)
        self._pressed = np.where(is_new_press, action, self._pressed)
        self._held = action

    def take(self) -> Action:
        """The action for the next frame."""
        action = np.where(self._held != self._rest, self._held, self._pressed)
        self._pressed = self._rest
        return action

    def release(self) -> None:
        self._held = self._pressed = self._rest
