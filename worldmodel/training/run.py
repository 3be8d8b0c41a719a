"""A run: a preset trained on a store, in one folder that resumes. All that can be refused is, before the first step."""

import dataclasses
import os
from typing import Any

import jax

from parallel.mesh import DeviceMesh
from worldmodel.core.errors import UserError
from worldmodel.core.parameters import named_weights
from worldmodel.core.part import RunContext
from worldmodel.data.clips import Clips
from worldmodel.data.identity import digest_of_values
from worldmodel.data.store import Episodes
from worldmodel.engine import distributed
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import About, Model
from worldmodel.files import absolute
from worldmodel.games.job import own_about
from worldmodel.progress import say
from worldmodel.training import folder
from worldmodel.training.claim import claim
from worldmodel.training.finetuning import inherited, require_its_colours
from worldmodel.training.held_out import held_out_episodes
from worldmodel.training.log import Callback
from worldmodel.training.model_spec import spec_for
from worldmodel.training.preset import FOR_VARIABLES, Preset
from worldmodel.training.prompting import Captions
from worldmodel.training.soft_delete import warn_of_soft_delete
from worldmodel.training.stages import goes_on_from
from worldmodel.training.time_limit import TimeLimit
from worldmodel.training.trainer import Trainer


def train(
    preset: Preset,
    store: Episodes,
    out: str | os.PathLike[str],
    mesh: DeviceMesh,
    teacher: Model | None = None,
    init: Model | None = None,
    optimizer: Any = None,
    callback: Callback | None = None,
    limit: TimeLimit | None = None,
) -> None:
    """Leaves a playable model in `out`, from the world model's first checkpoint on. Every host calls this."""
    distributed.on_host_0(lambda: _require_whole(store))
    models = {"teacher": teacher, "init": init}
    sources = {"store": store.fingerprint} | {name: model and model.digest()[:16] for name, model in models.items()}
    agreed = preset, mesh.layout, sources, digest_of_values(store.reader.checksums)
    distributed.require_agreement("settings or data", agreed, "Give all the same command.")
    Clips(store.reader, "frames", preset.dynamics.clip_frames)
    preset.require_fit(mesh)
    require_sources(preset, teacher, init)
    if init:
        distributed.on_host_0(lambda: require_its_colours(init, store))
    spec = distributed.on_each_host(lambda: spec_for(preset, store, absolute(out), teacher, init))
    preset = preset.rounded_for(mesh, FOR_VARIABLES if spec.variables else ())
    codec = teacher.config.codec if teacher else preset.whole_codec(has_styles=bool(init and init.config.codec.styles))
    taken = {name: head for name, head in teacher.config.heads.items() if head.for_variables} if teacher else {}
    config = ModelConfig(spec, codec, preset.dynamics, preset.trained_heads(spec) | taken)
    context = RunContext(preset, config, ModelConfig(spec, codec, preset.dynamics).abstract(), store, teacher=teacher)
    distributed.on_each_host(lambda: [part.check(context) for part in config.parts.values()])
    config.abstract()
    captions = distributed.on_each_host(lambda: Captions.of(store, preset.prompting, teacher or init, codec))
    if captions and teacher and "prompts" not in teacher.parts:
        raise UserError("The teacher takes no prompts, and so can't teach them. Give --prompting.numbers 0.")
    config = config.with_parts(prompts=captions and captions.config)
    weights, path = inherited(init, config, preset) if init else {}, absolute(out)
    sketch = preset.dynamics.sketch_path
    is_given = goes_on_from(teacher, preset.dynamics) or any(n.startswith(sketch) for n in weights.get("dynamics", ()))
    if sketch and spec.variables and not (preset.sketch_training.steps or is_given):
        raise UserError("A sketch must be trained. Give --sketch-training.steps, or --dynamics.sketch-width 0.")
    origins = {"seed": preset.seed, **sources, "optimizer": optimizer and _state_digest(optimizer, config)}
    origins["lora"] = preset.lora or None
    built_on = [each for model in (teacher, init) if model for each in (model.origin, *model.built_on) if each]
    same_game = [model.about for model in (teacher, init) if model and model.config.spec == spec]
    told = preset.about, own_about(store.source), *same_game
    earlier = teacher if goes_on_from(teacher, preset.dynamics) else init if "dynamics" in weights else None
    with folder.held(path):
        preset = dataclasses.replace(preset, held_out=claim(path, config, store, origins, preset.held_out))
        distributed.on_host_0(lambda: warn_of_soft_delete(path))
        held_out = held_out_episodes(store.reader.lengths, preset.held_out)
        Trainer(
            preset,
            config,
            store,
            held_out,
            path,
            mesh,
            weights,
            teacher,
            captions,
            optimizer,
            callback,
            limit,
            built_on,
            next((each for each in told if each != About()), About()),
            earlier and earlier.config,
        ).train()


def _state_digest(optimizer: Any, config: ModelConfig) -> str:
    """Of the shapes of its state, which a checkpoint holds. Its rates may change on a resume."""
    state = jax.eval_shape(optimizer.init, named_weights(config.abstract()["dynamics"]))
    return "your own, " + digest_of_values((each.shape, str(each.dtype)) for each in jax.tree.leaves(state))[:8]


def _require_whole(store: Episodes) -> None:
    """Any length of a bot's play is a fair sample of it. Half of an import is not what the user recorded."""
    store.reader.require_intact()
    if store.has_lost_parts or (store.contents and "recordings" in store.source):
        store.require_whole("To finish it, run the command that made it again.")
    elif store.incompleteness:
        say(f"warning: {store.incompleteness} This run is trained on those, and can't be resumed on more.")


def require_sources(preset: Preset, teacher: Model | None, init: Model | None) -> None:
    if teacher and init:
        raise UserError("--teacher and --init each bring a codec. Fine-tune in one run, and distil that in another.")
    if preset.lora and not (init and "dynamics" in init.parts):
        raise UserError("--lora adapts a trained world model. Give that as --init.")
    if (fixed := preset.codec.base.fixed_path) and not (teacher or init):
        raise UserError(f"This codec's {fixed} is never trained here. Give its published weights as --codec-from.")
    if preset.codec.needs_training and not (preset.codec_training.steps or teacher or init):
        raise UserError("The steps of the codec's stage must be above zero, unless --init or --teacher brings a codec.")
    if teacher and not preset.distillation.steps and not goes_on_from(teacher, preset.dynamics):
        raise UserError("A world model learns from --teacher by distillation. Add --distillation.steps, such as 600.")
