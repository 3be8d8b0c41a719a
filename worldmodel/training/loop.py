"""The training loop, which knows a stage only as an objective, a schedule and some clips."""

import contextlib
import dataclasses
import math
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import grain
import jax
import numpy as np
from etils import epath

from parallel import hosts
from parallel.mesh import DeviceMesh
from parallel.peak import peak_rate
from worldmodel.core.errors import UserError
from worldmodel.core.part import Batch
from worldmodel.core.schedule import Schedule
from worldmodel.data.clips import Clips
from worldmodel.engine import distributed
from worldmodel.interrupts import deferred_interrupt, interrupt
from worldmodel.pictures import Picture
from worldmodel.progress import say
from worldmodel.training.checkpoints import Checkpoints
from worldmodel.training.lineage import Trained, folder_for
from worldmodel.training.log import LOG_EVERY, Callback, Log, open_log
from worldmodel.training.objective import Objective
from worldmodel.training.time_limit import FEWEST_STEPS, Pace
from worldmodel.training.update import HostStatus, Update

# This many skipped steps in a row end the training.
MAX_SKIPS = 10
BATCHES_ON_DEVICES = 2
# Of a paced stage. Hosts tell each other its steps in float32, which is exact this far.
MOST_STEPS = 2**24

# The validation loss is taken on this many batches at most, and on about one for each ten steps between checkpoints.
VALIDATION_BATCHES = 16

# Is given the EMA at each checkpoint, on host 0. It may return a picture of what that can do, and scores.
OnSave = Callable[[dict[str, np.ndarray]], tuple[Picture | None, dict[str, float]]]


@dataclasses.dataclass(frozen=True)
class StageRun:
    """One stage, ready to train."""

    name: str
    objective: Objective
    clips: Clips
    validation: Clips
    schedule: Schedule
    given: Mapping[str, np.ndarray]
    """The weights that don't begin at random, by their names."""
    after: tuple[Trained, ...]
    """The stages that it builds on. If their weights change, it begins again in another folder."""
    on_start: Callable[[int], None]
    """Is given the step that training goes on from, on host 0, if there are any to take."""
    on_save: OnSave
    optimizer: Any = None
    callback: Callback | None = None
    pace: Pace | None = None
    """With one, the stage takes as many steps as it has time for."""
    on_paced: Callable[[int], None] = lambda steps: None
    """Is then given the steps that it expects to come to, on every host, at each checkpoint."""


def train_stage(job: StageRun, run: epath.Path, mesh: DeviceMesh, seed: int) -> tuple[dict[str, np.ndarray], Trained]:
    """Trains from the newest checkpoint to the schedule's last step. Returns the EMA too."""
    return _Loop(job, run, mesh, seed).run()


