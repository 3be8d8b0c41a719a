"""The two ways in which a step's gradients become changes to the weights."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from parallel.mesh import DeviceMesh
from parallel.weights import Split
from worldmodel.core.schedule import Schedule
from worldmodel.training.muon import muon

# In the network's own order, which is how a checkpoint holds them.
Leaves = list[Array]
MAX_GRADIENT_NORM = 1.0


class MuonAndAdam:
    """Muon for the matrices and Adam for the rest, at the schedule's rate. Each chip runs it on its own shares."""

    is_per_device = True

    def __init__(
        self, splits: Mapping[str, Split], is_matrix: list[bool], schedule: Schedule, mesh: DeviceMesh
    ) -> None:
        matrices = [split for split, chosen in zip(splits.values(), is_matrix, strict=True) if chosen]
        both: Any = {"matrix": muon(matrices, schedule, mesh), "other": optax.scale_by_adam(b2=0.99)}
        self._optax = optax.partition(both, ["matrix" if each else "other" for each in is_matrix])
        in_order = list(splits.values())
        state = jax.eval_shape(self._optax.init, [jax.ShapeDtypeStruct(each.shape, jnp.float32) for each in in_order])
        # All but the count of steps are lists like the weights.
        paths = jax.tree.leaves_with_path(state)
        self.state_splits = [in_order[path[-1].idx] if leaf.ndim else Split(()) for path, leaf in paths]

    def init(self, weights: Leaves) -> Leaves:
        return jax.tree.leaves(self._optax.init(weights))

    def update(
        self, gradients: Leaves, state: Leaves, weights: Leaves, rate: Array, metrics: Any
    ) -> tuple[Any, Leaves]:
        clipped = optax.tree.scale(
            MAX_GRADIENT_NORM / jnp.maximum(metrics["gradient_norm"], MAX_GRADIENT_NORM), gradients
        )
        structure = jax.tree.structure(jax.eval_shape(self._optax.init, weights))
        changes, after = self._optax.update(clipped, structure.unflatten(state), weights)
        return optax.tree.scale(-rate, changes), jax.tree.leaves(after)


class UsersOptimiser:
    """Any Optax transformation, with its own rate and clipping. It sees whole arrays by name, and XLA splits the work.

    On shares, one that takes a norm or factors a matrix would give other results under each layout.
    """

    is_per_device = False

    def __init__(self, transformation: Any, splits: Mapping[str, Split], mesh: DeviceMesh) -> None:
        self._optax: Any = optax.with_extra_args_support(transformation)
        self._splits = splits
        weights = {name: jax.ShapeDtypeStruct(split.shape, jnp.float32) for name, split in splits.items()}
        state = jax.eval_shape(self._optax.init, weights)
        self._like, self._structure = jax.tree.flatten(state)
        self.state_splits = []
        for path, leaf in jax.tree.leaves_with_path(jax.eval_shape(lambda state: jax.tree.map(_stored, state), state)):
            its = splits.get(getattr(path[-1], "key", "")) if path else None
            self.state_splits.append(its if its and its.shape == leaf.shape else Split(leaf.shape, mesh.fsdp))

    def init(self, weights: Leaves) -> Leaves:
        return self._padded(self._optax.init(self._named(weights)))

    def update(
        self, gradients: Leaves, state: Leaves, weights: Leaves, rate: Array, metrics: Any
    ) -> tuple[Any, Leaves]:
        leaves = zip(state, self.state_splits, self._like, strict=True)
        before = self._structure.unflatten([_restored(split.unpadded(each), like) for each, split, like in leaves])
        changes, after = self._optax.update(self._named(gradients), before, self._named(weights), value=metrics["loss"])
        return [split.padded(changes[name]).astype(jnp.float32) for name, split in self._splits.items()], self._padded(
            after
        )

    def _named(self, leaves: Leaves) -> Any:
        return {name: split.unpadded(leaf) for (name, split), leaf in zip(self._splits.items(), leaves, strict=True)}

    def _padded(self, state: Any) -> Leaves:
        return [
            split.padded(_stored(each)) for split, each in zip(self.state_splits, jax.tree.leaves(state), strict=True)
        ]


def _stored(leaf: Any) -> Array:
    """A checkpoint's arrays all have 32 bits."""
    leaf = jnp.asarray(leaf)
    if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(leaf)
    return leaf if leaf.dtype.itemsize == 4 else leaf.astype(jnp.float32)


def _restored(array: Array, like: Any) -> Array:
    return (
        jax.random.wrap_key_data(array) if jnp.issubdtype(like.dtype, jax.dtypes.prng_key) else array.astype(like.dtype)
    )
