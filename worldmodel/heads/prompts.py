"""Prompts: from a sentence's embedding to a few numbers for the world model, or to one of the codec's styles."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Float32, Int

from worldmodel.core.codec import LatentShape
from worldmodel.core.head import HeadConfig
from worldmodel.core.registry import register
from worldmodel.core.sampler import Channels
from worldmodel.core.spec import Spec

Embeddings = Float32[np.ndarray, "texts features"]
Menu = Float32[np.ndarray, "entries features"]
# The usual size of one of those numbers, over the training captions.
SPREAD = 0.25
# Added to the spread of one style's captions in every direction, as a share of its mean. It helps with new words.
SHRINKAGE = 0.2


@register("prompts")
@dataclasses.dataclass(frozen=True)
class PromptsConfig(HeadConfig):
    encoder: str
    features: int
    """Of the encoder's embedding."""
    numbers: int
    """What the world model is given of it."""
    menu: tuple[str, ...]
    """Prompts that need no encoder."""
    picks_look: bool = False
    """Whether the numbers are the codec's styles."""
    traits: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    """Of those styles. With any, prompts are read by their words, and the weights go unused."""
    examples: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    """Captions that lie far apart, and one for each way of denying. With none, no caption is declined."""
    least_likeness: float = dataclasses.field(default=-1.0, compare=False, repr=False)
    """A prompt is declined unless it has this cosine with one of those, or of the menu."""
    fillers: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)

    def build(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> "AnyPrompts":
        return StylePrompts(self.features, self.numbers, len(self.menu)) if self.picks_look else Prompts(self)

    @property
    def channels(self) -> Channels:
        return Channels(style=self.numbers) if self.picks_look else Channels(prompt=self.numbers)


class Prompts(nnx.Module):
    """Keeps of an embedding the directions in which the training captions differ most. It is fitted, not trained."""

    def __init__(self, config: PromptsConfig) -> None:
        self.mean = nnx.Param(jnp.zeros(config.features))
        self.directions = nnx.Param(jnp.zeros((config.features, config.numbers - 1)))
        self.menu = nnx.Param(jnp.zeros((len(config.menu), config.features)))

    @classmethod
    def fitted(cls, config: PromptsConfig, captions: Embeddings, menu: Menu) -> "Prompts":
        mean, directions = captions.mean(axis=0), np.zeros((config.features, config.numbers - 1))
        _, sizes, found = np.linalg.svd((captions - mean).astype(np.float64), full_matrices=False)
        found = found[sizes > 1e-3 * max(sizes[0], 1e-3)][: config.numbers - 1]
        if len(found):
            # A direction's sign is the library's whim, and a resumed run must find the same.
            found *= np.sign(found[np.arange(len(found)), np.abs(found).argmax(axis=1)])[:, None]
            directions[:, : len(found)] = found.T * SPREAD / np.std((captions - mean) @ found.T)
        prompts = cls(config)
        # Rounded as they will be in the model's file.
        prompts.mean, prompts.directions, prompts.menu = (
            nnx.Param(each.astype(np.float16).astype(np.float32)) for each in (mean, directions, menu)
        )
        return prompts

    def numbers(self, embeddings: Embeddings) -> Float32[np.ndarray, "texts numbers"]:
        """The first tells an average prompt from none."""
        kept = (embeddings - np.asarray(self.mean[...])) @ np.asarray(self.directions[...])
        return np.pad(kept, ((0, 0), (1, 0)), constant_values=2 * SPREAD).clip(-1, 1).astype(np.float32)


class StylePrompts(nnx.Module):
    """Tells a style from a sentence's embedding, by linear discriminant analysis. It is fitted, not trained."""

    def __init__(self, features: int, styles: int, menu: int) -> None:
        self.directions, self.offsets = nnx.Param(jnp.zeros((features, styles))), nnx.Param(jnp.zeros(styles))
        self.menu = nnx.Param(jnp.zeros((menu, features)))

    @classmethod
    def fitted(cls, captions: Embeddings, shown: Int[np.ndarray, " texts"], styles: int, menu: Menu) -> "StylePrompts":
        """Each caption was `shown` with that style."""
        members, features = np.eye(styles)[shown], captions.shape[1]
        counts = members.sum(axis=0)
        means = members.T @ captions / np.maximum(counts, 1)[:, None]
        apart = captions - means[shown]
        spread = apart.T @ apart / len(captions)
        spread += np.eye(features) * max(SHRINKAGE * np.trace(spread), 0.01) / features
        directions = np.linalg.solve(spread, means.T)
        offsets = np.log(np.maximum(counts, 1) / len(captions)) - 0.5 * np.sum(means.T * directions, axis=0)
        # Only their order matters, so they are brought into float16's range. A style with no caption is never picked.
        scale = np.abs(directions).max() * features**0.5
        offsets = np.where(counts, offsets / scale, -1e4)
        prompts = cls(features, styles, len(menu))
        prompts.directions, prompts.offsets, prompts.menu = (
            nnx.Param(each.astype(np.float16).astype(np.float32)) for each in (directions / scale, offsets, menu)
        )
        return prompts

    def numbers(self, embeddings: Embeddings) -> Float32[np.ndarray, "texts styles"]:
        """1 for the likeliest style, and 0 for the others."""
        scores = embeddings @ np.asarray(self.directions[...]) + np.asarray(self.offsets[...])
        return np.eye(scores.shape[1], dtype=np.float32)[scores.argmax(axis=1)]


AnyPrompts = Prompts | StylePrompts
