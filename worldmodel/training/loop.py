"""The training loop, which knows a stage only as a model, a loss and some clips."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from tensorboardX import SummaryWriter

from parallel.layout import BY_DATA, WHOLE, Chips
from worldmodel.data.clips import Clips
from worldmodel.errors import UserError
from worldmodel.interrupts import deferred_interrupt
from worldmodel.pictures import Picture, save_png
from worldmodel.progress import progress_bar
from worldmodel.training.update import Loss, Progress, Schedule, begin, make_update

LOG_EVERY = 10
CHECKPOINTS_KEPT = 2


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    model: Any
    loss: Loss
    clips: Clips
    schedule: Schedule
    teacher: Any = None
    """A network that the loss reads, and that isn't trained."""
    after: tuple[int, ...] = ()
    """The steps of the stages that it builds on. If those are trained further, it begins again in another folder."""

    @property
    def folder(self) -> str:
        return "-".join([f"{self.name}-after", *map(str, self.after)]) if self.after else self.name


def train_stage(
    stage: Stage, run: epath.Path, chips: Chips, seed: int, on_save: Callable[[Any], Picture | None]
) -> tuple[Any, int]:
    """Trains from the newest checkpoint to the schedule's last step. Returns the averaged model, and its steps.

    `on_save` is given that model at each checkpoint, and may return a picture of what it can do.
    """
    schedule, structure = stage.schedule, jax.tree.structure(stage.model)
    update = make_update(stage.model, stage.loss, schedule, chips, seed, stage.teacher)
    options = ocp.CheckpointManagerOptions(max_to_keep=CHECKPOINTS_KEPT, enable_async_checkpointing=False)
    with (
        ocp.CheckpointManager(run / stage.folder, options=options) as checkpoints,
        contextlib.closing(SummaryWriter(str(run / "curves"))) as curves,
    ):
        progress = _restored(checkpoints, jax.device_put(begin(stage.model, schedule), chips.sharding(WHOLE)))
        first = step = int(progress.step)
        if step >= schedule.steps:
            return structure.unflatten(progress.average), step

        history, since = [], time.monotonic()
        batches = stage.clips.batches(schedule.batch, seed, first, schedule.steps)
        with progress_bar(stage.name, schedule.steps, first) as report, deferred_interrupt() as interrupted:
            for step, batch in enumerate(batches, first + 1):
                progress, metrics = update(progress, jax.device_put(batch, chips.sharding(BY_DATA)))
                # Waiting for the step before keeps the devices busy, yet never lets the loop run far ahead.
                jax.block_until_ready(history[-1:])
                history.append(metrics)
                stopping = interrupted.is_set()
                saving = stopping or step % schedule.save_every == 0 or step == schedule.steps
                if saving or step % LOG_EVERY == 0:
                    means = _means(history, stage.name, step)
                    speed = len(history) / (time.monotonic() - since)
                    for name, value in (means | {"steps_per_second": speed}).items():
                        curves.add_scalar(f"{stage.name}/{name}", value, step)
                    report(step, f"loss {means['loss']:.4f}, {speed:.2f} steps/s")
                    history, since = [], time.monotonic()
                if saving:
                    checkpoints.save(step, args=ocp.args.StandardSave(_as_saved(progress)))  # pyright: ignore
                    if (picture := on_save(structure.unflatten(progress.average))) is not None:
                        save_png(run / "samples" / f"{stage.name}-{step:07d}.png", picture)
                        curves.add_image(f"{stage.name}/samples", picture, step, dataformats="HWC")
                if stopping:
                    break
    return structure.unflatten(progress.average), step


def _means(history: list[dict[str, jax.Array]], stage: str, step: int) -> dict[str, float]:
    fetched = jax.device_get(history)
    means = {name: float(np.mean([metrics[name] for metrics in fetched])) for name in fetched[0]}
    if not all(map(math.isfinite, means.values())):
        raise UserError(
            f"The {stage} loss is no longer finite at step {step}. The last checkpoint is intact: run again with a "
            "lower learning rate."
        )
    return means


def _as_saved(progress: Progress) -> dict[str, Any]:
    """Plain lists, so that the files don't depend on how Optax nests its states."""
    return progress._replace(optimiser=jax.tree.leaves(progress.optimiser))._asdict()


def _restored(checkpoints: Any, fresh: Progress) -> Progress:
    step = checkpoints.latest_step()
    if step is None:
        return fresh
    try:
        saved = Progress(**checkpoints.restore(step, args=ocp.args.StandardRestore(_as_saved(fresh))))  # pyright: ignore
    except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception among them.
        # Each of its abandoned reads would log a traceback, and bury the one message that names the cause.
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)
        raise UserError(
            f"The checkpoint {checkpoints.directory / str(step)} is damaged. Move that folder away, and training "
            "goes on from the one before it."
        ) from error
    return saved._replace(optimiser=jax.tree.structure(fresh.optimiser).unflatten(saved.optimiser))
