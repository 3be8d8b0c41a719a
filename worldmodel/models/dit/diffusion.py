"""The DiT as a family: its sampler, which takes Euler steps towards the predicted clean latent."""

import dataclasses

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from parallel.sequence import Seq
from worldmodel.core.codec import LatentShape
from worldmodel.core.family import Action, Actions, Latent, Latents, Teacher, choose
from worldmodel.core.part import Metrics
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec
from worldmodel.models.cached import Cached, State
from worldmodel.models.dit.config import DiTSettings
from worldmodel.models.dit.loss import clip_loss
from worldmodel.models.dit.network import Inputs, Network, Patches, blend, noise_like
from worldmodel.models.dit.outputs import settled

# Training's few frames allow the last one to be copied with a gain above 1, and under a held key that turns a speck
# into a screen of noise. So play has a bound. With a sketch to fall back on, it also lets errors fade.
MAX_GAIN, MAX_GAIN_WITH_SKETCH = 1.0, 0.95


class DiT(Cached):
    def __init__(self, config: DiTSettings, spec: Spec, latent_shape: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.config, self.spec = config, spec
        self.network = Network(config, spec, latent_shape, rngs)

    def loss(
        self, latents: Latents, actions: Actions, keys: PRNGKeyArray, seq: Seq, progress: Array | float = 1.0
    ) -> Metrics:
        return clip_loss(self.network, latents, self.pairs(actions), keys, seq, None)

    def distillation_loss(
        self,
        latents: Latents,
        actions: Actions,
        keys: PRNGKeyArray,
        seq: Seq,
        progress: Array | float,
        teacher: Teacher,
    ) -> Metrics:
        return clip_loss(self.network, latents, self.pairs(actions), keys, seq, teacher)

    def begin(self, latents: Latents, actions: Actions, keys: PRNGKeyArray, seq: Seq, steps: int) -> State:
        worlds, frames = actions.shape[:2]
        cache = self.network.empty_cache(worlds, seq)
        if frames:
            # Known frames are made to look as they would have in the sampler's last pass.
            signal = jnp.full((worlds, frames), self.signal_at(steps - 1, steps))
            inputs = self.network.noised(latents, self.pairs(actions), signal, keys, seq, self.step_size(steps))
            cache = self.network(inputs, None, seq).cache.keeping_newest()
        return self.state_after(cache, latents, actions)

    def advance(self, state: State, action: Action, keys: PRNGKeyArray, seq: Seq, steps: int) -> tuple[State, Latent]:
        previous, zero = state.previous[:, None], jnp.zeros((len(keys), 1))
        noise = self.network.grid.split(noise_like(keys, previous), seq)
        actions = jnp.stack([state.previous_action, action], axis=1)[:, None]
        inputs = Inputs(noise, previous, actions, zero, zero, zero + self.step_size(steps), state.frame[:, None])
        inputs = inputs._replace(max_gain=self.max_gain)
        if self.network.has_sketch:
            inputs = inputs._replace(sketches=self.network.sketch.of_step(actions[:, 0], state.frame))
        signals = zero + jnp.array([self.signal_at(step, steps) for step in range(steps)])
        modulations = jnp.split(self.network.modulate(inputs._replace(signal=signals)), steps, axis=1)
        outputs = self.network(inputs, state.cache, seq, modulations[0])
        for step in range(1, steps):
            inputs = _denoised(inputs, outputs.clean, signals[:, step, None])
            outputs = self.network(inputs, outputs.cache, seq, modulations[step])
        latent = settled(self.network, outputs, previous, seq)[:, 0]
        # The last pass fills the cache, which saves a pass over the finished frame.
        return State(outputs.cache.keeping_newest(), latent, action, state.frame + 1), latent

    def skip(
        self, state: State, advanced: State, skips: Bool[Array, " worlds"], action: Action, latent: Latent
    ) -> State:
        if self.network.has_sketch:
            # A predictor's errors would be kept as things that the sketch leaves out, and add up. The sketch says where
            # the player is by now, so the next frame can follow the last that was drawn.
            action, latent = choose(skips, (state.previous_action, state.previous), (action, latent))
        return super().skip(state, advanced, skips, action, latent)

    def advance_uncached(
        self, latents: Latents, actions: Actions, action: Action, keys: PRNGKeyArray, steps: int
    ) -> Latent:
        seq = Seq()
        signal = jnp.full((len(keys), latents.shape[1]), self.signal_at(steps - 1, steps)).at[:, -1].set(0)
        # With no signal, what stands in for the new frame makes no difference.
        clip = jnp.concatenate([latents, latents[:, -1:]], axis=1)
        actions = jnp.concatenate([actions, action[:, None]], axis=1)
        inputs = self.network.noised(clip, self.pairs(actions), signal, keys, seq, self.step_size(steps))
        inputs = inputs._replace(max_gain=self.max_gain)
        outputs = self.network(inputs, None, seq)
        for step in range(1, steps):
            inputs = _denoised(inputs, outputs.clean, signal.at[:, -1].set(self.signal_at(step, steps)))
            outputs = self.network(inputs, None, seq)
        return settled(self.network, outputs, inputs.previous, seq)[:, -1]

    @property
    def max_gain(self) -> float:
        return MAX_GAIN_WITH_SKETCH if self.network.has_sketch else MAX_GAIN

    def signal_at(self, step: int, steps: int) -> float:
        """The share of signal in the input of one of the sampler's passes."""
        return self.config.max_signal * step / steps

    def step_size(self, steps: int) -> float:
        return float(self.config.shortcut and steps == 1)


def _denoised(inputs: Inputs, clean: Patches, signal: Float[Array, "worlds frames"]) -> Inputs:
    """One Euler step along the line from the noisy latent to the guess, as far as `signal`."""
    noisy = blend(inputs.noisy, clean, (signal - inputs.signal) / (1 - inputs.signal))
    return inputs._replace(noisy=noisy, signal=signal)


@register("dit")
@dataclasses.dataclass(frozen=True)
class DiTConfig(DiTSettings):
    __doc__ = DiTSettings.__doc__

    def build(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> DiT:
        latent.require(tokens=False, grid=True)
        return DiT(self, spec, latent.shape, rngs)
