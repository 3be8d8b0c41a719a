"""Some worlds in mid-play."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt32

from parallel import hosts
from worldmodel.core.tracking import Tracked
from worldmodel.engine.extrapolation import History
from worldmodel.engine.mirror import Shared, mirrored
from worldmodel.heads.encoder import Transition

# Named, so that a seed gives the same frames whatever JAX's default is set to.
RANDOM = "threefry2x32"
# Keeps the random key of a suggested action apart from that of the frame that it leads to.
SUGGESTING = 2**31 - 1


class Rows(NamedTuple):
    """Every array has the worlds as its first axis, and one row of each is all there is to a world."""

    dynamics: Any
    keys: UInt32[Array, "worlds 2"]
    history: History | None
    """For extrapolation, if it is on."""
    recent: Transition | None
    """For the heads that read it."""
    prompt: Float[Array, "worlds numbers"] | None
    style: Float[Array, "worlds styles"] | None
    variables: Tracked | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State(Shared):
    """It is a pytree, and `step` consumes it: copy it first to keep it."""

    rows: Rows
    """Padded to a multiple of the layout's `data`."""
    worlds: int = dataclasses.field(metadata={"static": True})
    home: str = dataclasses.field(metadata={"static": True})
    """The kind of model that it is of, and the layout and options that it is padded, split and rounded for."""

    @property
    @mirrored
    def skipped(self) -> Bool[np.ndarray, " worlds"]:
        """Whether each world's last frame was extrapolated."""
        history = self.rows.history
        return np.zeros(self.worlds, bool) if history is None else hosts.fetched(history.run)[: self.worlds] > 0

    def replace(self, **rows: Any) -> "State":
        return dataclasses.replace(self, rows=self.rows._replace(**rows))


def first_keys(seed: Any, worlds: Array) -> PRNGKeyArray:
    """For each of these numbers of worlds, a key for its first state and one for all that follows."""
    root = jax.random.key(seed, impl=RANDOM)
    return jax.vmap(lambda number: jax.random.split(jax.random.fold_in(root, number)), out_axes=1)(worlds)


def next_keys(stored: UInt32[Array, "worlds 2"]) -> PRNGKeyArray:
    """Each world's key for this frame, and its key for all the later ones."""
    return jax.vmap(jax.random.split, out_axes=1)(jax.random.wrap_key_data(stored, impl=RANDOM))


def suggesting_keys(stored: UInt32[Array, "worlds 2"]) -> PRNGKeyArray:
    return jax.vmap(lambda key: jax.random.fold_in(key, SUGGESTING))(next_keys(stored)[0])


def refitted(array: Any, wanted: Any) -> Array:
    """With the shape, type and chips of `wanted`. Layouts differ only in their padding, which is at the end."""
    cropped = array[tuple(slice(size) for size in wanted.shape)].astype(wanted.dtype)
    padding = [(0, size - have) for size, have in zip(wanted.shape, cropped.shape, strict=True)]
    return hosts.spread(array.__array_namespace__().pad(cropped, padding, "edge"), wanted.sharding)
