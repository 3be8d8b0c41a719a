"""How one stage is trained."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from worldmodel.core.errors import UserError, require_finite, require_positive, require_whole_number
from worldmodel.core.parameters import FloatPrecision, float_precision

WARMUP_STEPS = 100
COOLDOWN_SHARE = 0.6
KEEPABLE = ("attention", "qkv", "mlp")


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How one stage is trained."""

    steps: int = 0
    """With 0 the stage is left out, if a model can do without it."""
    batch: int = 8
    """Samples in a step, over all chips."""
    learning_rate: float = 2e-3
    """The peak. It warms up, holds, and falls to zero over the last 60% of the steps."""
    weight_decay: float = 0.05
    average_decay: float = 0.995
    """Of the weights' exponential moving average (EMA), which is what gets played."""
    precision: FloatPrecision | None = None
    """Of the matrix products: by default float32 on a CPU, and bfloat16 elsewhere. Weights, sums and the optimiser
    stay in float32."""
    save_every: int = 250
    """The most steps between checkpoints, and so the most that a crash can cost."""
    accumulate: int = 1
    """Each chip takes its samples in this many parts, one after another. The step is the same, in less memory."""
    rematerialise: bool = False
    """Keep only each block's inputs for the gradient: a third more products, in far less memory."""
    keep: str = "attention"
    """What rematerialise keeps too, so as not to work it out again: none, or any of attention, qkv and mlp, with commas
    between them."""
    kernels: str = "default"
    """default takes the quickest that match their references. Or all, none, or names with commas between them."""

    def __post_init__(self) -> None:
        require_whole_number("steps", self.steps, 0, 2**31 - 1)
        require_positive(self, "batch", "learning_rate", "save_every", "accumulate")
        require_finite(self)
        if not set(self.kept) <= {"none", *KEEPABLE}:
            raise UserError(f"keep is none, or any of {', '.join(KEEPABLE)}. Got {self.keep!r}.")
        if self.weight_decay < 0:
            raise UserError(f"weight_decay must be from 0 up. Got {self.weight_decay}.")
        if not 0 <= self.average_decay < 1:
            raise UserError(f"average_decay must be from 0 up to, but not including, 1. Got {self.average_decay}.")

    @property
    def kept(self) -> tuple[str, ...]:
        return tuple(str(self.keep).lower().replace(",", " ").split())

    def settled(self, platform: str) -> Any:
        return dataclasses.replace(self, precision=self.precision or float_precision(platform))

    def rate(self, step: Any, steps: Any) -> Array:
        """At that step of so many."""
        rising = (step + 1) / jnp.minimum(WARMUP_STEPS, 1 + steps // 10)
        falling = (steps - step) / (COOLDOWN_SHARE * steps)
        return self.learning_rate * jnp.minimum(jnp.minimum(rising, falling), 1.0)

    @property
    def save_stride(self) -> int:
        """A checkpoint is written while training goes on, so it is begun early enough to be there in time."""
        return self.save_every - self.save_every // 5


@dataclasses.dataclass(frozen=True)
class Painting(Schedule):
    """How the codec learns the looks of a store that has several."""

    looks: int = 2
    """How many there are."""


@dataclasses.dataclass(frozen=True)
class Imagination(Schedule):
    """How an agent is trained in imagination, inside the world model."""

    horizon: int = 16
    """The frames that it plays from each recorded moment."""
    discount: float = 0.95
    entropy: float = 0.01
    """The weight of the loss that keeps it trying every action."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "horizon")
        if not (0 <= self.discount < 1 and self.entropy >= 0):
            raise UserError("The discount must be from 0 up to, but not including, 1, and the entropy from 0 up.")