class _Loop:
    """Whatever it decides follows from a step's results, which every host has, so they all decide alike."""

    def __init__(self, job: StageRun, run: epath.Path, mesh: DeviceMesh, seed: int) -> None:
        self._job, self._schedule, self._run, self._mesh, self._seed = job, job.schedule, run, mesh, seed
        self._update = Update(job.objective, job.schedule, mesh, optimizer=job.optimizer)
        self._folder = folder_for(run, job.name, job.after, (job.objective.frozen, dict(job.given)))
        self._checkpoints = Checkpoints(self._folder)
        found = distributed.on_each_host(lambda: self._checkpoints.newest(self._update.shapes))
        self._state, self._place = found or (self._update.begin(seed, job.given), 0)
        self._step = self._saved_at = self._safe_at = int(self._state.step)
        self._skipped, self._skips_in_a_row, self._signal = int(self._state.skipped), 0, 0
        self._steps = max(job.schedule.steps, self._step + FEWEST_STEPS) if job.pace else job.schedule.steps
        self._unread: list[tuple[int, Any]] = []
        self._log: Log | None = None

    def run(self) -> tuple[dict[str, np.ndarray], Trained]:
        if self._step < self._steps:
            name = self._job.name
            say(f"Resuming {name} from step {self._step}." if self._step else f"Compiling {name} …")
            with contextlib.ExitStack() as stack:
                # Whatever goes wrong, a checkpoint that is on its way is finished. Among hosts that needs them all.
                if hosts.count() == 1:
                    stack.callback(self._checkpoints.wait)
                self._take_step = distributed.on_each_host(self._compiled)
                most = MOST_STEPS if self._job.pace else self._steps
                batches = stack.enter_context(self._batches(self._job.clips, self._place, most - self._step))
                distributed.on_host_0(lambda: self._open_log(stack))
                self._train(batches, stack.enter_context(deferred_interrupt()))
        self._checkpoints.close()
        return self._update.ema(self._state), Trained(self._folder, self._step)

    def _compiled(self) -> Callable[[Batch, HostStatus], Any]:
        with _fitting(self._job.name):
            compiled, frozen = self._update.traced().lower().compile(), self._update.placed_frozen()

        def take_step(batch: Batch, status: HostStatus) -> Any:
            with _fitting(self._job.name):
                self._state, *results = compiled(frozen, self._state, batch, self._update.placed_status(status))
            return results

        return take_step

    def _batches(self, clips: Clips, place: int, count: int) -> contextlib.closing[Any]:
        size, sharding = self._schedule.batch, self._update.batch_sharding

        def placed(rows: np.ndarray) -> jax.Array:
            return jax.make_array_from_process_local_data(sharding, rows, (size, *rows.shape[1:]))

        on_host = clips.batches(self._seed, place, size, count, hosts.own_rows(size, sharding))
        on_devices = on_host.map(lambda batch: jax.tree.map(placed, batch))
        ahead = grain.experimental.ThreadPrefetchIterDataset(on_devices, prefetch_buffer_size=BATCHES_ON_DEVICES)
        return contextlib.closing(iter(ahead))

    def _open_log(self, stack: contextlib.ExitStack) -> None:
        self._job.on_start(self._step)
        job, schedule = self._job, self._schedule.settled(self._mesh.platform)
        peak_seconds = schedule.batch * job.objective.flops / peak_rate(self._mesh.jax_mesh, schedule.precision)
        steps, frames = range(self._step, self._steps), schedule.batch * job.clips.length
        self._log = stack.enter_context(open_log(job.name, self._run, steps, frames, peak_seconds, job.callback))

    def _train(self, batches: Iterator[Batch], signals: list[int]) -> None:
        schedule = self._schedule
        while self._step < self._steps and not self._signal:
            if self._step >= self._safe_at + schedule.save_every:
                self._checkpoints.wait()
                self._safe_at = self._saved_at
            asked = time.monotonic()
            batch = next(batches)
            status = HostStatus(max(signals, default=0), time.monotonic() - asked)
            if self._job.pace:
                left = self._job.pace.steps_left() or self._steps - self._step
                status = status._replace(steps=self._steps, steps_in_time=min(self._step + left, MOST_STEPS))
            results = self._take_step(batch, status)
            self._step, self._place = self._step + 1, self._place + schedule.batch
            self._unread.append((self._step, results))
            # Reading only the step before keeps the devices busy, yet never lets the loop run far ahead.
            self._read(leaving=1)
            is_due = self._step // schedule.save_stride > self._saved_at // schedule.save_stride
            if is_due or self._signal or self._step == self._steps:
                self._read(leaving=0)
                # Weights that have just failed may be past mending, and must not push out the last good ones.
                scores = self._save() if not self._skips_in_a_row or self._step == self._steps else {}
                if self._log:
                    self._log.write(self._step, self._steps, scores)
        self._checkpoints.wait()
        if self._signal:
            say(f"{self._job.name} is saved at step {self._saved_at}.")
            interrupt(self._signal)

    def _read(self, leaving: int) -> None:
        while len(self._unread) > leaving:
            step, results = self._unread.pop(0)
            metrics, status = jax.device_get(results)
            status, is_skipped = HostStatus(*status), not math.isfinite(metrics["loss"] + metrics["gradient_norm"])
            self._signal, self._skipped = max(self._signal, int(status.signal)), self._skipped + is_skipped
            if status.steps_in_time and self._step < self._steps:
                self._steps = max(self._step, int(status.steps_in_time))
            self._skips_in_a_row = self._skips_in_a_row + 1 if is_skipped else 0
            if self._log:
                self._log.add(metrics, float(status.input_wait), self._skipped)
                # A checkpoint's line waits for its scores.
                if step % LOG_EVERY == 0 and step < self._step:
                    self._log.write(step, self._steps, {})
            if self._skips_in_a_row >= min(MAX_SKIPS, self._schedule.steps // 2 + 1):
                self._checkpoints.wait()
                kept = f"The checkpoint of step {self._saved_at} is intact. " * (self._saved_at > 0)
                if self._saved_at == step - self._skips_in_a_row > 0:
                    newest = self._folder / str(self._saved_at)
                    kept += f"No step from it was finite, so if this comes again, move {newest} away. "
                raise UserError(
                    f"The {self._job.name} loss or its gradient has not been finite for {self._skips_in_a_row} "
                    f"steps, up to step {step}. {kept}Run again with a lower learning rate."
                )

    def _save(self) -> dict[str, float]:
        """Returns the checkpoint's scores."""
        self._checkpoints.wait()
        self._checkpoints.save(self._step, self._state, self._place)
        self._safe_at, self._saved_at = self._saved_at, self._step
        if self._job.pace:
            self._job.on_paced(self._steps)
        # A host that is about to be taken away has seconds left, and no time for a picture.
        if self._signal == signal.SIGTERM:
            return {}
        scores, ema = self._validated(), self._update.ema(self._state, is_wanted=distributed.is_host_0())
        distributed.on_host_0(lambda: scores.update(self._show(ema)))
        return scores

    def _validated(self) -> dict[str, float]:
        clips, schedule = self._job.validation, self._schedule
        most = min(VALIDATION_BATCHES, math.ceil(min(schedule.steps, schedule.save_every) / 10))
        if not (count := min(most, math.ceil(len(clips) / schedule.batch))):
            return {}
        with self._batches(clips, 0, count) as batches:
            losses = [float(self._take_step(batch, HostStatus(is_validating=True))[0]["loss"]) for batch in batches]
        return {"validation_loss": float(np.mean(losses))}

    def _show(self, ema: dict[str, np.ndarray]) -> dict[str, float]:
        picture, scores = self._job.on_save(ema)
        if self._log and picture is not None:
            self._log.show(self._step, picture)
        return scores


@contextlib.contextmanager
def _fitting(stage: str) -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            f"The {stage} step doesn't fit a device's memory. Give that stage more `accumulate` or `rematerialise`, "
            f"or the layout more fsdp or seq. {str(error).splitlines()[0][:300]}"
        ) from error
