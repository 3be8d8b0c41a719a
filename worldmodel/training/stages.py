"""The stages that every codec and every family gets, so that a new one declares none."""

import dataclasses
from typing import Any

from jaxtyping import PRNGKeyArray

from parallel.mesh import DeviceMesh
from worldmodel.codecs.quantisers import usage
from worldmodel.core.part import Batch, Metrics, RunContext, Stage, Task
from worldmodel.core.tracking import VARIABLES
from worldmodel.data.clips import Clips
from worldmodel.data.events import rare_events, together, variable_events
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import Model
from worldmodel.layers.resnet import open_resnet
from worldmodel.progress import say
from worldmodel.training.edits import Edits
from worldmodel.training.objective import PROMPTS, codec_loss, family_inputs, family_loss

SKETCH = "sketch"
# Of the sketch's frames. Few show what an event looks like.
EVENT_SHARE = 0.1


def stages_of(config: ModelConfig) -> dict[str, tuple[Stage, ...]]:
    """By part, in order."""
    sketch = Stage(SKETCH, "sketch_training", _sketch, path=config.dynamics.sketch_path)
    standard = {
        "codec": (Stage("codec", "codec_training", _codec, path=config.codec.base_path),),
        "dynamics": (
            *[sketch] * bool(sketch.path and config.tracker),
            Stage("dynamics", "dynamics_training", _dynamics, after=(SKETCH,)),
            Stage("distillation", "distillation", _distillation, after=("dynamics",)),
        ),
    }
    return {name: (*standard.get(name, ()), *part.stages()) for name, part in config.parts.items()}


def goes_on_from(teacher: Model | None, dynamics: Any) -> bool:
    """Whether the world model begins as its teacher, and so needs no training before it is distilled."""
    return teacher is not None and teacher.config.dynamics.distilled() == dynamics.distilled()


class _Recorded:
    """A store's frames, as its codec is to learn them."""

    def __init__(self, context: RunContext) -> None:
        self._reader, self._codec, self.lengths = (
            context.store.reader,
            context.config.codec,
            context.store.reader.lengths,
        )

    def read(self, index: int, start: int, stop: int) -> Any:
        return {"frames": self._codec.recorded(self._reader.read(index, start, stop))[0]}


def codec_frames(context: RunContext, length: int = 1) -> Clips:
    return Clips(_Recorded(context), "frames", length, between=())


def _codec(context: RunContext) -> Task:
    critics = context.preset.critics
    resnet = open_resnet(critics.features) if critics.perceptual else None
    return Task(codec_loss(critics), codec_frames(context, 2), resnet, fixed=context.config.codec.base.fixed_path)


def _sketch(context: RunContext) -> Task | None:
    if goes_on_from(context.teacher, context.preset.dynamics):
        return None
    channels = context.config.channels

    def loss(sketch: Any, _: None, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
        latents, conditions = family_inputs(channels, batch)
        return sketch.loss(latents[:, 1:], conditions, batch["progress"])

    events = variable_events(context.latents, channels.tracker)
    return Task(loss, _clips(context, 2).favouring(events, EVENT_SHARE))


def _dynamics(context: RunContext) -> Task | None:
    latent = context.parts["codec"].latent
    if latent.levels and not latent.is_picture:
        say(usage(Clips(context.latents, "latents", 1).sample()["latents"], latent.levels))
    if goes_on_from(context.teacher, context.preset.dynamics):
        return None
    return dataclasses.replace(
        _family(context), initial=context.config.dynamics.initial(latent, context.latents, context.config.tracker)
    )


def _distillation(context: RunContext) -> Task:
    teacher = context.teacher.dynamics if context.teacher else context.parts["dynamics"]
    return _family(context, teacher, context.preset.dynamics.distilled())


def _clips(context: RunContext, length: int) -> Clips:
    channels = context.config.channels
    between, beside = ["actions", *[PROMPTS] * bool(channels.prompt)], [VARIABLES] * bool(channels.tracker)
    return Clips(context.latents, "latents", length, between, beside=beside)


def _family(context: RunContext, teacher: Any = None, after: Any = None) -> Task:
    config, channels = context.config, context.config.channels
    clips = _clips(context, config.dynamics.clip_frames)
    if share := context.preset.rare_share:
        changes = [variable_events(context.latents, channels.tracker)] if channels.tracker else []
        clips = clips.favouring(together(rare_events(context.latents), *changes), share)
    if channels.tracker and (share := config.heads["variables"].edited_share):
        clips = clips.editing(Edits(context.latents, channels.tracker), share)
    loss = family_loss(channels, context.preset.teacher_steps)
    splits_seq = config.abstract()["dynamics"].splits_seq
    return Task(loss, clips, teacher, splits_seq=splits_seq, config=after, fixed=config.dynamics.sketch_path)
