"""A latent from a frame's conditions alone. Where those say where the player is, it is a map of the level."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from worldmodel.core.errors import require_positive, require_whole_number
from worldmodel.core.family import Actions, FamilyConfig
from worldmodel.core.parameters import Table
from worldmodel.core.part import ADDED_LATER
from worldmodel.core.poses import RIVAL_FEATURES, rival_features
from worldmodel.core.sampler import has_variables, pose_places
from worldmodel.core.spec import Spec
from worldmodel.kernels.blocks import EPSILON
from worldmodel.layers.conditioning import feature_count, from_rest, own_first
from worldmodel.layers.dense import Dense
from worldmodel.models.rays import Cells, Rays, Sights

# How the conditions enter a column varies smoothly across the view, as a sum of this many cosines.
COSINES = 4

Drawn = Float[Array, "worlds frames players rows columns channels"]


def cosines(columns: int) -> Float[np.ndarray, "columns cosines"]:
    orders, across = np.arange(COSINES), (np.arange(columns)[:, None] + 0.5) / columns
    return (np.cos(np.pi * orders * across) / np.sqrt(1 + orders)).astype(np.float32)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SketchSettings(FamilyConfig):
    sketch_width: int = dataclasses.field(default=0, metadata=ADDED_LATER)
    """Of a network that sketches each frame from the game's variables alone, so that play can't leave the level's
    plan. It suits a game whose variables say where the player is. With 0, or no variables, there is none."""
    sketch_layers: int = dataclasses.field(default=4, metadata=ADDED_LATER)
    sketch_depths: int = dataclasses.field(default=32, metadata=ADDED_LATER)
    """If the variables say where a player is and faces, each column of the sketch reads a learned plan of the level at
    this many distances. With 0 there is no plan."""

    def __post_init__(self) -> None:
        require_positive(self, "sketch_layers")
        require_whole_number("sketch_width", self.sketch_width, 0, 2**16)
        require_whole_number("sketch_depths", self.sketch_depths, 0, 2**10)

    @property
    def sketch_path(self) -> str:
        return "network.sketch" * bool(self.sketch_width)

    def sketches(self, spec: Spec) -> bool:
        return bool(self.sketch_width) and has_variables(spec)


class Sketch(nnx.Module):
    """One MLP draws every column of every view.

    A turn or a scroll shows the same things in other columns, so each example teaches all of them. An MLP that draws
    the whole view must learn each column apart, and with twice the weights it still loses small things.
    """

    def __init__(self, config: SketchSettings, spec: Spec, shape: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.spec, self.shape = spec, shape
        (players, rows, columns, channels), width, layers = shape, config.sketch_width, config.sketch_layers
        self.pose = tuple(pose_places(spec)) * bool(config.sketch_depths)
        self.rays = Rays(players, columns, config.sketch_depths, width, rngs) if self.pose else None
        inputs = players * feature_count(spec) + RIVAL_FEATURES * bool(self.rays and self.rays.has_rivals)
        self.enter = Dense(inputs, COSINES * width, rngs, gain=1.5, bias=False)
        self.place = Table(
            0.3 * jax.random.normal(rngs.params(), (players, columns, width)), axes=("players", "columns", "embed")
        )
        self.gated = nnx.List(Dense(width, 2 * width, rngs, bias=False) for _ in range(layers))
        self.mixed = nnx.List(Dense(width, width, rngs, gain=0.5, bias=False) for _ in range(layers))
        self.leave = Dense(width, rows * channels, rngs, gain=0.1, bias=False)
        self.cells = Cells(self.rays, rows, width, channels, rngs) if self.rays else None
        self.backdrop = Table(jnp.zeros(shape), axes=("players", "rows", "columns", "channels"))

    def sights(self, actions: Actions, progress: Array | float = 1.0) -> Sights | None:
        return self.rays and self.rays(actions[..., np.array(self.pose)], progress)

    def __call__(self, actions: Actions) -> Drawn:
        return self.drawn(actions, self.sights(actions))

    def drawn(self, actions: Actions, sights: Sights | None) -> Drawn:
        (players, rows, columns, _), lead = self.shape, actions.shape[:2]
        everyone = own_first(from_rest(self.spec, actions))
        if self.rays and self.rays.has_rivals:
            everyone = jnp.concatenate([everyone, rival_features(actions[..., np.array(self.pose)])], axis=-1)
        stream = jnp.matmul(cosines(columns), self.enter(everyone).reshape(*lead, players, COSINES, -1))
        stream += self.place[...] + (sights.columns if sights else 0)
        for gated, mixed in zip(self.gated, self.mixed, strict=True):
            normed = stream * jax.lax.rsqrt(jnp.mean(stream**2, axis=-1, keepdims=True) + EPSILON)
            gate, value = jnp.split(gated(normed), 2, axis=-1)
            stream += mixed(jax.nn.silu(gate) * value)
        drawn = self.leave(stream) + (self.cells(stream, sights) if self.cells and sights else 0)
        return drawn.reshape(*lead, players, columns, rows, -1).swapaxes(3, 4) + self.backdrop[...]
