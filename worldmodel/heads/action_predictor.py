"""A small recurrent network that guesses a player's next action from the last few."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Float32, PRNGKeyArray

from parallel.mesh import DeviceMesh
from worldmodel.core.codec import LatentShape
from worldmodel.core.errors import require_positive
from worldmodel.core.head import HeadConfig
from worldmodel.core.parameters import Buffer
from worldmodel.core.part import Batch, Metrics, RunContext, Stage, Task
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec
from worldmodel.data.clips import Clips, Held
from worldmodel.layers.conditioning import feature_count, from_rest
from worldmodel.layers.dense import Dense

History = Float[Array, "players time controls"]


@register("guesser")
@dataclasses.dataclass(frozen=True)
class ActionPredictorConfig(HeadConfig):
    """The network that tells speculation which frames to make ahead of time."""

    width: int = 64
    history: int = 32
    """How many of the last actions it reads."""
    choices: int = 48
    """It can guess that the last action is repeated, or one of this many: the commonest in the recordings."""

    def __post_init__(self) -> None:
        require_positive(self, "width", "history", "choices")

    def build(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> "ActionPredictor":
        return ActionPredictor(self, spec, rngs)

    def stages(self) -> tuple[Stage, ...]:
        return (Stage("guesser", "guesser_training", self._task),)

    def _task(self, context: RunContext) -> Task:
        def loss(predictor: ActionPredictor, _: None, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
            return predictor.loss(jax.lax.collapse(batch["actions"].swapaxes(1, 2), 0, 2))

        held = Held(context.latents)
        clips = Clips(held, "actions", min(self.history + 2, max(held.lengths)), episodes=held.episodes)
        return Task(loss, clips, initial={"choices": commonest(clips.sample()["actions"], self.choices)})


def commonest(actions: Float32[np.ndarray, "*moments controls"], count: int) -> Float32[np.ndarray, "count controls"]:
    """A network's `choices`, from recorded actions. If there are too few, they come round again."""
    distinct, counts = np.unique(actions.reshape(-1, actions.shape[-1]), axis=0, return_counts=True)
    return np.resize(distinct[np.argsort(-counts, kind="stable")], (count, actions.shape[-1]))


class ActionPredictor(nnx.Module):
    def __init__(self, config: ActionPredictorConfig, spec: Spec, rngs: nnx.Rngs) -> None:
        self.config, self.spec = config, spec
        self.choices = Buffer(jnp.tile(spec.action(), (config.choices, 1)))
        self.read = Dense(2 * feature_count(spec), 3 * config.width, rngs)
        self.recall = Dense(config.width, 3 * config.width, rngs, bias=False)
        self.head = Dense(config.width, 1 + config.choices, rngs, gain=0.1)

    def __call__(self, actions: History) -> tuple[Float[Array, "players time 1+choices controls"], Array]:
        """What may come after each action, itself first, and the log of each one's chance. No option counts twice."""
        choices = self.choices[...]
        options = jnp.concatenate(
            [actions[:, :, None], jnp.broadcast_to(choices, (*actions.shape[:2], *choices.shape))], axis=2
        )
        is_repeated = jnp.tril(_same(choices[:, None], choices), -1).any(axis=1) | _same(actions[:, :, None], choices)
        logits = self.head(self._memories(from_rest(self.spec, actions)))
        return options, jax.nn.log_softmax(logits - 1e9 * jnp.insert(is_repeated, 0, False, axis=-1))

    def _memories(self, actions: History) -> Float[Array, "players time width"]:
        """A gated recurrent unit, over the actions and their changes."""

        def one_action(memory: Array, read: Array) -> tuple[Array, Array]:
            new, old = jnp.split(read, 3, axis=-1), jnp.split(self.recall(memory), 3, axis=-1)
            reset, keep = jax.nn.sigmoid(new[0] + old[0]), jax.nn.sigmoid(new[1] + old[1])
            memory = keep * memory + (1 - keep) * jnp.tanh(new[2] + reset * old[2])
            return memory, memory

        read = self.read(jnp.concatenate([actions, jnp.diff(actions, axis=1, prepend=actions[:, :1])], axis=-1))
        start = jnp.zeros((len(actions), self.config.width))
        return jax.lax.scan(one_action, start, read.swapaxes(0, 1))[1].swapaxes(0, 1)

    def loss(self, actions: History) -> Metrics:
        """An action that is none of its options teaches nothing, and counts as a miss."""
        options, log_chances = self(actions[:, :-1])
        is_right = _same(options, actions[:, 1:, None]) & (log_chances > -1e8)
        hits = jnp.take_along_axis(is_right, log_chances.argmax(axis=-1, keepdims=True), axis=-1)
        loss = -jnp.sum(is_right * log_chances, axis=-1).mean()
        return {"loss": loss, "hit_rate": hits.mean(), "repeat_hit_rate": is_right[..., 0].mean()}

    def ranked(self, actions: Float[Array, "time controls"]) -> tuple[Float[Array, "options controls"], Array]:
        """The next action's options, likeliest first, and their chances."""
        options, log_chances = (part[0, -1] for part in self(actions[None]))
        order = jnp.argsort(-log_chances)
        return options[order], jnp.exp(log_chances[order])


def _same(first: Array, second: Array) -> Bool[Array, "..."]:
    return (first == second).all(axis=-1)
