"""The network that guesses a game's variables from a picture, for a world that begins from frames alone."""

import dataclasses
import functools
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from parallel.mesh import DeviceMesh
from worldmodel.core.codec import LatentShape
from worldmodel.core.errors import require_positive
from worldmodel.core.family import Latent
from worldmodel.core.head import HeadConfig
from worldmodel.core.part import Batch, Metrics, RunContext, Stage, Task
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec
from worldmodel.core.tracking import VALUE, VARIABLES, Tracker, Values
from worldmodel.data.clips import Clips
from worldmodel.heads.encoder import as_numbers, cells_of
from worldmodel.layers.conditioning import own_first
from worldmodel.layers.convolution import fold
from worldmodel.layers.dense import Dense

# A guess is one of at most this many values, evenly spaced.
MOST_LEVELS = 1024
# About how many numbers are kept of a view, place by place.
KEPT = 768
CELL_WIDTH = 32
# Reading a clip costs about as much as reading a frame.
CLIP_FRAMES = 2


@register("variable-reader")
@dataclasses.dataclass(frozen=True)
class VariableReaderConfig(HeadConfig):
    """The network that guesses the variables when a world is reset to frames. It is trained if the store has any."""

    is_inherited: ClassVar = True
    for_variables: ClassVar = True

    width: int = 192

    def __post_init__(self) -> None:
        require_positive(self, "width")

    def build(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> "VariableReader":
        return VariableReader(self, spec, latent, rngs)

    def stages(self) -> tuple[Stage, ...]:
        return (Stage("reader", "reader_training", _task),)


def _task(context: RunContext) -> Task:
    def loss(reader: VariableReader, _: None, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
        latents, tracked = (jax.lax.collapse(batch[name], 0, 2) for name in ("latents", VARIABLES))
        return reader.loss(latents, tracked[..., VALUE, :])

    return Task(loss, Clips(context.latents, "latents", CLIP_FRAMES, between=(), beside=[VARIABLES]))


@functools.cache
def _levels(tracker: Tracker) -> Float[np.ndarray, "levels variables"]:
    """A variable that has fewer repeats its last."""
    low, high = tracker.seen("low"), tracker.seen("high")
    # One that moves by steps stays on their grid.
    seen = (each.measured for each in tracker.variables)
    moves = ((*each.steps, *(landing - each.low for landing in each.landings)) for each in seen)
    grid = np.array([math.gcd(*map(int, each)) or 1 for each in moves]) * (tracker.seen("glides") == 0)
    spacing = (high - low) / (MOST_LEVELS - 1)
    spacing = np.where(grid, grid * np.maximum(1, np.ceil(spacing / np.maximum(grid, 1))), spacing)
    count = 1 + int(np.max(np.round((high - low) / np.maximum(spacing, 1e-30))))
    return np.minimum(low + np.arange(count)[:, None] * spacing, high).astype(np.float32)


class VariableReader(nnx.Module):
    """It gives the features that it expects of each variable, and the value whose own fit them best is its guess."""

    def __init__(self, config: VariableReaderConfig, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> None:
        self.latent, self.tracker, width = latent, Tracker(spec.variable_details), config.width
        cells, depth = cells_of(latent)
        # A number for each cell of a large grid would be slow, and no better.
        self.patch = 2 if len(latent.shape) == 4 and cells >= 2 * KEPT else 1
        if self.patch > 1:
            *grid, depth = jax.eval_shape(self._numbers, jax.ShapeDtypeStruct(latent.shape, latent.dtype)).shape[1:]
            cells = math.prod(grid)
        kept = max(1, KEPT // cells)
        self.enter, self.keep = Dense(depth, CELL_WIDTH, rngs, gain=2.0), Dense(CELL_WIDTH, kept, rngs, gain=2.0)
        self.join = Dense(spec.players * (kept * cells + 1), width, rngs)
        self.widen, self.narrow = Dense(width, width, rngs, gain=2.0), Dense(width, width, rngs)
        self.head = Dense(width, len(self.tracker.owners), rngs, gain=0.1)

    def __call__(self, latent: Latent) -> Values:
        levels = jnp.asarray(_levels(self.tracker))
        return levels[self._logits(latent).argmax(axis=-1), np.arange(len(self.tracker))]

    def _numbers(self, latents: Array) -> Array:
        numbers = as_numbers(self.latent, latents)
        return fold(numbers, self.patch) if self.patch > 1 else numbers

    def _logits(self, latent: Latent) -> Float[Array, "worlds players variables levels"]:
        tracker, (worlds, players), levels = self.tracker, latent.shape[:2], _levels(self.tracker)
        cells = self.keep(jax.nn.silu(self.enter(self._numbers(latent)))).reshape(worlds, players, -1)
        own = jnp.concatenate([cells, jnp.zeros((worlds, players, 1)).at[:, 0].set(1)], axis=-1)
        hidden = jax.nn.silu(self.join(own_first(own)))
        expected = 4 * self.head(hidden + self.narrow(jax.nn.silu(self.widen(hidden))))
        is_own = tracker.owners == np.arange(len(tracker))[:, None]
        logits = (expected[..., None, :] * is_own) @ tracker.of_values(levels).T.astype(np.float32)
        return jnp.where(np.diff(levels, axis=0, prepend=-np.inf).T > 0, tracker.agreed(logits), -1e9)

    def loss(self, latent: Latent, values: Values) -> Metrics:
        tracker, logits = self.tracker, self._logits(latent)
        distances = jnp.abs(tracker.between(_levels(tracker), values[..., None, :])).swapaxes(-1, -2)
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, distances.argmin(axis=-1)).mean()
        off = jnp.take_along_axis(distances, logits.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
        return {"loss": loss, "missed": jnp.mean(off > tracker.seen("usual") * tracker.are("position", "angle"))}
