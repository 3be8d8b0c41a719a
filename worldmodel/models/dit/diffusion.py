"""How the DiT is trained and sampled: flow matching that predicts the clean latent."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from parallel.sequence import Seq
from worldmodel.codecs.protocol import Metrics
from worldmodel.layers.attention import Cache
from worldmodel.models.dit.config import DiTConfig
from worldmodel.models.dit.network import Inputs, Network, Outputs, Patches, Whole
from worldmodel.models.dit.wear import Wear
from worldmodel.models.family import Action, Actions, Latent, Latents
from worldmodel.models.rollout import rollout_loss
from worldmodel.spec import Spec

# A token that changes by less than this, in every value, counts as still.
STILL = 0.01
# A token drawn this differently has changed, whatever the verdict. A gun that moves at rest would otherwise stick.
CLEAR_CHANGE = 0.25
# Errors above this size count linearly, so that a surprise doesn't drown the small errors that build up in play.
SMALL_ERROR = 0.1
FLOW_WEIGHT = 0.2
STILLNESS_WEIGHT = 0.05
# The share of training frames that leave no keys or values, as a frame that skips the network would.
GAP_SHARE = 0.1

# From one frame of a training clip to the next: the cache, and the model's guess.
Carry = tuple[Cache, Whole]


class State(NamedTuple):
    cache: Cache
    previous: Latent
    previous_action: Action
    frame: Int[Array, " worlds"]


class Lesson(NamedTuple):
    """Some frames of a training batch."""

    inputs: Inputs
    wear: Wear
    """Not yet done to `inputs.previous`."""
    target: Patches


class DiT(nnx.Module):
    def __init__(self, config: DiTConfig, spec: Spec, latent_shape: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.config, self.spec = config, spec
        self.network = Network(config, spec, latent_shape, rngs)

    def loss(self, latents: Latents, actions: Actions, keys: PRNGKeyArray, seq: Seq) -> Metrics:
        lesson_keys, choice_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        lesson = self._lesson(latents, actions, lesson_keys, seq)
        if not self.config.own_output_share:
            return self._score(lesson, latents[:, :-1], None, seq)[0]

        # Each frame follows the model's own last guess, so that it learns to mend the faults that it really makes.
        draws = jax.vmap(lambda key: jax.random.uniform(key, (latents.shape[1],)), out_axes=1)(choice_keys)
        follows_own, gaps = draws[0] < self.config.own_output_share, draws[1:] < GAP_SHARE

        def one_frame(model: DiT, carry: Carry, given: tuple[Lesson, Array]) -> tuple[Metrics, Carry]:
            (cache, guess), (lesson, is_gap) = carry, given
            previous = jnp.where(_spread(follows_own, guess), guess, lesson.inputs.previous)
            metrics, outputs = model._score(lesson, previous, cache, seq)
            cache = Cache(outputs.cache.layers, cache.kept + ~is_gap)
            return metrics, (cache, model._settle(outputs, previous, seq))

        by_frame = jax.tree.map(lambda array: array.swapaxes(0, 1)[:, :, None], lesson)
        start = self.network.empty_cache(len(keys), seq), latents[:, :1]
        return rollout_loss(one_frame, self, start, (by_frame, gaps))

    def _lesson(self, latents: Latents, actions: Actions, keys: PRNGKeyArray, seq: Seq) -> Lesson:
        """Every frame gets its own noise levels."""
        config, grid = self.config, self.network.grid
        level_keys, noise_keys, wear_keys = jax.vmap(lambda key: jax.random.split(key, 3), out_axes=1)(keys)
        draws = jax.vmap(lambda key: jax.random.uniform(key, (3, actions.shape[1])), out_axes=1)(level_keys)
        signal = config.max_signal * draws[0] * (draws[1] > config.pure_noise_share)
        context_noise = config.context_noise * draws[2] ** 2
        inputs = self._noised(latents, actions, signal, noise_keys, seq)._replace(context_noise=context_noise)
        wear = jax.vmap(functools.partial(Wear.draw, shape=grid.shape, share=config.worn_share))(
            wear_keys, context_noise
        )
        return Lesson(inputs, wear, grid.split(latents[:, 1:], seq))

    def _score(self, lesson: Lesson, previous: Whole, cache: Cache | None, seq: Seq) -> tuple[Metrics, Outputs]:
        grid, inputs = self.network.grid, lesson.inputs
        outputs = self.network(inputs._replace(previous=lesson.wear.apply(previous)), cache, seq)

        def share_of_mean(per_token: Array) -> Array:
            return jnp.sum(per_token * seq.is_real(grid.tokens), axis=-1).mean() / grid.tokens

        is_still = jnp.abs(lesson.target - grid.split(inputs.previous, seq)).max(axis=(-2, -1)) < STILL
        # Errors shrink towards the clean end, which is where the detail is settled.
        drawing = share_of_mean((1 + inputs.signal[..., None]) * _distance(outputs.clean, lesson.target))
        flow = share_of_mean(_distance(grid.moved(inputs.previous, outputs.flow, seq), lesson.target))
        stillness = share_of_mean(optax.sigmoid_binary_cross_entropy(outputs.stillness, is_still))
        edges = share_of_mean(_missing_edges(outputs.clean, lesson.target))
        loss = drawing + FLOW_WEIGHT * flow + STILLNESS_WEIGHT * stillness + self.config.edge_weight * edges
        return {"loss": loss, "drawing": drawing, "flow": flow, "stillness": stillness, "edges": edges}, outputs

    def begin(self, latents: Latents, actions: Actions, keys: PRNGKeyArray, seq: Seq) -> State:
        worlds, frames = actions.shape[:2]
        cache = self.network.empty_cache(worlds, seq)
        if frames:
            steps = self.config.sampling_steps
            # Known frames are made to look as they would have in the sampler's last pass.
            signal = jnp.full((worlds, frames), self.signal_at(steps - 1, steps))
            cache = self.network(self._noised(latents, actions, signal, keys, seq), None, seq).cache.keeping_newest()
        return State(cache, latents[:, -1], self._from_rest(actions)[:, -1], jnp.full(worlds, frames, jnp.int32))

    def placement(self, seq: Seq) -> Any:
        whole: Any = seq.placement()
        rings: Any = seq.placement(along=1 if seq.splits_heads(self.config.kv_heads) else None)
        return State(Cache(rings, whole), whole, whole, whole)

    def advance(self, state: State, action: Action, keys: PRNGKeyArray, seq: Seq, steps: int) -> tuple[State, Latent]:
        previous, zero = state.previous[:, None], jnp.zeros((len(keys), 1))
        noise = self.network.grid.split(noise_like(keys, previous), seq)
        actions = jnp.stack([state.previous_action, action], axis=1)[:, None]
        inputs = Inputs(noise, previous, actions, zero, zero, zero, state.frame[:, None])
        signals = zero + jnp.array([self.signal_at(step, steps) for step in range(steps)])
        modulations = jnp.split(self.network.modulate(inputs._replace(signal=signals)), steps, axis=1)
        outputs = self.network(inputs, state.cache, seq, modulations[0])
        for step in range(1, steps):
            inputs = _denoised(inputs, outputs.clean, signals[:, step, None])
            outputs = self.network(inputs, outputs.cache, seq, modulations[step])
        latent = self._settle(outputs, previous, seq)[:, 0]
        # The last pass fills the cache, which saves a pass over the finished frame.
        return State(outputs.cache.keeping_newest(), latent, action, state.frame + 1), latent

    def advance_uncached(
        self, latents: Latents, actions: Actions, action: Action, keys: PRNGKeyArray, steps: int
    ) -> Latent:
        seq = Seq()
        signal = jnp.full((len(keys), latents.shape[1]), self.signal_at(steps - 1, steps)).at[:, -1].set(0)
        # With no signal, what stands in for the new frame makes no difference.
        clip = jnp.concatenate([latents, latents[:, -1:]], axis=1)
        inputs = self._noised(clip, jnp.concatenate([actions, action[:, None]], axis=1), signal, keys, seq)
        outputs = self.network(inputs, None, seq)
        for step in range(1, steps):
            inputs = _denoised(inputs, outputs.clean, signal.at[:, -1].set(self.signal_at(step, steps)))
            outputs = self.network(inputs, None, seq)
        return self._settle(outputs, inputs.previous, seq)[:, -1]

    def signal_at(self, step: int, steps: int) -> float:
        """The share of signal in the input of one of the sampler's passes."""
        return self.config.max_signal * step / steps

    def _from_rest(self, actions: Actions) -> Float[Array, "worlds time players controls"]:
        """What came before the first action isn't known, and is taken to be rest."""
        rest = jnp.broadcast_to(self.spec.action(), (len(actions), 1, *actions.shape[2:]))
        return jnp.concatenate([rest, actions], axis=1)

    def _noised(self, latents: Latents, actions: Actions, signal: Array, keys: PRNGKeyArray, seq: Seq) -> Inputs:
        """The inputs for every frame of a known clip but its first."""
        noisy = self.network.grid.split(_blend(noise_like(keys, latents[:, 1:]), latents[:, 1:], signal), seq)
        pairs = jnp.stack([self._from_rest(actions)[:, :-1], actions], axis=2)
        zeros, frames = jnp.zeros_like(signal), jnp.broadcast_to(jnp.arange(signal.shape[1]), signal.shape)
        return Inputs(noisy, latents[:, :-1], pairs, signal, zeros, zeros, frames)

    def _settle(self, outputs: Outputs, previous: Whole, seq: Seq) -> Whole:
        """Tokens that the network calls still are copied exactly. A redrawn picture would drift, however slowly."""
        last = self.network.grid.split(previous, seq)
        change = jnp.sqrt(jnp.mean(jnp.square(outputs.clean - last), axis=(-2, -1)))
        is_still = (outputs.stillness > 0) & (change < CLEAR_CHANGE)
        return self.network.grid.join(jnp.where(is_still[..., None, None], last, outputs.clean), seq)


