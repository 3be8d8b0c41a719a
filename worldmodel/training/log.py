"""What training shows of itself: a line of figures, curves and pictures, from the first host alone."""

import collections
import contextlib
import math
import time
from collections.abc import Callable, Iterator

import numpy as np
from etils import epath

from worldmodel.pictures import Picture, save_png
from worldmodel.progress import Report, progress_bar, say

LOG_EVERY = 10
SHOWN_SCORES = ("validation_loss", "rollout_motion", "rollout_detail", "rollout_psnr_gain")

# Takes the stage's name, the step and the line's figures.
Callback = Callable[[str, int, dict[str, float]], object]


class Log:
    """The losses are means since the last report, and the rates over ten steps, with any checkpoint counted.

    A step is heard of while the next is already under way. So the time between two reports close together, as at the
    end of a stage, can be far less than their steps took.
    """

    def __init__(
        self,
        name: str,
        run: epath.Path,
        frames: int,
        peak_seconds: float,
        report: Report,
        callback: Callback | None,
    ) -> None:
        """A step has `frames` frames, and would take `peak_seconds` if the devices did its FLOPs at their peak."""
        # TensorBoard's writer takes seconds to import, and one host needs it.
        from worldmodel.training.curves import Curves

        self._name, self._run, self._frames, self._peak_seconds, self._report = name, run, frames, peak_seconds, report
        self._curves, self._callback, self._skipped = Curves(run / "curves", name), callback, 0
        self._steps: list[dict[str, float]] = []
        self._waits = collections.deque[float](maxlen=LOG_EVERY)
        self._times = collections.deque([time.monotonic()], maxlen=LOG_EVERY + 2)

    def add(self, metrics: dict[str, float], input_wait: float, skipped: int) -> None:
        self._skipped = skipped
        self._steps.append(metrics)
        self._waits.append(input_wait)
        self._times.append(time.monotonic())

    def write(self, step: int, steps: int, scores: dict[str, float]) -> None:
        """`scores` are a checkpoint's."""
        count, skipped = len(self._waits), self._skipped
        seconds = self._times[-1] - self._times[-1 - count]
        taken = [each for each in self._steps if math.isfinite(each["loss"] + each["gradient_norm"])]
        means = {name: float(np.mean([each[name] for each in taken])) for name in (taken[0] if taken else ())}
        figures = (
            {"loss": math.nan}
            | means
            | scores
            | {
                "frames_per_second": count * self._frames / seconds,
                "mfu": count * self._peak_seconds / seconds,
                # A step's batch was waited for before the step before it was heard of.
                "input_wait": sum(self._waits) / (self._times[-1] - self._times[0]),
                "skipped_steps": skipped,
            }
        )
        self._curves.add(step, figures)
        line = (
            f"loss {figures['loss']:.4f}, gradient norm {means.get('gradient_norm', math.nan):.3f}, "
            f"{figures['frames_per_second']:,.0f} frames/s, MFU {figures['mfu']:.0%}, "
            f"input wait {figures['input_wait']:.1%}"
        )
        self._report(step, line + f", {skipped} skipped" * (skipped > 0), steps)
        self._steps = []
        if shown := [f"{name.replace('_', ' ')} {scores[name]:.4g}" for name in SHOWN_SCORES if name in scores]:
            say(f"{self._name} {step}: {', '.join(shown)}")
        if self._callback:
            self._callback(self._name, step, figures)

    def show(self, step: int, picture: Picture) -> None:
        save_png(self._run / "samples" / f"{self._name}-{step:07d}.png", picture)
        self._curves.show(step, picture)

    def close(self) -> None:
        self._curves.close()


@contextlib.contextmanager
def open_log(
    name: str, run: epath.Path, steps: range, frames: int, peak_seconds: float, callback: Callback | None
) -> Iterator[Log]:
    with (
        progress_bar(name, steps.stop, steps.start) as report,
        contextlib.closing(Log(name, run, frames, peak_seconds, report, callback)) as log,
    ):
        yield log
