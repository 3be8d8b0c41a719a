"""The network that says what a step earned each player, and whether it ended the game."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from parallel.mesh import DeviceMesh
from worldmodel.core.codec import LatentShape
from worldmodel.core.parameters import Buffer
from worldmodel.core.part import Batch, Metrics, RunContext, Stage, Task
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec
from worldmodel.data.events import rewards_and_ends
from worldmodel.data.outcomes import ENDS, REWARDS, some_rewards
from worldmodel.heads.observation import Observation, ObserverConfig
from worldmodel.layers.conditioning import feature_count, from_rest
from worldmodel.layers.dense import Dense

Rewards = Float[Array, "worlds players"]
Ends = Float[Array, " worlds"]
# The log odds of an end before any training. Most steps end nothing.
FIRST_ODDS = -5.0


@register("scorekeeper")
@dataclasses.dataclass(frozen=True)
class RewardModelConfig(ObserverConfig):
    """The network that gives rewards and ends. It is trained if the store has rewards."""

    def build(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> "RewardModel":
        return RewardModel(self, spec, latent, rngs)

    def stages(self) -> tuple[Stage, ...]:
        return (Stage("scorekeeper", "scorekeeper_training", self._task),)

    def _task(self, context: RunContext) -> Task | None:
        def loss(model: RewardModel, _: None, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
            return model.loss(Observation.of(batch, 1), batch[REWARDS][:, -1], batch[ENDS][:, -1])

        if not len(rewards := some_rewards(context.latents)):
            return None
        # Games count in fractions or in thousands.
        log_scale = np.log([np.sqrt(np.mean(np.square(rewards, dtype=np.float64))) or 1.0]).astype(np.float32)
        clips = self.clips(context, 2, REWARDS, ENDS)
        if share := context.preset.rare_share:
            clips = clips.favouring(rewards_and_ends(context.latents), share)
        return Task(loss, clips, initial={"log_scale": log_scale})


class RewardModel(nnx.Module):
    def __init__(self, config: RewardModelConfig, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> None:
        self.spec, self.glance = spec, config.observer(spec, latent, rngs)
        self.mix = Dense(2 * config.width + feature_count(spec), config.width, rngs)
        self.head = Dense(config.width, 2, rngs, gain=0.1)
        self.log_scale = Buffer(jnp.zeros(1))

    @property
    def scale(self) -> Array:
        return jnp.exp(self.log_scale[0])

    @property
    def usual(self) -> float:
        """The same, on the host: the root mean square of the recorded rewards."""
        return float(np.exp(np.asarray(self.log_scale.get_raw_value())[0]))

    def __call__(self, seen: Observation) -> tuple[Rewards, Ends]:
        """The expected rewards, in units of `scale`, and the log odds that the game has ended."""
        own = self.glance.of(seen)
        everyone = jnp.broadcast_to(own.mean(axis=1, keepdims=True), own.shape)
        joined = jnp.concatenate([own, everyone, from_rest(self.spec, seen.recent.action)], axis=-1)
        outputs = self.head(jax.nn.silu(self.mix(joined)))
        return outputs[..., 0], outputs[..., 1].mean(axis=1) + FIRST_ODDS

    def loss(self, seen: Observation, rewards: Rewards, ends: Ends) -> Metrics:
        """A reward that is not a number was not recorded."""
        guessed, odds = self(seen)
        missed = jnp.mean(jnp.isfinite(rewards) * jnp.square(guessed - jnp.nan_to_num(rewards) / self.scale))
        ending = optax.sigmoid_binary_cross_entropy(odds, ends).mean()
        return {"loss": missed + ending, "rewards": missed, "ends": ending}
