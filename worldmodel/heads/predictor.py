"""A very small network that stands in for the world model while the action stays the same."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from parallel.mesh import DeviceMesh
from parallel.sequence import Seq
from worldmodel.core.codec import LatentShape
from worldmodel.core.errors import UserError, require_positive
from worldmodel.core.family import Action, Actions, Latent, Latents, Skipping, choose
from worldmodel.core.head import HeadConfig
from worldmodel.core.part import Batch, Metrics, RunContext, Stage, Task
from worldmodel.core.registry import register
from worldmodel.core.sampler import Sampler
from worldmodel.core.spec import Spec
from worldmodel.core.tracking import VARIABLES, Tracked
from worldmodel.data.clips import Clips
from worldmodel.heads.encoder import Transition
from worldmodel.models.dit.diffusion import DiTConfig
from worldmodel.models.dit.network import Inputs, Network, Outputs
from worldmodel.models.dit.outputs import Target, errors, settled
from worldmodel.models.rollout import rollout_loss

# A training clip is two recorded frames. The action between them is then held for this many more,
HORIZON = 4
# and this share of those go on from the predictor's own latent, as they do in play.
OWN_SHARE = 0.65


@register("predictor")
@dataclasses.dataclass(frozen=True)
class PredictorConfig(HeadConfig):
    """The network that makes the frames that extrapolation skips. It is a DiT's, with no cache and no noise."""

    is_inherited: ClassVar = True

    layers: int = 3
    width: int = 96
    heads: int = 2
    patch: int = 4
    """The side of a token, in latent cells."""

    def __post_init__(self) -> None:
        require_positive(self, "layers", "heads")
        self.network()

    def network(self) -> DiTConfig:
        return DiTConfig(
            self.layers,
            self.width,
            self.heads,
            kv_heads=self.heads,
            condition_width=32,
            patch=self.patch,
            window=0,
            flow_after=self.layers - 1,
        )

    def build(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> "Predictor":
        latent.require(tokens=False, grid=True)
        return Predictor(Network(self.network(), spec, latent.shape, rngs))

    def suits(self, latent: LatentShape) -> bool:
        return latent.is_grid and not latent.levels

    def stages(self) -> tuple[Stage, ...]:
        return (Stage("predictor", "predictor_training", _task, after=("dynamics", "distillation")),)

    def check(self, context: RunContext) -> None:
        if obstacle := why_not_extrapolated(context.parts):
            raise UserError(
                f"The predictor makes extrapolated frames, and {obstacle}. Give --predictor-training.steps 0."
            )


def why_not_extrapolated(parts: Mapping[str, Any]) -> str | None:
    if parts["codec"].latent.levels:
        return "this model's latents are tokens, not numbers"
    return None if isinstance(parts["dynamics"], Skipping) else "this family has no skip method"


def _task(context: RunContext) -> Task:
    def loss(predictor: Predictor, parts: Any, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
        world = context.config.sampler(parts, mesh.seq)
        return predictor.loss(world, batch["latents"], batch["actions"], keys, batch.get(VARIABLES))

    clips = Clips(context.latents, "latents", 2, beside=[VARIABLES] * bool(context.config.spec.variables))
    return Task(loss, clips, context.frozen("dynamics", "variables"), splits_seq=True)


def linear(before: Latent, last: Latent, action: Action, seq: Seq) -> Latent:
    """The published rule (arXiv 2602.00608): the latent goes on changing as it last did."""
    return last + (last - before)


class Predictor(nnx.Module):
    def __init__(self, network: Network) -> None:
        self.network = network

    def __call__(self, before: Latent, last: Latent, action: Action, seq: Seq) -> Latent:
        """`action` led from `before` to `last`, and is still held."""
        return settled(self.network, self._draw(before, last, action, seq), last[:, None], seq)[:, 0]

    def _draw(self, before: Latent, last: Latent, action: Action, seq: Seq) -> Outputs:
        # The last change takes the place of the noisy latent, so the linear rule is one of the things it can learn.
        change, zero = self.network.grid.split((last - before)[:, None], seq), jnp.zeros((len(last), 1))
        actions = jnp.stack([action, action], axis=1)[:, None]
        return self.network(Inputs(change, last[:, None], actions, zero + 1, zero, zero, zero.astype(int)), None, seq)

    def loss(
        self, world: Sampler, latents: Latents, actions: Actions, keys: PRNGKeyArray, variables: Tracked | None = None
    ) -> Metrics:
        """Against the latents that the world model would have made."""
        seq, action = world.seq, actions[:, 0]
        first, choice_keys, *frame_keys = jax.vmap(lambda key: jax.random.split(key, HORIZON + 2), out_axes=1)(keys)
        skips = jax.vmap(lambda key: jax.random.bernoulli(key, OWN_SHARE, (HORIZON,)), out_axes=1)(choice_keys)

        def one_frame(model: Predictor, carry: Any, given: tuple[PRNGKeyArray, Array]) -> tuple[Metrics, Any]:
            (state, steering, before, last), (keys, skips) = carry, given
            steering = world.steered(steering, action, Transition(before, last, action), keys)
            advanced, drawn = world.advance(state, steering, keys)
            network, outputs = model.network, model._draw(before, last, action, seq)
            metrics = errors(network, outputs, Target.of(network, last[:, None], drawn[:, None], seq), seq)
            latent = choose(skips, settled(network, outputs, last[:, None], seq)[:, 0], drawn)
            return metrics, (world.skip(state, advanced, skips, steering, latent), steering, last, latent)

        start = (
            world.begin(latents, actions, first, variables),
            world.steering_of(latents, actions, variables),
            latents[:, 0],
            latents[:, 1],
        )
        return rollout_loss(one_frame, self, start, (jnp.stack(frame_keys), skips))
