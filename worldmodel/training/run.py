"""A run: the codec's stage, then the world model's, in one folder that the same call resumes."""

import dataclasses
import os
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from parallel.axis import Axis
from parallel.layout import Chips, Layout
from worldmodel.codecs.autoencoder import AutoencoderConfig
from worldmodel.codecs.protocol import Codec, Metrics
from worldmodel.data.clips import Clips
from worldmodel.data.store import Episodes
from worldmodel.engine.engine import Engine
from worldmodel.engine.model import Blueprint, Model, Networks
from worldmodel.engine.program import Program
from worldmodel.engine.replay import replay
from worldmodel.errors import UserError, require_whole_number
from worldmodel.files import read_header, require_unused, write_header
from worldmodel.models.dit.config import DiTConfig
from worldmodel.models.family import Family
from worldmodel.pictures import Picture, comparison_sheet, save_png
from worldmodel.training.latents import encode_store
from worldmodel.training.loop import Stage, train_stage
from worldmodel.training.update import Schedule

FORMAT_VERSION = 1
HEADER = "run.json"
RECORDINGS = "episodes"
STARTS = 8
SAMPLE_CLIPS, SAMPLE_FRAMES, SAMPLE_COLUMNS = 3, 33, 9


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The two networks, and how each is trained."""

    codec: AutoencoderConfig
    codec_training: Schedule
    dynamics: DiTConfig
    dynamics_training: Schedule
    seed: int = 0
    """Of the first weights, the order of the clips and the noise."""

    def __post_init__(self) -> None:
        require_whole_number("seed", self.seed, 0, 2**31 - 1)

    def capped(self, steps: int) -> Self:
        """With at most `steps` steps in each stage."""
        codec, dynamics = (
            dataclasses.replace(schedule, steps=min(steps, schedule.steps))
            for schedule in (self.codec_training, self.dynamics_training)
        )
        return dataclasses.replace(self, codec_training=codec, dynamics_training=dynamics)

    def require_fit(self, chips: Chips) -> None:
        for stage, schedule in (("codec", self.codec_training), ("dynamics", self.dynamics_training)):
            if schedule.batch % chips.data.size:
                raise UserError(
                    f"A batch of {schedule.batch} can't be split over data={chips.data.size}. "
                    f"Set --{stage}-training.batch to a multiple of {chips.data.size}."
                )


def train(recipe: Recipe, store: Episodes, out: str | os.PathLike[str], chips: Chips) -> None:
    """Leaves a playable model in `out`, from the world model's first checkpoint on."""
    run, blueprint = epath.Path(out).resolve(), Blueprint(store.spec, recipe.codec, recipe.dynamics)
    # Whatever would stop the second stage should stop the first.
    Clips(store.reader, "frames", recipe.dynamics.clip_frames)
    recipe.require_fit(chips)
    _claim(run, {**blueprint.to_json(), "seed": recipe.seed, "store": store.fingerprint()})
    networks = blueprint.build(recipe.seed)
    frames = Clips(store.reader, "frames", 1)
    sample_frames = frames.spread(64)["frames"][:, 0]

    def saved(stage: str, step: int, picture: Picture) -> Picture:
        save_png(run / "samples" / f"{stage}-{step:07d}.png", picture)
        return picture

    def show_codec(codec: Codec, step: int) -> Picture:
        real = sample_frames[:: len(sample_frames) // 8]
        return saved("codec", step, comparison_sheet(real[None], np.asarray(_round_trip(codec, real))[None]))

    # The latents belong to one codec, so once they exist a longer schedule trains it no further.
    schedule = (recipe.capped(1) if (run / "latents").exists() else recipe).codec_training
    codec = train_stage(
        Stage("codec", networks.codec, _codec_loss, frames, schedule, show_codec), run, chips, recipe.seed
    )
    codec = codec.calibrated(sample_frames)
    clips = Clips(encode_store(store, codec, run / "latents", chips), "latents", recipe.dynamics.clip_frames)
    starts = _starts(store)

    def export(dynamics: Family) -> Model:
        model = Model(blueprint, Networks(codec, dynamics), starts, store.fingerprint())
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


def require_run_or_unused(run: epath.Path) -> None:
    """A run that records its own data holds that before it holds anything else."""
    if not run.is_dir() or not ((run / HEADER).exists() or [path.name for path in run.iterdir()] == [RECORDINGS]):
        require_unused(run, "run")


def _claim(run: epath.Path, identity: dict[str, Any]) -> None:
    """Makes `run` a run of this identity, or checks that it is one."""
    require_run_or_unused(run)
    if not (run / HEADER).exists():
        run.mkdir(parents=True, exist_ok=True)
        write_header(run / HEADER, FORMAT_VERSION, identity)
    with read_header(run / HEADER, FORMAT_VERSION, "Restore it from a copy, or train into a new folder.") as header:
        # Through the classes, so that a setting newer than the run counts as its default.
        before = header | Blueprint.from_json(header).to_json()
        for part in ("store", "seed"):
            if before[part] != identity[part]:
                raise UserError(
                    f"{run} was begun with another {part}: {before[part]}. Use that, or choose a new --out."
                )
        for part in ("codec", "dynamics"):
            for name, value in identity[part].items():
                if before[part][name] != value:
                    raise UserError(
                        f"{run} was begun with {part}.{name} = {before[part][name]}, not {value}. Give the same "
                        "settings to resume it, or choose a new --out."
                    )


def _codec_loss(codec: Codec, batch: dict[str, jax.Array], keys: jax.Array, seq: Axis) -> Metrics:
    # A crop has no tokens to share, so the chips of `seq` all do the same work.
    metrics = jax.vmap(codec.loss)(batch["frames"][:, 0], keys)
    return {name: values.mean() / seq.size for name, values in metrics.items()}


def _dynamics_loss(dynamics: Family, batch: dict[str, jax.Array], keys: jax.Array, seq: Axis) -> Metrics:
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
