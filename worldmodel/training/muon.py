"""Muon (Jordan et al., 2024), with the matrices dealt out among the chips.

Optax's version repeats all the work on every chip, in float32. For a small model that is a third of a step.
"""

import collections
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from parallel.axis import Axis

# The published quintic, which drives every singular value close to 1 in five rounds.
QUINTIC = (3.4445, -4.7750, 2.0315)
ROUNDS = 5
# Adam's updates are about this large, so the two can share a learning rate (Liu et al., 2025).
UPDATE_RMS = 0.2


def muon(weight_decay: float, precision: str, chips: Axis) -> optax.GradientTransformation:
    # One matrix fits a CPU's cache. An accelerator needs them all to be kept busy.
    one = functools.partial(orthogonalise, precision=precision)
    in_turn, at_once = functools.partial(jax.lax.map, one), jax.vmap(one)

    def orthogonalise_all(updates: Any, _: Any) -> Any:
        matrices, structure = jax.tree.flatten(updates)
        is_tall = [matrix.shape[0] > matrix.shape[1] for matrix in matrices]
        wide = [matrix.T if tall else matrix for matrix, tall in zip(matrices, is_tall, strict=True)]
        by_shape = collections.defaultdict(list)
        for index, matrix in enumerate(wide):
            by_shape[matrix.shape].append(index)
        for indices in by_shape.values():
            own = chips.share(jnp.stack([wide[index] for index in indices]), along=0)
            done = chips.gather(jax.lax.platform_dependent(own, cpu=in_turn, default=at_once), 0, len(indices))
            for index, matrix in zip(indices, done, strict=True):
                wide[index] = matrix * (UPDATE_RMS * matrix.shape[1] ** 0.5)
        return structure.unflatten([matrix.T if tall else matrix for matrix, tall in zip(wide, is_tall, strict=True)])

    momentum = optax.trace(0.95, nesterov=True)
    return optax.chain(momentum, optax.stateless(orthogonalise_all), optax.add_decayed_weights(weight_decay))


def orthogonalise(matrix: Float[Array, "few many"], precision: str) -> Float[Array, "few many"]:
    def product(left: Array, right: Array) -> Array:
        return jnp.matmul(left.astype(precision), right.astype(precision), preferred_element_type=jnp.float32)

    def one_round(_: int, matrix: Array) -> Array:
        linear, cubic, quintic = QUINTIC
        gram = product(matrix, matrix.T)
        return linear * matrix + product(cubic * gram + quintic * product(gram, gram), matrix)

    return jax.lax.fori_loop(0, ROUNDS, one_round, matrix / (jnp.linalg.norm(matrix) + 1e-12))
