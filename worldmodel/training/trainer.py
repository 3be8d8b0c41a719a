"""A loop over a model's parts, and over the stages that each declares."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from flax import nnx

from parallel.mesh import DeviceMesh
from worldmodel.codecs.critics import WithDiscriminator
from worldmodel.core.errors import UserError
from worldmodel.core.parameters import filled, named_weights
from worldmodel.core.part import RunContext, Stage, Task
from worldmodel.data.chords import exclusive_buttons
from worldmodel.data.clips import Reader
from worldmodel.data.store import Episodes
from worldmodel.engine import distributed
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import About, Model, model_in
from worldmodel.progress import say
from worldmodel.training import folder
from worldmodel.training.latents import encode_store
from worldmodel.training.lineage import Trained
from worldmodel.training.log import Callback
from worldmodel.training.loop import StageRun, train_stage
from worldmodel.training.lora import Adapters
from worldmodel.training.objective import Objective
from worldmodel.training.preset import Preset
from worldmodel.training.preset_file import write_preset
from worldmodel.training.prompting import Captioned, Captions
from worldmodel.training.samples import Sample, Samples
from worldmodel.training.stages import SKETCH, codec_frames, goes_on_from, stages_of
from worldmodel.training.starts import starts_of
from worldmodel.training.time_limit import TimeLimit

CALIBRATION_FRAMES = 64

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass
class Trainer:
    preset: Preset
    config: ModelConfig
    """With every part that the preset could train."""
    store: Episodes
    held_out: Sequence[int]
    path: epath.Path
    mesh: DeviceMesh
    weights: dict[str, Arrays]
    """Each part's so far, by name. At first, those that it inherits."""
    teacher: Model | None
    captions: Captions | None
    optimizer: Any
    callback: Callback | None
    limit: TimeLimit | None = None
    built_on: Sequence[Mapping[str, str]] = ()
    about: About = dataclasses.field(default_factory=About)
    init: ModelConfig | None = None
    """Of the model whose world model it goes on from."""

    def train(self) -> None:
        self._samples = Samples(self.store, self.held_out, self.path / "model", self.mesh)
        self._trained, self._latents = dict[str, Trained](), None
        # The settings of the parts that the model has so far.
        self._finished: dict[str, Any] = {"codec": self.config.codec}
        self._starts, self._untouched = starts_of(self.store, self.config.spec.variable_details), set[str]()
        if self.captions:
            self._take("prompts", self.captions.config, self.captions.prompts)
        if self.teacher and goes_on_from(self.teacher, self.preset.dynamics):
            self._take("dynamics", self.teacher.config.dynamics, self.teacher.dynamics)
        try:
            stages = stages_of(self.config)
            if self.teacher:
                for name in (name for name, head in self.teacher.config.heads.items() if head.for_variables):
                    self._take(name, self.teacher.config.heads[name], self.teacher.parts[name])
                    del stages[name]
            distributed.on_host_0(lambda: self._note_finished(stages))
            self._prepare_codec(*stages.pop("codec"))
            self._note_exclusive_buttons(self._encode_store())
            for part, its_stages in stages.items():
                for stage in its_stages:
                    self._run(part, stage, getattr(self.preset, stage.schedule))
            distributed.on_host_0(self._finish)
        finally:
            self._samples.finish()

    def _note_finished(self, stages: dict[str, tuple[Stage, ...]]) -> None:
        """The recipe must tell how the weights came about, so a stage's schedule changes there only as it trains."""
        each = itertools.chain(*stages.values())
        self._untouched = {stage.schedule for stage in each if folder.with_checkpoints(self.path, stage.name)}
        self._write_recipe()

    def _write_recipe(self) -> list[str]:
        return write_preset(self.path / folder.RECIPE, self.preset, self.optimizer is not None, self._untouched)

    def _on_start(self, stage: Stage, step: int) -> None:
        self._untouched.discard(stage.schedule)
        self._write_recipe()
        if self.limit:
            self.limit.note()
        if stage.name == "dynamics" and not step and model_in(self.path):
            say(f"Until the first checkpoint, {self.path / 'model'} still holds the earlier world model.")

    def _on_paced(self, stage: Stage, steps: int) -> None:
        schedule = dataclasses.replace(getattr(self.preset, stage.schedule), steps=steps)
        self.preset = dataclasses.replace(self.preset, **{stage.schedule: schedule})
        distributed.on_host_0(lambda: (self._write_recipe(), self.limit and self.limit.note()))

    def _finish(self) -> None:
        self._samples.publish(self._model())
        self._samples.finish()
        if self.limit:
            self.limit.note(is_finished=True)
        for name in self._write_recipe():
            # A codec that is asked for more steps has had its own warning.
            if name != "codec_training":
                say(f"warning: --{name.replace('_', '-')} had no steps left, so its new settings did nothing.")

    def _take(self, part: str, config: Any, network: Any) -> None:
        self._finished[part], self.weights[part] = config, named_weights(network)

    def _model(self, configs: dict[str, Any] | None = None, weights: dict[str, Arrays] | None = None) -> Model:
        """As it stands, or with these settings and weights. Until it has a world model, it can't be played."""
        configs, weights = self._finished | (configs or {}), self.weights | (weights or {})
        config = self.config.with_parts(**dict.fromkeys(self.config.heads) | configs)
        abstract = config.abstract()
        parts = {part: filled(abstract[part], weights[part]) for part in configs}
        return Model(
            config,
            parts,
            self._starts[0],
            self.store.fingerprint,
            self._starts[1],
            self.built_on,
            about=self.about,
        )

    def _context(self) -> RunContext:
        if self._latents is None:
            return RunContext(self.preset, self.config, {}, self.store, teacher=self.teacher)
        model = self._model()
        return RunContext(self.preset, model.config, model.parts, self.store, self._latents, self.teacher)

    def _run(self, part: str, stage: Stage, schedule: Any, around: Any = None) -> None:
        """`around` wraps the network in another for this stage, which holds it under the part's name."""
        task: Task | None = distributed.on_each_host(lambda: stage.task(self._context())) if schedule.steps else None
        if task is None:
            return
        config, outer, inner = task.config or self.config.parts[part], f"{part}." * bool(around), _prefix(stage.path)
        known, (clips, validation) = self.weights.get(part, {}), task.clips.split(self.held_out)

        is_sketch = stage.name == SKETCH

        def build() -> Any:
            network = _at(self.config.build(self.preset.seed)[part], stage.path)
            return around(network) if around else network

        def on_save(ema: Arrays) -> Sample:
            weights = known | _renamed(adapters.merged(ema), outer, inner)
            if getattr(config, "for_variables", False) or is_sketch:
                return None, {}
            if part != "codec":
                return self._samples.of_part(self._model({part: config}, {part: weights}), part)
            # Until a later stage has trained what wraps it, a codec's base is all there is to show.
            path = stage.path if stage.path == config.base_path else ""
            return self._samples.of_codec(self._codec(weights, path), validation if len(validation) else clips)

        given = _renamed(known, inner, outer) | _renamed(dict(task.initial), "", outer)
        objective = Objective(
            build, task.loss, clips[0], task.frozen, task.splits_seq, task.fixed and outer + task.fixed
        )
        is_world_model = part == "dynamics" and not is_sketch
        adapters = Adapters(objective, given, self.preset.lora * is_world_model, self.preset.seed)
        if adapters.objective is not objective:
            say(adapters.describe())
        after = tuple(self._trained[name] for name in stage.after if name in self._trained)
        on_start = functools.partial(self._on_start, stage)
        optimizer = self.optimizer if is_world_model else None
        job = StageRun(
            stage.name,
            adapters.objective,
            clips,
            validation,
            schedule,
            adapters.given,
            after,
            on_start,
            on_save,
            optimizer,
            self.callback,
            self.limit and self.limit.pace(stage.schedule),
            functools.partial(self._on_paced, stage),
        )
        ema, self._trained[stage.name] = train_stage(job, self.path, self.mesh, self.preset.seed)
        self.weights[part] = known | _renamed(adapters.merged(ema), outer, inner)
        if not is_sketch:
            self._finished[part] = config

    def _codec(self, weights: Arrays, path: str) -> Any:
        return filled(_at(self.config.abstract()["codec"], path), _renamed(weights, _prefix(path), ""))

    def _prepare_codec(self, first: Stage, *later: Stage) -> None:
        """The world model is built on the codec, so once that is finished it is kept, and stays as it is."""
        if self.teacher:
            return self._take("codec", self.teacher.config.codec, self.teacher.codec)
        run, names = self.path, [stage.name for stage in (first, *later)]
        if not distributed.on_each_host((run / folder.CODEC_HEADER).exists):
            if built := ", ".join(distributed.on_each_host(lambda: folder.built_on_codec(run, names))):
                missing = run / folder.CODEC_HEADER
                raise UserError(f"{missing} is missing, and these are built on that codec: {built}. {folder.WAY_OUT}")
            self._make_codec(first)
        abstract = _at(self.config.abstract()["codec"], first.path)
        codec, steps = distributed.on_each_host(lambda: folder.kept_codec(run, abstract))
        self.weights["codec"] = self.weights.get("codec", {}) | _renamed(named_weights(codec), "", _prefix(first.path))
        if steps < (wanted := self.preset.codec_training.steps):
            say(
                f"warning: this run's codec was finished at {steps} steps, and the world model is built on it, so "
                f"it stays as it is. For one of {wanted} steps, choose a new --out."
            )
        elif steps and not distributed.on_each_host(lambda: folder.with_checkpoints(run, "codec")):
            say("The codec's checkpoints are gone, but the finished codec is kept. For another, choose a new --out.")
        # Once the store is being encoded the later stages are finished too, and their last checkpoints are taken.
        most = 1 if distributed.on_each_host((run / folder.LATENTS).exists) else 2**31 - 1
        for stage in later:
            self._run("codec", stage, getattr(self.preset.capped(most), stage.schedule))

    def _make_codec(self, stage: Stage) -> None:
        frames, critics = codec_frames(self._context()), self.preset.critics
        if not (is_inherited := "codec" in self.weights):
            found = distributed.on_each_host(
                lambda: self.config.codec.base.initial(self.store.spec, frames.first_steps)
            )
            self.weights["codec"] = _renamed(found, "", _prefix(stage.path))

        def with_discriminator(codec: Any) -> WithDiscriminator:
            return WithDiscriminator(codec, critics, nnx.Rngs(self.preset.seed + 4))

        # Under another name, since its checkpoints hold another network.
        stage = stage._replace(name="codec-adversarial") if critics.adversarial else stage
        self._run("codec", stage, self.preset.codec_training, with_discriminator if critics.adversarial else None)

        def keep() -> None:
            codec = self._codec(self.weights["codec"], stage.path)
            # An inherited world model expects the scale that the latents already have.
            if not (is_inherited and codec.is_calibrated):
                codec = jax.tree.map(jnp.asarray, codec).calibrated(frames.spread(CALIBRATION_FRAMES)["frames"][:, 0])
            folder.keep_codec(self.path, codec, self._trained[stage.name].steps if stage.name in self._trained else 0)

        distributed.on_host_0(keep)

    def _encode_store(self) -> Reader:
        codec = self._codec(self.weights["codec"], "")
        distributed.on_host_0(lambda: (self.path / folder.LATENTS).exists() or self._samples.warn_of_lost_things(codec))
        self._latents = encode_store(self.store, self.config, codec, self.path / folder.LATENTS, self.mesh)
        if self.captions and self.config.channels.prompt:
            self._latents = Captioned(self._latents, self.store, self.captions)
        return self._latents

    def _note_exclusive_buttons(self, latents: Reader) -> None:
        known = (self.init.spec.controls, self.init.exclusive) if self.init else ((), ())
        pairs = distributed.on_each_host(lambda: exclusive_buttons(latents, self.config.spec, *known))
        if pairs:
            names = "; ".join(f"{first} over {second}" for first, second in pairs)
            say(f"Some buttons are never held together in the recordings, so play takes one: {names:.300}.")
        self.config = dataclasses.replace(self.config, exclusive=pairs)


def _at(network: Any, path: str) -> Any:
    return functools.reduce(getattr, filter(None, path.split(".")), network)


def _prefix(path: str) -> str:
    return path and f"{path}."


def _renamed(weights: Arrays, old: str, new: str) -> Arrays:
    """Those whose names begin with `old`."""
    return {new + name.removeprefix(old): weight for name, weight in weights.items() if name.startswith(old)}
