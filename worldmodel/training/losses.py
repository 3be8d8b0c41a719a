"""Each stage's loss, in the one form that the loop takes."""

import jax
import jax.numpy as jnp

from parallel.sequence import Seq
from worldmodel.codecs.protocol import Codec, Metrics
from worldmodel.models.family import Family, Teacher
from worldmodel.models.guesser import Guesser
from worldmodel.models.predictor import Predictor

Batch = dict[str, jax.Array]


def of_frames(codec: Codec, _: None, batch: Batch, keys: jax.Array, seq: Seq) -> Metrics:
    return _unshared(jax.vmap(codec.loss)(batch["frames"][:, 0], keys), seq)


def of_latents(
    model: Family | Predictor, teacher: Family | None, batch: Batch, keys: jax.Array, seq: Seq, steps: int = 0
) -> Metrics:
    """`steps` are the teacher's."""
    latents = batch["latents"]
    widened = latents.astype(jnp.float32) if jnp.issubdtype(latents.dtype, jnp.floating) else latents
    return model.loss(widened, batch["actions"], keys, seq, teacher and Teacher(teacher, steps))  # pyright: ignore


def of_actions(guesser: Guesser, _: None, batch: Batch, keys: jax.Array, seq: Seq) -> Metrics:
    by_player = batch["actions"].swapaxes(1, 2)
    return _unshared(guesser.loss(by_player.reshape(-1, *by_player.shape[2:])), seq)


def _unshared(metrics: Metrics, seq: Seq) -> Metrics:
    """With no tokens to share, the chips of `seq` all do the same work."""
    return {name: values.mean() / seq.size for name, values in metrics.items()}
