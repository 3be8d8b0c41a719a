"""What is to be planned, and on which slice: a model's play step, or a stage's training step."""

import abc
import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, ClassVar

import jax

from parallel.cost import Cost
from parallel.layout import Layout
from parallel.mesh import DeviceMesh
from parallel.slices import Slice
from worldmodel.core.parameters import named_weights
from worldmodel.core.schedule import Schedule
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.extrapolation import most_skipped
from worldmodel.engine.options import Options
from worldmodel.engine.program import Program
from worldmodel.kernels.backend import Backend
from worldmodel.planning import candidates
from worldmodel.training.lora import Adapters
from worldmodel.training.objective import Objective, StageName, objective_for
from worldmodel.training.preset import Preset
from worldmodel.training.update import Update

SCHEDULE_NAMES = {"codec": "codec_training", "dynamics": "dynamics_training", "distillation": "distillation"}


@dataclasses.dataclass(frozen=True, eq=False)
class Job(abc.ABC):
    stages: ClassVar[tuple[str, ...]]
    config: ModelConfig
    slice: Slice

    @abc.abstractmethod
    def layouts(self) -> Iterator[list[Layout]]:
        """Lists of alternatives, of each of which a plan shows the best."""

    @abc.abstractmethod
    def programs(self, mesh: DeviceMesh) -> dict[tuple[str, ...], jax.stages.Traced]:
        """The very ones that would run, by the stages that each holds."""

    @abc.abstractmethod
    def traced(self, stage: str, mesh: DeviceMesh) -> tuple[jax.stages.Traced, dict[str, int]]:
        """One stage alone, with the bytes that a device holds for it between steps, by what they are."""

    @abc.abstractmethod
    def rate(self, layout: Layout, stages: dict[str, Cost]) -> float:
        """What a plan ranks by."""

    @abc.abstractmethod
    def to_json(self) -> dict[str, Any]:
        """For `job_from_json`."""

    def essence(self, stage: str, layout: Layout) -> Layout:
        """The same for all the layouts under which that stage is the same program."""
        return layout

    @property
    def skipped(self) -> float:
        """The share of steps that take the cheaper branch."""
        return 0.0

    def _backend(self, kernels: str, precision: Any) -> Backend:
        device = self.slice.device
        return dataclasses.replace(Backend.on(device.platform, kernels), precision=precision, cores=device.cores)


