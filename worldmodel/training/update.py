"""One step of training: gradients inside `shard_map`, Muon, and the average of the weights."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from parallel.axis import Axis
from parallel.layout import BY_DATA, WHOLE, Chips
from parallel.sequence import Seq
from worldmodel.codecs.protocol import Metrics
from worldmodel.errors import UserError, require_positive, require_whole_number
from worldmodel.kernels.backend import Backend, use_backend
from worldmodel.layers.dense import FloatPrecision, in_precision
from worldmodel.training.muon import muon

# Takes the model, any network that it learns from, a batch, a key for each sample and the `seq` axis, whose chips
# return shares of the batch's means.
Loss = Callable[[Any, Any, dict[str, Array], PRNGKeyArray, Seq], Metrics]

WARMUP_STEPS = 100
COOLDOWN_SHARE = 0.6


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
    """Of the weight average, which is what gets played."""
    precision: FloatPrecision = "float32"
    """Of the matrix products. Weights, sums and the optimiser stay in float32."""
    save_every: int = 250
    """Steps between checkpoints and sample pictures."""

    def __post_init__(self) -> None:
        require_whole_number("steps", self.steps, 0, 2**31 - 1)
        require_positive(self, "batch", "learning_rate", "save_every")
        if not 0 <= self.average_decay < 1:
            raise UserError(f"average_decay must be from 0 up to, but not including, 1. Got {self.average_decay}.")

    def rate(self, step: Any) -> Array:
        rising = (step + 1) / min(WARMUP_STEPS, 1 + self.steps // 10)
        falling = (self.steps - step) / (COOLDOWN_SHARE * self.steps)
        return self.learning_rate * jnp.minimum(jnp.minimum(rising, falling), 1.0)


class Progress(NamedTuple):
    """All that training needs to go on. Weights are flat lists, which `jit` takes far faster than modules."""

    step: Array
    weights: list[Array]
    average: list[Array]
    optimiser: Any


def _optimiser(schedule: Schedule, chips: Axis) -> optax.GradientTransformation:
    by_kind = optax.partition(
        {"matrix": muon(schedule.weight_decay, schedule.precision, chips), "other": optax.scale_by_adam(b2=0.99)},
        lambda weights: ["matrix" if weight.ndim == 2 else "other" for weight in weights],
    )
    return optax.chain(optax.clip_by_global_norm(1.0), by_kind, optax.scale_by_learning_rate(schedule.rate))


def begin(model: Any, schedule: Schedule) -> Progress:
    weights = jax.tree.leaves(model)
    copies = [[jnp.copy(weight) for weight in weights] for _ in range(2)]
    return Progress(jnp.int32(0), copies[0], copies[1], _optimiser(schedule, Axis()).init(weights))


def make_update(
    model: Any, loss: Loss, schedule: Schedule, chips: Chips, seed: int, teacher: Any = None
) -> Callable[[Progress, Any], tuple[Progress, Metrics]]:
    structure, optimiser = jax.tree.structure(model), _optimiser(schedule, chips.everyone)
    fixed, teacher_structure = jax.tree.flatten(in_precision(teacher, schedule.precision))
    # The shares of `seq` add up to a mean. The other chips each have a mean of their own, and those are averaged.
    parts = chips.everyone.size // chips.seq.size

    def share_of_loss(
        weights: list[Array], fixed: list[Array], batch: Any, keys: PRNGKeyArray
    ) -> tuple[Array, Metrics]:
        model = structure.unflatten(in_precision(weights, schedule.precision))
        with use_backend(Backend.on(chips.platform)):
            metrics = loss(model, teacher_structure.unflatten(fixed), batch, keys, chips.seq)
        metrics = {name: value / parts for name, value in metrics.items()}
        return metrics["loss"], metrics

    def on_chip(fixed: list[Array], progress: Progress, batch: Any) -> tuple[Progress, Metrics]:
        # Noise follows the step and the sample's place in the whole batch, so no layout changes it.
        step_key = jax.random.fold_in(jax.random.key(seed), progress.step)
        samples = chips.data.share(jnp.arange(schedule.batch), along=0)
        keys = jax.vmap(lambda sample: jax.random.fold_in(step_key, sample))(samples)
        shares = jax.grad(share_of_loss, has_aux=True)(progress.weights, fixed, batch, keys)
        gradients, metrics = chips.everyone.sum(shares)

        changes, optimiser_state = optimiser.update(gradients, progress.optimiser, progress.weights)
        weights: Any = optax.apply_updates(progress.weights, changes)
        # A short memory at first, or a short run's average would still be mostly its random start.
        decay = jnp.minimum(schedule.average_decay, progress.step / (progress.step + 10))
        average: Any = optax.incremental_update(weights, progress.average, 1 - decay)
        metrics["gradient_norm"] = optax.tree.norm(gradients)
        return Progress(progress.step + 1, weights, average, optimiser_state), metrics

    update = jax.jit(chips.on_each(on_chip, (WHOLE, WHOLE, BY_DATA), WHOLE), donate_argnums=1)
    return functools.partial(update, jax.device_put(fixed, chips.sharding(WHOLE)))
