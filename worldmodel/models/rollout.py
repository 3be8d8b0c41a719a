"""A loss over a rollout, in memory that doesn't grow with its length."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from worldmodel.core.part import Metrics
from worldmodel.layers.lora import Frozen

Step = Callable[[Any, Any, Any], tuple[Metrics, Any]]


def rollout_loss(step: Step, model: Any, carry: Any, inputs: Any) -> Metrics:
    """The mean of the metrics of `metrics, carry = step(model, carry, input)` over the first axis of `inputs`.

    Only `loss` has a gradient, only with respect to `model`, and none flows through `carry`. So each step's
    gradient is taken at once, while its activations are still in the cache, and none of them are stored.
    """

    leaves, structure = jax.tree.flatten(model, is_leaf=lambda node: isinstance(node, Frozen))
    trained = {at: leaf for at, leaf in enumerate(leaves) if not isinstance(leaf, Frozen)}

    def loss_first(weights: dict[int, Any], carry: Any, given: Any) -> tuple[jax.Array, tuple[Metrics, Any]]:
        metrics, carry = step(structure.unflatten(weights.get(*each) for each in enumerate(leaves)), carry, given)
        return metrics["loss"], (metrics, carry)

    def accumulate(state: tuple[Any, Any], given: Any) -> tuple[tuple[Any, Any], Metrics]:
        total, carry = state
        gradient, (metrics, carry) = jax.grad(loss_first, has_aux=True)(fixed, carry, given)
        return (jax.tree.map(jnp.add, total, gradient), carry), metrics

    fixed = jax.lax.stop_gradient(trained)
    zeros = jax.tree.map(lambda weight: jnp.zeros(weight.shape, jnp.float32), trained)
    (total, _), metrics = jax.lax.scan(accumulate, (zeros, carry), inputs)
    # This is zero, and its gradient is the one gathered above.
    carrier = sum(jnp.sum(total[at] * (weight - fixed[at])) for at, weight in trained.items()) / len(metrics["loss"])
    means = {name: values.mean() for name, values in metrics.items()}
    return means | {"loss": means["loss"] + carrier}
