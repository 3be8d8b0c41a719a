"""A player: it first imitates the recordings, and then learns in imagination, inside the world model."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from parallel.mesh import DeviceMesh
from worldmodel.core.codec import LatentShape
from worldmodel.core.errors import require_positive
from worldmodel.core.family import Action, Actions, Latents
from worldmodel.core.parameters import Buffer
from worldmodel.core.part import Batch, Metrics, RunContext, Stage, Task
from worldmodel.core.registry import register
from worldmodel.core.sampler import Sampler, Steering
from worldmodel.core.schedule import Imagination
from worldmodel.core.spec import Spec
from worldmodel.core.tracking import VARIABLES, Tracked
from worldmodel.heads.action_predictor import commonest
from worldmodel.heads.encoder import Transition
from worldmodel.heads.observation import Observation, ObserverConfig
from worldmodel.heads.reward_model import RewardModel
from worldmodel.layers.conditioning import from_rest
from worldmodel.layers.dense import Dense
from worldmodel.progress import say

# How far a return trusts the imagined rewards over the critic, a step further on.
LAMBDA = 0.9

ByStep = Float[Array, "steps *players"]


@register("agent")
@dataclasses.dataclass(frozen=True)
class AgentConfig(ObserverConfig):
    """The network that plays. It sees its own view alone, or else the variables."""

    choices: int = 16
    """It takes one of this many actions: the commonest in the recordings."""

    def __post_init__(self) -> None:
        require_positive(self, "width", "choices")

    def build(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> "Agent":
        return Agent(self, spec, latent, rngs)

    def stages(self) -> tuple[Stage, ...]:
        after = "dynamics", "distillation", "scorekeeper", "imitation"
        return Stage("imitation", "imitation", self._imitation), Stage("practice", "practice", self._practice, after)

    def _imitation(self, context: RunContext) -> Task:
        def loss(agent: Agent, _: None, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
            return agent.imitation_loss(Observation.of(batch, 1), batch["actions"][:, 1])

        clips = self.clips(context, 3)
        return Task(loss, clips, initial={"choices": commonest(clips.sample()["actions"], self.choices)})

    def _practice(self, context: RunContext) -> Task | None:
        def loss(agent: Agent, frozen: Any, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
            world, clips = context.config.sampler(frozen, mesh.seq), (batch["latents"], batch["actions"])
            return agent.imagination_loss(
                world, frozen["scorekeeper"], context.preset.practice, *clips, keys, batch.get(VARIABLES)
            )

        if "scorekeeper" not in context.parts:
            say("This store has no rewards, so the agent imitates its players and does not practise.")
            return None
        dynamics = context.config.dynamics
        starts = self.clips(context, max(2, min(dynamics.context_frames, dynamics.clip_frames)))
        return Task(loss, starts, context.frozen("dynamics", "variables", "scorekeeper"))


class Agent(nnx.Module):
    def __init__(self, config: AgentConfig, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> None:
        self.config, self.spec = config, spec
        self.choices = Buffer(jnp.tile(spec.action(), (config.choices, 1)))
        self.glance, self.head = (
            config.observer(spec, latent, rngs),
            Dense(config.width, config.choices, rngs, gain=0.1),
        )
        self.critic, self.worth = config.observer(spec, latent, rngs), Dense(config.width, 1, rngs, gain=0.1)

    @property
    def _options(self) -> Float[Array, "choices controls"]:
        return self.choices[...]

    def _log_chances(self, seen: Observation) -> Float[Array, "worlds players choices"]:
        is_repeated = jnp.tril((self._options[:, None] == self._options).all(axis=-1), -1).any(axis=1)
        return jax.nn.log_softmax(self.head(self.glance.of(seen)) - 1e9 * is_repeated)

    def _value(self, seen: Observation) -> Float[Array, "worlds players"]:
        """As a reward for each step to come."""
        return self.worth(self.critic.of(seen))[..., 0]

    def _choose(self, seen: Observation, keys: PRNGKeyArray) -> Array:
        return jax.vmap(jax.random.categorical)(keys, self._log_chances(seen))

    def act(self, seen: Observation, keys: PRNGKeyArray) -> Action:
        return self._options[self._choose(seen, keys)]

    def imitation_loss(self, seen: Observation, taken: Action) -> Metrics:
        """An action that is none of its choices counts as the nearest."""
        gaps = from_rest(self.spec, taken)[..., None, :] - from_rest(self.spec, self._options)
        nearest, log_chances = jnp.square(gaps).sum(axis=-1).argmin(axis=-1), self._log_chances(seen)
        return {"loss": -_of(log_chances, nearest).mean(), "hit_rate": jnp.mean(log_chances.argmax(-1) == nearest)}

    def imagination_loss(
        self,
        world: Sampler,
        reward_model: RewardModel,
        settings: Imagination,
        latents: Latents,
        actions: Actions,
        keys: PRNGKeyArray,
        variables: Tracked | None = None,
    ) -> Metrics:
        """An actor and a critic, on imagined play that goes on from the clips. The agent takes every seat."""
        horizon, player = settings.horizon, jax.lax.stop_gradient(self)
        first, *frame_keys = jax.vmap(lambda key: jax.random.split(key, horizon + 1), out_axes=1)(keys)

        def one_frame(
            carry: tuple[Any, Transition, Steering], keys: PRNGKeyArray
        ) -> tuple[Any, tuple[Observation, Array]]:
            (state, recent, steering), (acting, drawing) = carry, jax.vmap(jax.random.split, out_axes=1)(keys)
            chosen = player._choose(Observation(recent, steering.variables), acting)
            steering = world.steered(steering, player._options[chosen], recent, drawing)
            state, latent = world.advance(state, steering, drawing)
            recent = recent.then(steering.action, latent)
            return (state, recent, steering), (Observation(recent, steering.variables), chosen)

        steering = world.steering_of(latents, actions, variables)
        start = world.begin(latents, actions, first, variables), Transition.of(latents, actions), steering
        _, (played, chosen) = jax.lax.scan(one_frame, start, jnp.stack(frame_keys))
        opening = Observation(start[1], steering.variables)
        seen = jax.tree.map(lambda first, later: jnp.concatenate([first[None], later]), opening, played)
        rewards, odds = _by_step(reward_model, played)
        log_chances, values = (
            _by_step(self._log_chances, seen)[:-1],
            _by_step(self._value, seen) / (1 - settings.discount),
        )

        goes_on = jax.nn.sigmoid(-odds)[..., None]
        is_alive = jnp.cumprod(jnp.concatenate([jnp.ones_like(goes_on[:1]), goes_on[:-1]]), axis=0)
        gains = jax.lax.stop_gradient(returns(rewards, settings.discount * goes_on, values)) - values[:-1]
        entropy = -jnp.sum(jnp.exp(log_chances) * log_chances, axis=-1)
        acting = -jax.lax.stop_gradient(gains) * _of(log_chances, chosen) - settings.entropy * entropy
        judging = jnp.square(gains * (1 - settings.discount))
        reward = jnp.mean(is_alive * rewards) * reward_model.scale
        return {"loss": jnp.mean(is_alive * (acting + judging)), "reward": reward, "entropy": entropy.mean()}


def returns(rewards: ByStep, discounts: Array, values: Float[Array, "steps+1 *players"]) -> ByStep:
    """Each step's λ-return."""

    def one_back(later: Array, step: tuple[Array, ...]) -> tuple[Array, Array]:
        reward, discount, value = step
        total = reward + discount * ((1 - LAMBDA) * value + LAMBDA * later)
        return total, total

    return jax.lax.scan(one_back, values[-1], (rewards, discounts, values[1:]), reverse=True)[1]


def _by_step(network: Any, seen: Observation) -> Any:
    """As one batch, since a product's gradient under `vmap` is worked out for each step."""
    outputs = network(jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), seen))
    return jax.tree.map(lambda array: array.reshape(len(seen.recent.action), -1, *array.shape[1:]), outputs)


def _of(log_chances: Array, choices: Array) -> Array:
    return jnp.take_along_axis(log_chances, choices[..., None], axis=-1)[..., 0]
