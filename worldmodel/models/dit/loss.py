"""How the DiT is trained: by flow matching on the recordings, and from a teacher to sample in one pass."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from parallel.sequence import Seq
from worldmodel.core.family import Latents, Teacher, choose
from worldmodel.core.part import Metrics
from worldmodel.layers.kv_cache import Cache
from worldmodel.layers.resample import blurred
from worldmodel.models.cached import Pairs
from worldmodel.models.corruption import Corruption
from worldmodel.models.dit.network import Inputs, Network, Outputs, Whole, noise_like
from worldmodel.models.dit.outputs import Target, errors, settled
from worldmodel.models.rollout import rollout_loss

# The share of training frames that leave no keys or values, as a frame that skips the network would.
GAP_SHARE = 0.1
# The share of clips that a teacher draws. The rest are recordings, or the network would forget its smaller steps.
TAUGHT_SHARE = 0.75
RECOLOURED_SHARE = 0.3


class Example(NamedTuple):
    """Some frames of a training batch."""

    inputs: Inputs
    target: Whole


def clip_loss(
    network: Network, latents: Latents, actions: Pairs, keys: PRNGKeyArray, seq: Seq, teacher: Teacher | None
) -> Metrics:
    example_keys, choice_keys, teacher_keys = jax.vmap(lambda key: jax.random.split(key, 3), out_axes=1)(keys)
    latents = jax.vmap(_recoloured)(latents, keys) if network.has_sketch else latents
    example = _recorded(network, latents, actions, example_keys, seq)
    if teacher is None and not network.config.own_output_share:
        return _score(network, example, latents[:, :-1], None, seq)[0]

    # Each frame follows the model's own last guess, so that it learns to mend the faults that it really makes.
    draws = jax.vmap(lambda key: jax.random.uniform(key, (latents.shape[1] + 1,)), out_axes=1)(choice_keys)
    follows_own, is_taught, gaps = (
        draws[0] < network.config.own_output_share,
        draws[1] < TAUGHT_SHARE,
        draws[2:] < GAP_SHARE,
    )
    frame_keys = jax.vmap(lambda key: jax.random.split(key, len(gaps)), out_axes=1)(teacher_keys)

    def one_frame(network: Network, carry: Any, given: tuple[Example, Array, PRNGKeyArray]) -> tuple[Metrics, Any]:
        (cache, guess, taught), (example, is_gap, keys) = carry, given
        previous = choose(follows_own, guess, example.inputs.previous)
        if teacher is not None:
            taught, shortcut = _from_teacher(
                network, teacher, taught._replace(previous=previous[:, 0]), example, keys, seq
            )
            example = choose(is_taught, shortcut, example)
        metrics, outputs = _score(network, example, previous, cache, seq)
        cache = Cache(outputs.cache.layers, cache.kept + ~is_gap)
        return metrics, (cache, settled(network, outputs, previous, seq), taught)

    by_frame = jax.tree.map(lambda array: array.swapaxes(0, 1)[:, :, None], example)
    taught = teacher and teacher.family.begin(latents[:, :1], actions[:, :0, 1], teacher_keys, seq, teacher.steps)
    start = network.empty_cache(len(keys), seq), latents[:, :1], taught
    return rollout_loss(one_frame, network, start, (by_frame, gaps, frame_keys))


def _recoloured(clip: Array, key: PRNGKeyArray) -> Array:
    """Some clips get other colours on all that looks like one thing, so that the patch moves with the scene.

    Where the variables explain everything, the network would otherwise erase whatever a player pastes.
    """
    chance_key, key = jax.random.split(jax.random.fold_in(key, len(clip)))
    draws = jax.random.normal(key, (2 + clip.shape[-1], clip.shape[-1]))
    likeness, other = blurred(clip, 1.0) @ draws[0], draws[1] + clip @ draws[2:] / clip.shape[-1] ** 0.5
    patch = jnp.clip(3 * ((likeness - likeness.mean()) / (likeness.std() + 1e-6) - 1), 0, 1)
    return clip + jax.random.bernoulli(chance_key, RECOLOURED_SHARE) * patch[..., None] * (other - clip)


def _recorded(network: Network, latents: Latents, actions: Pairs, keys: PRNGKeyArray, seq: Seq) -> Example:
    """Every frame gets its own noise levels."""
    config, grid = network.config, network.grid
    level_keys, noise_keys, wear_keys = jax.vmap(lambda key: jax.random.split(key, 3), out_axes=1)(keys)
    draws = jax.vmap(lambda key: jax.random.uniform(key, (3, actions.shape[1])), out_axes=1)(level_keys)
    signal = config.max_signal * draws[0] * (draws[1] > config.pure_noise_share)
    context_noise = config.context_noise * draws[2] ** 2
    inputs = network.noised(latents, actions, signal, noise_keys, seq)
    corruption = jax.vmap(functools.partial(Corruption.draw, shape=grid.shape, share=config.worn_share))(
        wear_keys, context_noise
    )
    return Example(inputs._replace(context_noise=context_noise, corruption=corruption), latents[:, 1:])


def _from_teacher(
    network: Network, teacher: Teacher, state: Any, like: Example, keys: PRNGKeyArray, seq: Seq
) -> tuple[Any, Example]:
    """The teacher's next state, and the example of going in one pass from its noise to where it ended."""
    grid, previous, zero = network.grid, state.previous[:, None], jnp.zeros_like(like.inputs.signal)
    state, sample = teacher.family.advance(state, like.inputs.actions[:, 0, 1], keys, seq, teacher.steps)
    noise = grid.split(noise_like(keys, previous), seq)
    inputs = like.inputs._replace(noisy=noise, previous=previous, signal=zero, context_noise=zero, step_size=zero + 1)
    unworn = jax.tree.map(jnp.full_like, inputs.corruption, Corruption(blur=0, noise=0, kept=True))
    return state, Example(inputs._replace(corruption=unworn), sample[:, None])


def _score(
    network: Network, example: Example, previous: Whole, cache: Cache | None, seq: Seq
) -> tuple[Metrics, Outputs]:
    inputs, target = example.inputs, Target.of(network, example.inputs.previous, example.target, seq)
    # In all clips or none. In a mix it can tell which is which, and blurs whenever the flow is its own.
    guide = target.flow if network.config.guided else None
    outputs = network(inputs._replace(previous=previous, guide=guide), cache, seq)
    # Errors shrink towards the clean end, which is where the detail is settled.
    return errors(network, outputs, target, seq, 1 + inputs.signal[..., None]), outputs
