"""Losses for any codec that come from other networks: a perceptual one, and an adversarial one."""

import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from parallel.axis import Axis
from parallel.spatial import Strips
from worldmodel.core.codec import Codec, Frames
from worldmodel.core.errors import UserError, require_positive
from worldmodel.core.part import Metrics
from worldmodel.kernels.blocks import unit_rms
from worldmodel.layers.convolution import Convolution, Image, Output, fold
from worldmodel.layers.dense import Dense
from worldmodel.layers.resnet import USUAL, ResNet, stages


@dataclasses.dataclass(frozen=True)
class Critics:
    """Further losses for the codec. Both trade PSNR for a picture that looks sharper."""

    perceptual: float = 0.0
    """The weight of the error in a pretrained ResNet-18's features. Try 0.01."""
    features: str = USUAL
    """That network: resnet18, which is fetched once from Hugging Face, or a file of its weights."""
    adversarial: float = 0.0
    """The weight of fooling a discriminator, which is trained beside the codec. Try 0.002."""
    adversarial_after: float = 0.5
    """The share of the steps for which the codec ignores it."""
    widths: tuple[int, ...] = (32, 64)
    """The discriminator's channels at each level. The first has a quarter of the rows, and each later one half."""

    def __post_init__(self) -> None:
        require_positive(self, "widths")
        for name, most in (("perceptual", math.inf), ("adversarial", math.inf), ("adversarial_after", 1)):
            if not 0 <= getattr(self, name) < most:
                raise UserError(f"{name} must be from 0 up to, but not including, {most}. Got {getattr(self, name)}.")


class Discriminator(nnx.Module):
    """Says of each patch whether it is real. Every chip of `space` works on the whole view."""

    def __init__(self, widths: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.levels = nnx.List(Convolution(4 * a, b, rngs) for a, b in itertools.pairwise((4 * 3, *widths)))
        self.verdict = Dense(widths[-1], 1, rngs)

    def __call__(self, pixels: Image) -> Output:
        features = fold(pixels, 2)
        for level in self.levels:
            features = fold(features, 2)
            features = jax.nn.leaky_relu(level(features, Strips(Axis(), features.shape[1])), 0.2)
        return self.verdict(features)


class WithDiscriminator(nnx.Module):
    """One network to the trainer. Each side's loss holds the other side's weights still."""

    def __init__(self, codec: Codec, critics: Critics, rngs: nnx.Rngs) -> None:
        self.codec, self.discriminator = nnx.data(codec), Discriminator(critics.widths, rngs)


def codec_of(trained: Codec | WithDiscriminator) -> Codec:
    return trained.codec if isinstance(trained, WithDiscriminator) else trained


def loss_with_critics(
    critics: Critics,
    trained: Codec | WithDiscriminator,
    resnet: ResNet | None,
    frames: Frames,
    following: Frames,
    keys: PRNGKeyArray,
    space: Axis,
    progress: Array,
) -> Metrics:
    fixed = jax.lax.stop_gradient

    def extra_loss(metrics: Metrics, drawn: Image, real: Image) -> Metrics:
        loss = metrics["loss"]
        if resnet:
            pairs = zip(stages(resnet, drawn), stages(resnet, real), strict=True)
            metrics["perceptual"] = jnp.stack([jnp.mean((unit_rms(a) - unit_rms(b)) ** 2) for a, b in pairs]).mean()
            loss += critics.perceptual * metrics["perceptual"]
        if isinstance(trained, WithDiscriminator):
            verdict = trained.discriminator
            # The hinge loss (Lim and Ye, 2017).
            metrics["discriminator"] = jnp.mean(jax.nn.relu(1 - verdict(real)) + jax.nn.relu(1 + verdict(fixed(drawn))))
            metrics["adversarial"] = -fixed(verdict)(drawn).mean()
            is_heeded = progress >= critics.adversarial_after
            loss += critics.adversarial * (metrics["discriminator"] + is_heeded * metrics["adversarial"])
        return metrics | {"loss": loss}

    return codec_of(trained).loss_by_change(frames, following, keys, space, extra_loss)
