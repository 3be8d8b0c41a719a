"""Turns a desktop's frames and inputs into episodes, one tick of the clock at a time."""

import math
import time
from collections.abc import Callable, Collection

import cv2
import numpy as np

from worldmodel.capture.gamepad import Gamepads
from worldmodel.capture.inputs import Inputs, Values
from worldmodel.capture.staging import Picture, Writer
from worldmodel.capture.x11 import Desktop, WindowClosedError
from worldmodel.core.errors import UserError
from worldmodel.data.store import episode_frames
from worldmodel.interrupts import deferred_interrupt

HOTKEY = "f8"
# Unless told, frames are shrunk to about this many pixels, which two cores can train on.
USUAL_PIXELS = 160 * 120
ASPECT_TOLERANCE = 0.02
MOST_LATE_IN_A_ROW = 3
RECORDING, TOO_SLOW = "recording", "too slow to record: make the window smaller, or lower --fps"


class Recorder:
    """An episode ends wherever a frame is missing, so that no step is made up."""

    def __init__(
        self,
        desktop: Desktop,
        gamepads: Gamepads,
        writer: Writer,
        picture: Picture | None,
        size: tuple[int, int] | None,
        fps: float,
        ignored: Collection[str] = (),
    ) -> None:
        """With no `picture`, the first frame settles one of this `size` and rate."""
        self._desktop, self._gamepads, self._writer = desktop, gamepads, writer
        self._picture, self._size, self.fps, self._ignored = picture, size, fps, {HOTKEY, *ignored}
        self._inputs, self._frames, self._steps = Inputs(), list[np.ndarray](), list[Values]()
        self._is_paused, self.state = False, "starting"
        self.seen: dict[str, None] = {}
        """The controls that have been used, in that order."""
        self.has_lost_window = False
        self.steps = self.late_frames = self._late_in_a_row = 0

    def run(self, seconds: float, show: Callable[[], None]) -> None:
        """Until so many seconds are recorded, the window closes, or Ctrl-C."""
        due = time.monotonic()
        # Interrupted in the middle of a request, python-xlib waits for ever at the next one.
        with deferred_interrupt() as signals:
            try:
                while self.steps < seconds * self.fps and not signals:
                    time.sleep(max(0.0, due - time.monotonic()))
                    if (time.monotonic() - due) * self.fps >= 1:
                        self.late_frames, due = self.late_frames + bool(self._frames), time.monotonic()
                        self.tick(is_late=True)
                    else:
                        self.tick()
                    show()
                    due += 1 / self.fps
            except WindowClosedError:
                self._drop_last_frame()
                self.has_lost_window = True
            finally:
                self.cut()

    def tick(self, is_late: bool = False) -> None:
        has_keyboard = self._desktop.poll(self._inputs)
        self._gamepads.poll(self._inputs)
        presses = self._inputs.pressed.count(HOTKEY)
        if self._desktop.window is None and presses and (window := self._desktop.focused()):
            self._desktop.choose(window)
        if not has_keyboard:
            self._inputs.forget()
            self._drop_last_frame()
            is_chosen = self._desktop.window is not None
            return self._wait("paused: not in focus" if is_chosen else "click on the game, then F8")
        values = {name: value for name, value in self._inputs.take().items() if name not in self._ignored}
        self._is_paused ^= presses % 2 == 1
        if self._is_paused:
            return self._wait("paused until F8")
        self._late_in_a_row = self._late_in_a_row + 1 if is_late else 0
        if is_late:
            self.cut()
        elif self._frames and len(self._frames) >= episode_frames(self._frames[0].shape):
            self._frames = self.cut()[-1:]
        if (frame := self._frame()) is not None:
            if self._frames:
                self._steps.append(values)
                self.seen, self.steps = self.seen | dict.fromkeys(values), self.steps + 1
            self._frames.append(frame)
            self.state = RECORDING if self._late_in_a_row < MOST_LATE_IN_A_ROW else TOO_SLOW

    def cut(self) -> list[np.ndarray]:
        """Ends the episode, and returns its frames."""
        frames, steps, self._frames, self._steps = self._frames, self._steps, [], []
        if self._picture and len(frames) > 1:
            self._writer.add(self._picture, frames, steps)
        return frames

    def _wait(self, state: str) -> None:
        self.cut()
        self.state = state

    def _drop_last_frame(self) -> None:
        """It may already show whatever took the window's place."""
        self.steps -= bool(self._steps)
        del self._frames[-1:], self._steps[-1:]

    def _frame(self) -> np.ndarray | None:
        if (pixels := self._desktop.grab()) is None:
            return self._wait("paused while some of the window is off the screen")
        assert self._desktop.window is not None
        (height, width), program = pixels.shape[:2], self._desktop.window.program
        if self._picture is None:
            scale = min(1.0, math.sqrt(USUAL_PIXELS / (width * height)))
            size = self._size or (max(1, round(width * scale)), max(1, round(height * scale)))
            self._picture = Picture(size, self.fps, width / height, program)
        if program != self._picture.program:
            raise UserError(
                f"This store is of the program {self._picture.program!r}, and that window is of {program!r}. "
                "Choose the other window, or a new folder."
            )
        if abs(width / height / self._picture.aspect - 1) > ASPECT_TOLERANCE:
            return self._wait(f"paused until the window is again {self._picture.aspect:.2f} times as wide as high")
        return cv2.cvtColor(cv2.resize(pixels, self._picture.size, interpolation=cv2.INTER_AREA), cv2.COLOR_BGRA2RGB)
