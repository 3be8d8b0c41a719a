"""What a network's outputs come to: the finished latent, and how far they are from a target."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from parallel.sequence import Seq
from worldmodel.core.part import Metrics
from worldmodel.layers.change import change_weights
from worldmodel.layers.straight_through import straight_through
from worldmodel.models.dit.distances import distance, missing_edges, root_mean_square
from worldmodel.models.dit.grid import Flow, Patches, Whole
from worldmodel.models.dit.network import Network, Outputs

# A token that changes by less than this, in every value, counts as still.
STILL = 0.01
# A token drawn this differently has changed, whatever the verdict. A gun that moves at rest would otherwise stick.
CLEAR_CHANGE = 0.25
# So has one whose sketch changes by this much, or the rim of a thing that was taken away would stay.
SKETCHED_CHANGE = 0.06
FLOW_WEIGHT, MEASURED_WEIGHT = 0.2, 2.0
STILLNESS_WEIGHT = 0.05


def settled(network: Network, outputs: Outputs, previous: Whole, seq: Seq) -> Whole:
    """Tokens that the network calls still are copied exactly. A redrawn picture would drift, however slowly."""
    last = network.grid.split(previous, seq)
    is_alike = (root_mean_square(outputs.clean - last) < CLEAR_CHANGE) & (outputs.sketched_change < SKETCHED_CHANGE)
    is_still = (outputs.stillness > 0) & is_alike
    # A copy would have no gradient for the action, so a search that starts at rest could never leave it.
    return network.grid.join(
        straight_through(jnp.where(is_still[..., None, None], last, outputs.clean), outputs.clean), seq
    )


class Target(NamedTuple):
    """What a frame should come to."""

    clean: Patches
    previous: Whole
    """The latent that it follows, unworn."""
    flow: Flow | None
    """As measured, if the network has one."""

    @classmethod
    def of(cls, network: Network, previous: Whole, latent: Whole, seq: Seq) -> Self:
        grid = network.grid
        flow = grid.flow_between(previous, latent, seq) if network.config.flow_after else None
        return cls(grid.split(latent, seq), previous, flow)


def errors(network: Network, outputs: Outputs, target: Target, seq: Seq, weight: Array | float = 1.0) -> Metrics:
    """This chip's share of each mean. `weight` is the drawing's."""
    grid, change = network.grid, target.clean - network.grid.split(target.previous, seq)

    def share_of_means(per_token: Array) -> Float[Array, "worlds frames"]:
        return jnp.sum(per_token * seq.is_real(grid.tokens), axis=-1) / grid.tokens

    changed = jnp.mean(change**2, axis=-1)
    by_change = change_weights(changed, seq.sum(share_of_means(changed.mean(axis=-1)))[..., None, None])
    per_token = {
        "drawing": weight * jnp.mean(by_change * distance(outputs.clean, target.clean), axis=-1),
        "stillness": optax.sigmoid_binary_cross_entropy(outputs.stillness, jnp.abs(change).max(axis=(-2, -1)) < STILL),
        "edges": missing_edges(outputs.clean, target.clean),
    }
    if target.flow is not None:
        # The measured flow leads the way, and how well the moved latent fits makes it exact.
        offsets = (jnp.stack(jnp.split(each, 2, axis=-1), axis=-1) for each in (outputs.flow, target.flow))
        fit = distance(grid.moved(target.previous, outputs.flow, seq), target.clean)
        per_token["flow"] = jnp.mean(fit + MEASURED_WEIGHT * distance(*offsets), axis=-1)
    means = {name: share_of_means(each).mean() for name, each in per_token.items()}
    weights = {"flow": FLOW_WEIGHT, "stillness": STILLNESS_WEIGHT, "edges": network.config.edge_weight}
    return {"loss": jnp.asarray(sum(weights.get(name, 1) * each for name, each in means.items()))} | means
