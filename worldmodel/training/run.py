"""A run: the codec's stage, then the world model's, in one folder that the same call resumes."""

import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from etils import epath

from parallel.axis import Axis
from parallel.layout import Chips, Layout
from parallel.sequence import Seq
from worldmodel.codecs.protocol import Codec, Metrics
from worldmodel.data.clips import Clips
from worldmodel.data.store import Episodes
from worldmodel.engine.engine import Engine
from worldmodel.engine.model import Blueprint, Model, Networks
from worldmodel.engine.program import Program
from worldmodel.engine.replay import replay
from worldmodel.models.family import Family
from worldmodel.pictures import Picture, comparison_sheet, save_png
from worldmodel.training import folder
from worldmodel.training.latents import encode_store
from worldmodel.training.loop import Stage, train_stage
from worldmodel.training.recipe import Recipe

STARTS = 8
# Latents that fit in this share of the memory stay there. A small model on a GPU would otherwise wait for the disk.
HELD_SHARE = 0.25
SAMPLE_CLIPS, SAMPLE_FRAMES, SAMPLE_COLUMNS = 3, 33, 9


def train(recipe: Recipe, store: Episodes, out: str | os.PathLike[str], chips: Chips) -> None:
    """Leaves a playable model in `out`, from the world model's first checkpoint on."""
    run, blueprint = epath.Path(out).resolve(), Blueprint(store.spec, recipe.codec, recipe.dynamics)
    # Whatever would stop the second stage should stop the first.
    Clips(store.reader, "frames", recipe.dynamics.clip_frames)
    recipe.require_fit(chips)
    folder.claim(run, blueprint, recipe.seed, store)
    networks = blueprint.build(recipe.seed)
    frames = Clips(store.reader, "frames", 1)
    sample_frames = frames.spread(64)["frames"][:, 0]

    def saved(stage: str, step: int, picture: Picture) -> Picture:
        save_png(run / "samples" / f"{stage}-{step:07d}.png", picture)
        return picture

    def show_codec(codec: Codec, step: int) -> Picture:
        real = sample_frames[:: len(sample_frames) // 8]
        return saved("codec", step, comparison_sheet(real[None], np.asarray(_round_trip(codec, real))[None]))

    if not folder.has_codec(run):
        stage = Stage("codec", networks.codec, _codec_loss, frames, recipe.codec_training, show_codec)
        trained = train_stage(stage, run, chips, recipe.seed)
        folder.keep_codec(run, trained.calibrated(sample_frames), recipe.codec_training.steps)
    codec, codec_steps = folder.kept_codec(run, networks.codec)
    if codec_steps < recipe.codec_training.steps:
        print(
            f"warning: this run's codec was finished at {codec_steps} steps, and the world model is built on it, so "
            f"it stays as it is. For one of {recipe.codec_training.steps} steps, choose a new --out.",
            file=sys.stderr,
        )
    latents = encode_store(store, codec, run / "latents", chips)
    latent_bytes = sum(latents.lengths) * latents.read(0, 0, 1)["latents"].nbytes
    hold = latent_bytes < HELD_SHARE * psutil.virtual_memory().total
    clips, starts = Clips(latents, "latents", recipe.dynamics.clip_frames, hold=hold), _starts(store)

    def export(dynamics: Family) -> Model:
        model = Model(blueprint, Networks(codec, dynamics), starts, store.fingerprint)
        model.save(run / "model")
        return model

    samples = Clips(store.reader, "frames", min(SAMPLE_FRAMES, max(store.reader.lengths))).spread(SAMPLE_CLIPS)
    program = Program(blueprint, Chips(Layout()))

    def show_dynamics(dynamics: Family, step: int) -> Picture:
        real = samples["frames"]
        generated = replay(Engine(export(dynamics), program), real[:, :1], samples["actions"])
        columns = np.linspace(0, real.shape[1] - 1, SAMPLE_COLUMNS).astype(int)
        return saved("dynamics", step, comparison_sheet(real[:, columns], generated[:, columns]))

    stage = Stage("dynamics", networks.dynamics, _dynamics_loss, clips, recipe.dynamics_training, show_dynamics)
    export(train_stage(stage, run, chips, recipe.seed))


def _codec_loss(codec: Codec, batch: dict[str, jax.Array], keys: jax.Array, seq: Seq) -> Metrics:
    # A crop has no tokens to share, so the chips of `seq` all do the same work.
    metrics = jax.vmap(codec.loss)(batch["frames"][:, 0], keys)
    return {name: values.mean() / seq.size for name, values in metrics.items()}


def _dynamics_loss(dynamics: Family, batch: dict[str, jax.Array], keys: jax.Array, seq: Seq) -> Metrics:
    latents = batch["latents"]
    widened = latents.astype(jnp.float32) if jnp.issubdtype(latents.dtype, jnp.floating) else latents
    return dynamics.loss(widened, batch["actions"], keys, seq)


@jax.jit
def _round_trip(codec: Codec, frames: jax.Array) -> jax.Array:
    return jax.lax.map(lambda frame: codec.decode(codec.encode(frame, Axis()), Axis()), frames)


def _starts(store: Episodes) -> np.ndarray:
    """The opening frames with the most to look at."""
    episodes = range(0, len(store), len(store) // 64 + 1)
    openings = np.concatenate([store.reader.read(episode, 0, 1)["frames"] for episode in episodes])
    edges = np.abs(np.diff(openings.astype(np.int16), axis=3)).mean(axis=(1, 2, 3, 4))
    return openings[np.argsort(-edges, kind="stable")[:STARTS]]