def _denoised(inputs: Inputs, clean: Patches, signal: Float[Array, "worlds frames"]) -> Inputs:
    """One Euler step along the line from the noisy latent to the guess, as far as `signal`."""
    noisy = _blend(inputs.noisy, clean, (signal - inputs.signal) / (1 - inputs.signal))
    return inputs._replace(noisy=noisy, signal=signal)


def noise_like(keys: PRNGKeyArray, like: Whole) -> Whole:
    """Every chip draws the whole frame's noise and takes its share, so the noise doesn't depend on the layout."""
    return jax.vmap(lambda key: jax.random.normal(key, like.shape[1:]))(keys)


def _spread(values: Array, like: Array) -> Array:
    """`values`, with trailing axes so that it broadcasts against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def _blend(start: Array, end: Array, share: Float[Array, "worlds frames"]) -> Array:
    return start + _spread(share, start) * (end - start)


def _distance(guess: Patches, target: Patches) -> Float[Array, "worlds frames share"]:
    return (jnp.sqrt(jnp.mean(jnp.square(guess - target), axis=-1) + SMALL_ERROR**2) - SMALL_ERROR).mean(axis=-1)


def _missing_edges(guess: Patches, target: Patches) -> Float[Array, "worlds frames share"]:
    """How much of the real edges within each token the guess lacks.

    Where an edge's place is in doubt the least error comes from softening it, and in play that adds up. Only what
    lines up with the real edges counts here. A loss on roughness alone is met with dots and speckle.
    """
    side = math.isqrt(target.shape[-2])
    if side == 1:
        return jnp.zeros(target.shape[:-2])

    def steps(patches: Patches) -> Array:
        square = patches.reshape(*patches.shape[:-2], side, side, -1)
        return jnp.concatenate([jnp.diff(square, axis=axis).reshape(*patches.shape[:-2], -1) for axis in (-3, -2)], -1)

    real = steps(target)
    strength = jnp.sqrt(jnp.mean(real * real, axis=-1) + SMALL_ERROR**2)
    return jax.nn.relu(jnp.mean(real * (real - steps(guess)), axis=-1)) / strength
