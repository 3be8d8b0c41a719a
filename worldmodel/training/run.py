"""A run: the codec, the world model, its distillation, the predictor and the guesser, in one folder that resumes."""

import dataclasses
import functools
import os
import sys
from typing import Any

import jax
import numpy as np
import psutil
from etils import epath

from parallel.axis import Axis
from parallel.layout import Chips, Layout
from worldmodel.codecs.protocol import Codec
from worldmodel.data.clips import Clips
from worldmodel.data.store import Episodes
from worldmodel.engine.engine import Engine
from worldmodel.engine.model import Blueprint, Model, Networks
from worldmodel.engine.options import Options
from worldmodel.engine.program import Program
from worldmodel.engine.replay import replay
from worldmodel.errors import UserError
from worldmodel.pictures import Picture, comparison_sheet
from worldmodel.training import folder, losses
from worldmodel.training.latents import encode_store
from worldmodel.training.loop import Stage, train_stage
from worldmodel.training.recipe import Recipe

STARTS = 8
# Latents that fit in this share of the memory stay there. A small model on a GPU would otherwise wait for the disk.
HELD_SHARE = 0.25
SAMPLE_CLIPS, SAMPLE_FRAMES, SAMPLE_COLUMNS = 3, 33, 9
# The guesser's choices are the commonest actions in this many clips.
SURVEYED_CLIPS = 1024


def train(
    recipe: Recipe, store: Episodes, out: str | os.PathLike[str], chips: Chips, teacher: Model | None = None
) -> None:
    """Leaves a playable model in `out`, from the world model's first checkpoint on."""
    # Whatever would stop a later stage should stop the first.
    Clips(store.reader, "frames", recipe.dynamics.clip_frames)
    recipe.require_fit(chips)
    if teacher and teacher.blueprint.spec != store.spec:
        raise UserError(f"The teacher has {teacher.blueprint.spec}. The store has {store.spec}. Use its own game's.")
    if teacher and not recipe.distillation.steps and not _goes_on_from(teacher, recipe):
        raise UserError("A world model learns from --teacher by distillation. Add --distillation.steps, such as 600.")
    Run(recipe, store, epath.Path(out).resolve(), chips, teacher).train()


