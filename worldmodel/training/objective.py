"""What a stage minimises, in the one form that the loop and `plan` take."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from parallel.jaxpr_counts import product_flops
from parallel.layout import Layout
from parallel.mesh import DeviceMesh
from worldmodel.codecs.critics import Critics, loss_with_critics
from worldmodel.core.codec import LatentShape
from worldmodel.core.family import Actions, Latents, Teacher
from worldmodel.core.part import Batch, Loss, Metrics
from worldmodel.core.sampler import Channels
from worldmodel.core.tracking import VARIABLES
from worldmodel.engine.config import ModelConfig

StageName = Literal["codec", "dynamics", "distillation"]
PROMPTS = "prompts"


@dataclasses.dataclass(frozen=True, eq=False)
class Objective:
    build: Callable[[], Any]
    """Makes the network with random weights. It is only ever traced, so no device holds them whole."""
    loss: Loss
    sample: dict[str, Any]
    """One clip, or its shapes."""
    frozen: Any = None
    splits_seq: bool = False
    fixed: str = ""

    @functools.cached_property
    def abstract(self) -> Any:
        return jax.eval_shape(self.build)

    def batch(self, size: int, sharding: Any = None) -> dict[str, Any]:
        """As shapes."""
        return jax.tree.map(lambda a: jax.ShapeDtypeStruct((size, *a.shape), a.dtype, sharding=sharding), self.sample)

    def share(self, network: Any, frozen: Any, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
        """This chip's share of each mean. Those of `seq` add up to it."""
        widened = {name: each.astype(jnp.float32) if each.dtype == np.float16 else each for name, each in batch.items()}
        metrics = self.loss(network, frozen, widened, keys, mesh)
        has_loss = isinstance(metrics, dict) and "loss" in metrics
        chex.assert_equal(has_loss, True, custom_message="A loss returns a dictionary of means, with one called loss.")
        return {name: jnp.mean(each) / (1 if self.splits_seq else mesh.seq.size) for name, each in metrics.items()}

    @functools.cached_property
    def flops(self) -> float:
        """The model's, for one sample: the products of the loss and its gradient, with none repeated or padded."""

        def loss(network: Any, frozen: Any, batch: Batch) -> Array:
            keys, mesh = jax.random.split(jax.random.key(0), 1), DeviceMesh.abstract(Layout(), "cpu")
            return self.share(network, frozen, batch | {"progress": jnp.float32(0)}, keys, mesh)["loss"]

        return product_flops(jax.make_jaxpr(jax.grad(loss))(self.abstract, self.frozen, self.batch(1)).jaxpr)


def stored_dtype(latent: LatentShape) -> np.dtype:
    return np.dtype(np.uint8 if latent.is_picture else np.float16 if latent.dtype.kind == "f" else latent.dtype)


def objective_for(config: ModelConfig, stage: StageName, teacher_steps: int = 0) -> Objective:
    """From shapes alone, with no store."""
    spec, abstract = config.spec, config.abstract()
    if stage == "codec":
        frames = jax.ShapeDtypeStruct((2, *spec.frame_shape), jnp.uint8)
        codec, loss = config.codec.base, codec_loss(Critics())
        return Objective(lambda: codec.build(spec, nnx.Rngs(0)), loss, {"frames": frames}, fixed=codec.fixed_path)
    length, latent, family = config.dynamics.clip_frames, abstract["codec"].latent, abstract["dynamics"]
    clip = {
        "latents": jax.ShapeDtypeStruct((length, *latent.shape), stored_dtype(latent)),
        "actions": jax.ShapeDtypeStruct((length - 1, spec.players, len(spec.controls)), jnp.float32),
    }
    loss, teacher = family_loss(config.channels, teacher_steps), family if stage == "distillation" else None
    fixed = config.dynamics.sketch_path
    return Objective(lambda: config.build(0)["dynamics"], loss, clip, teacher, family.splits_seq, fixed)


def codec_loss(critics: Critics) -> Loss:
    def loss(trained: Any, resnet: Any, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
        frames, following = jnp.unstack(batch["frames"], axis=1)
        return loss_with_critics(critics, trained, resnet, frames, following, keys, mesh.space, batch["progress"])

    return loss


def family_inputs(channels: Channels, batch: Batch) -> tuple[Latents, Actions]:
    variables = batch[VARIABLES][:, 1:] if VARIABLES in batch else None
    return channels.scene(batch["latents"]), channels.conditions(batch["actions"], batch.get(PROMPTS), variables)


def family_loss(channels: Channels, teacher_steps: int = 0) -> Loss:
    def loss(family: Any, teacher: Any, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
        clips = family_inputs(channels, batch)
        if teacher is None:
            return family.loss(*clips, keys, mesh.seq, batch["progress"])
        return family.distillation_loss(*clips, keys, mesh.seq, batch["progress"], Teacher(teacher, teacher_steps))

    return loss
