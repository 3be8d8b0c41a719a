"""What the trainer and the engine need from a codec."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray, Shaped, UInt8

from parallel.axis import Axis
from worldmodel.core.errors import UserError
from worldmodel.core.part import Metrics, PartConfig
from worldmodel.core.spec import Spec

# From 0 to 255. It is uint8, unless a gradient is to reach the pixels.
Frame = Shaped[Array, "players height width 3"]
Frames = UInt8[Array, "samples players height width 3"]
Latent = Shaped[Array, "players ..."]
# One device's rows of each view, from -1 to 1. What lies past the picture's height or width is cut off later.
Strip = Float[Array, "players rows columns 3"]
# Takes a codec's own metrics, the views that it drew and the real ones, and adds any further losses.
ExtraLoss = Callable[[Metrics, Array, Array], Metrics]
# A latent may end with one channel for each style in which a scene can be drawn. This value marks the chosen one, and
# stands well clear of a world model's errors.
STYLE_LEVEL = 3.0


def no_extra_loss(metrics: Metrics, drawn: Array, real: Array) -> Metrics:
    return metrics


@dataclasses.dataclass(frozen=True)
class LatentShape:
    """Of one moment of one world."""

    shape: tuple[int, ...]
    levels: int = 0
    """With 0 a latent is numbers. Otherwise it is tokens: its last axis is a token's digits, each below `levels`."""
    is_picture: bool = False
    """Whether it has a token for each pixel, of one digit that fits a byte."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int32 if self.levels else np.float32)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_grid(self) -> bool:
        """`[players, rows, columns, channels]`, as the networks that come with this package expect."""
        return len(self.shape) == 4

    def require(self, tokens: bool, grid: bool = False) -> None:
        if grid and not self.is_grid:
            raise UserError(f"This network takes latents of [players, rows, columns, channels], not {[*self.shape]}.")
        if tokens != bool(self.levels):
            wanted, made = ("tokens", "numbers") if tokens else ("numbers", "tokens")
            raise UserError(f"This world model takes {wanted}, and its codec makes {made}. Choose another codec.")


class Codec(nnx.Module):
    """A new one owes `latent`, `encode`, `decode` and `loss`. Each runs inside `shard_map`."""

    @property
    def latent(self) -> LatentShape:
        raise NotImplementedError

    def encode(self, frame: Frame, space: Axis) -> Latent:
        """One moment of one world, as whole arrays. In between, each device of `space` may work on its own rows."""
        raise NotImplementedError

    def decode(self, latent: Latent, space: Axis) -> Strip:
        """A codec that draws whole views returns `space.share(views, along=1)`."""
        raise NotImplementedError

    def loss(self, frames: Frames, keys: PRNGKeyArray, space: Axis, extra_loss: ExtraLoss = no_extra_loss) -> Metrics:
        """Means over the samples, which have a key each. All devices of `space` return the same."""
        raise NotImplementedError

    def loss_by_change(
        self, frames: Frames, following: Frames, keys: PRNGKeyArray, space: Axis, extra_loss: ExtraLoss
    ) -> Metrics:
        """What training calls. A codec may give more weight to what is different in the `following` frames."""
        return self.loss(frames, keys, space, extra_loss)

    @property
    def is_calibrated(self) -> bool:
        """Asked of one that a run inherits, whose latents keep their scale if it is."""
        return True

    def calibrated(self, frames: Frames) -> Self:
        """The trained codec, with its latents brought to the scale that world models expect."""
        return self

    def encode_recorded(self, frame: Frame, known: Any, space: Axis) -> Latent:
        """For training, with what the settings' `recorded` took from the store."""
        return self.encode(frame, space)


@dataclasses.dataclass(frozen=True)
class CodecConfig(PartConfig):
    """A new one owes its fields and `build`."""

    registry_kind: ClassVar = "codec"
    is_inherited: ClassVar = True
    needs_training: ClassVar[bool] = True
    base_path: ClassVar[str] = ""
    """If it wraps another codec, the attribute that holds it. The codec's stage trains that one alone."""
    fixed_path: ClassVar[str] = ""
    """An attribute that training leaves as it is. Its weights must come from elsewhere."""
    most_tuning_rate: ClassVar[float] = math.inf

    @property
    def cell(self) -> int:
        """If it takes pictures of any size, one by one, the side of a latent cell in pixels."""
        return 0

    def build(self, spec: Spec, rngs: nnx.Rngs) -> Codec:
        raise NotImplementedError

    def initial(self, spec: Spec, spread: Callable[[int], Iterator[np.ndarray]]) -> dict[str, np.ndarray]:
        """Weights that are taken from the recordings, by name. `spread` yields up to so many evenly spaced frames."""
        return {}

    def recorded(self, arrays: Mapping[str, np.ndarray]) -> tuple[np.ndarray, Any]:
        """From some rows of an episode: the frames to train on and encode, and what `encode_recorded` knows."""
        return arrays["frames"], None

    @property
    def base(self) -> "CodecConfig":
        return getattr(self, self.base_path) if self.base_path else self

    @property
    def styles(self) -> int:
        """How many its latent chooses among. A prompt then picks one, and the world model never sees them."""
        return 0

    def captioned_styles(self, reader: Any) -> tuple[list[str], np.ndarray]:
        """A store's captions, and the style that each was shown with."""
        raise NotImplementedError