@dataclasses.dataclass(frozen=True, eq=False)
class PlayJob(Job):
    stages = "advance", "decode"
    options: Any
    """Settled `Options`."""
    guesses: int = 0
    """Frames that speculation makes for each one that is shown."""
    worlds: int | None = None
    """By default, one for each group of `data`."""

    @classmethod
    def of(cls, config: ModelConfig, where: Slice, options: Options, **others: Any) -> "PlayJob":
        return cls(config, where, options.settled(config, config.abstract(), where.device.platform), **others)

    def layouts(self) -> Iterator[list[Layout]]:
        return candidates.for_playing(self.slice, candidates.has_tensor_axes(self.config.abstract()["dynamics"]))

    def programs(self, mesh: DeviceMesh) -> dict[tuple[str, ...], jax.stages.Traced]:
        each = self._program(mesh).traced(self.worlds or mesh.layout.data)
        return {(name,) if name in self.stages else self.stages: traced for name, traced in each.items()}

    def traced(self, stage: str, mesh: DeviceMesh) -> tuple[jax.stages.Traced, dict[str, int]]:
        program, worlds = self._program(mesh), self.worlds or mesh.layout.data
        traced = program.traced_advance(worlds) if stage == "advance" else program.traced_decode(worlds)
        if stage == "decode":
            return traced, {"codec": _held(program.weight_shapes["codec"])}
        weights, state = program.weight_shapes["dynamics"], program.shapes(worlds)[1]
        return traced, {"world model": _held(weights), "state": _held(state)}

    def rounds(self, layout: Layout) -> int:
        """Steps for each frame, when a guess is right. Each group of `data` takes one guess."""
        return max(1, math.ceil(self.guesses / layout.data))

    def rate(self, layout: Layout, stages: dict[str, Cost]) -> float:
        """One world's frames a second. Stages with chips of their own overlap, and the slower sets the pace."""
        pace = (max if layout.split else sum)(stage.seconds for stage in stages.values())
        return 1 / (self.rounds(layout) * pace)

    def essence(self, stage: str, layout: Layout) -> Layout:
        if stage == "decode":
            return Layout(layout.data, space=layout.space)
        return dataclasses.replace(layout, data=layout.data if self.worlds else 1, space=1, split=False)

    @property
    def skipped(self) -> float:
        return most_skipped(self.options.extrapolate)

    def to_json(self) -> dict[str, Any]:
        return {"options": self.options.given(), "worlds": self.worlds}

    def _program(self, mesh: DeviceMesh) -> Program:
        return Program(self.config, mesh, self.options, self._backend(self.options.kernels, self.options.precision))


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingJob(Job):
    stages = ("step",)
    stage: StageName
    schedule: Schedule
    teacher_steps: int
    lora: int = 0

    @classmethod
    def of(cls, preset: Preset, where: Slice, stage: StageName) -> "TrainingJob":
        # The step's rate is a share of the stage's steps, of which a preset may have none.
        schedule = getattr(preset, SCHEDULE_NAMES[stage])
        schedule = dataclasses.replace(schedule.settled(where.device.platform), steps=max(1, schedule.steps))
        return cls(preset.model_config, where, stage, schedule, preset.teacher_steps, preset.lora * (stage != "codec"))

    @property
    def schedule_name(self) -> str:
        return SCHEDULE_NAMES[self.stage]

    @functools.cached_property
    def objective(self) -> Objective:
        whole = objective_for(self.config, self.stage, self.teacher_steps)
        return Adapters(whole, named_weights(whole.abstract), self.lora, seed=0).objective

    def least_batch(self, layout: Layout) -> int:
        """Every batch is a multiple of this."""
        return layout.data * layout.fsdp * self.schedule.accumulate

    def batch(self, layout: Layout) -> int:
        """The schedule's, rounded up until the layout can split it."""
        return math.ceil(self.schedule.batch / self.least_batch(layout)) * self.least_batch(layout)

    def with_batch(self, batch: int) -> "TrainingJob":
        return dataclasses.replace(self, schedule=dataclasses.replace(self.schedule, batch=batch))

    def layouts(self) -> Iterator[list[Layout]]:
        # A codec's samples are shared by rows, and a world model's by tokens.
        axes = ["space"] if self.stage == "codec" else ["seq"]
        axes += ["tensor"] * (self.stage != "codec" and candidates.has_tensor_axes(self.objective.abstract))
        return candidates.for_training(self.slice, axes)

    def update(self, mesh: DeviceMesh) -> Update:
        schedule = dataclasses.replace(self.schedule.settled(mesh.platform), batch=self.batch(mesh.layout))
        return Update(self.objective, schedule, mesh, self._backend(schedule.kernels, schedule.precision))

    def programs(self, mesh: DeviceMesh) -> dict[tuple[str, ...], jax.stages.Traced]:
        return {self.stages: self.update(mesh).traced()}

    def traced(self, stage: str, mesh: DeviceMesh) -> tuple[jax.stages.Traced, dict[str, int]]:
        state = (update := self.update(mesh)).shapes
        held = {"weights": _held(state[:4]), "EMA": _held(state.average), "optimiser": _held(state.optimiser)}
        return update.traced(), held

    def rate(self, layout: Layout, stages: dict[str, Cost]) -> float:
        """MFU."""
        peak = layout.devices * self.slice.device.flops
        return self.batch(layout) * self.objective.flops / stages["step"].seconds / peak

    def to_json(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("stage", "teacher_steps", "lora")}
        return settings | {"schedule": dataclasses.asdict(self.schedule)}


def job_from_json(config: ModelConfig, where: Slice, fields: dict[str, Any]) -> Job:
    if "schedule" in fields:
        schedule = Schedule(**fields["schedule"])
        return TrainingJob(config, where, fields["stage"], schedule, fields["teacher_steps"], fields["lora"])
    return PlayJob(config, where, Options(**fields["options"]), worlds=fields["worlds"])


def _held(shapes: Any) -> int:
    return sum(
        math.prod(each.sharding.shard_shape(each.shape)) * each.dtype.itemsize for each in jax.tree.leaves(shapes)
    )