class Run:
    def __init__(self, recipe: Recipe, store: Episodes, path: epath.Path, chips: Chips, teacher: Model | None) -> None:
        self._recipe, self._store, self._path, self._chips, self._teacher = recipe, store, path, chips, teacher
        codec = teacher.blueprint.codec if teacher else recipe.codec
        self._blueprint = Blueprint(store.spec, codec, recipe.dynamics, recipe.predictor, recipe.guesser)
        folder.claim(path, self._blueprint, recipe.seed, store, teacher)
        self._samples = Clips(store.reader, "frames", min(SAMPLE_FRAMES, max(store.reader.lengths))).spread(
            SAMPLE_CLIPS
        )

    def train(self) -> None:
        recipe, store, teacher, fresh = (
            self._recipe,
            self._store,
            self._teacher,
            self._blueprint.build(self._recipe.seed),
        )
        codec = teacher.networks.codec if teacher else self._codec(fresh.codec)
        latents = encode_store(store, codec, self._path / "latents", self._chips)
        latent_bytes = sum(latents.lengths) * latents.read(0, 0, 1)["latents"].nbytes
        hold = latent_bytes < HELD_SHARE * psutil.virtual_memory().total
        clips = Clips(latents, "latents", recipe.dynamics.clip_frames, hold=hold)
        begun = Blueprint(store.spec, self._blueprint.codec, recipe.dynamics)
        model = Model(begun, Networks(codec, fresh.dynamics), _starts(store), store.fingerprint)

        if teacher and _goes_on_from(teacher, recipe):
            model, after = model.with_part("dynamics", teacher.blueprint.dynamics, teacher.networks.dynamics), ()
        else:
            stage = Stage("dynamics", fresh.dynamics, losses.of_latents, clips, recipe.dynamics_training)
            model, after = self._add(model, "dynamics", recipe.dynamics, stage)
        if recipe.distillation.steps:
            loss, source = functools.partial(losses.of_latents, steps=recipe.teacher_steps), teacher or model
            student = model.networks.dynamics
            stage = Stage("distillation", student, loss, clips, recipe.distillation, source.networks.dynamics, after)
            model, after = self._add(model, "dynamics", recipe.dynamics.distilled(), stage)
        if recipe.predictor_training.steps:
            loss = functools.partial(losses.of_latents, steps=model.blueprint.dynamics.sampling_steps)
            pairs, source = clips.of("latents", 2), model.networks.dynamics
            stage = Stage("predictor", fresh.predictor, loss, pairs, recipe.predictor_training, source, after)
            model, _ = self._add(model, "predictor", recipe.predictor, stage)
        if recipe.guesser_training.steps and fresh.guesser:
            moves = clips.of("actions", min(recipe.guesser.history + 2, max(latents.lengths)))
            guesser = fresh.guesser.knowing(moves.spread(SURVEYED_CLIPS)["actions"])
            stage = Stage("guesser", guesser, losses.of_actions, moves, recipe.guesser_training)
            model, _ = self._add(model, "guesser", recipe.guesser, stage)
        model.save(self._path / "model")

    def _codec(self, fresh: Codec) -> Codec:
        frames, schedule = Clips(self._store.reader, "frames", 1), self._recipe.codec_training
        if not folder.has_codec(self._path):
            sample_frames = frames.spread(64)["frames"][:, 0]
            real = sample_frames[:: len(sample_frames) // 8]

            def show(codec: Codec) -> Picture:
                return comparison_sheet(real[None], np.asarray(_round_trip(codec, real))[None])

            stage = Stage("codec", fresh, losses.of_frames, frames, schedule)
            trained, steps = train_stage(stage, self._path, self._chips, self._recipe.seed, show)
            folder.keep_codec(self._path, trained.calibrated(sample_frames), steps)
        codec, steps = folder.kept_codec(self._path, fresh)
        if steps < schedule.steps:
            print(
                f"warning: this run's codec was finished at {steps} steps, and the world model is built on it, so "
                f"it stays as it is. For one of {schedule.steps} steps, choose a new --out.",
                file=sys.stderr,
            )
        return codec

    def _add(self, model: Model, part: str, config: Any, stage: Stage) -> tuple[Model, tuple[int, ...]]:
        """`model` with the network that `stage` trains, and the steps of that stage and those that it builds on."""
        blueprint = dataclasses.replace(model.blueprint, **{part: config})
        program = Program(blueprint, Chips(Layout()), Options(extrapolate=float(part == "predictor")))

        def save_and_show(network: Any) -> Picture | None:
            playable, real = model.with_part(part, config, network), self._samples["frames"]
            playable.save(self._path / "model")
            if part == "guesser":
                return None
            generated = replay(Engine(playable, program), real[:, :1], self._samples["actions"])
            columns = np.linspace(0, real.shape[1] - 1, SAMPLE_COLUMNS).astype(int)
            return comparison_sheet(real[:, columns], generated[:, columns])

        network, steps = train_stage(stage, self._path, self._chips, self._recipe.seed, save_and_show)
        return model.with_part(part, config, network), (*stage.after, steps)


def _goes_on_from(teacher: Model, recipe: Recipe) -> bool:
    return teacher.blueprint.dynamics.distilled() == recipe.dynamics.distilled()


@jax.jit
def _round_trip(codec: Codec, frames: jax.Array) -> jax.Array:
    return jax.lax.map(lambda frame: codec.decode(codec.encode(frame, Axis()), Axis()), frames)


def _starts(store: Episodes) -> np.ndarray:
    """The opening frames with the most to look at."""
    episodes = range(0, len(store), len(store) // 64 + 1)
    openings = np.concatenate([store.reader.read(episode, 0, 1)["frames"] for episode in episodes])
    edges = np.abs(np.diff(openings.astype(np.int16), axis=3)).mean(axis=(1, 2, 3, 4))
    return openings[np.argsort(-edges, kind="stable")[:STARTS]]
