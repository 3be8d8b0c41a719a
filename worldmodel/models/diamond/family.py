"""DIAMOND as a family. Its upsampler draws noise and may see its own last frame, so it is here and is no codec."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from parallel.axis import Axis
from parallel.sequence import Seq
from worldmodel.core.codec import LatentShape
from worldmodel.core.errors import UserError
from worldmodel.core.family import Action, Actions, Family, Latent, Latents, choose
from worldmodel.core.parameters import Buffer
from worldmodel.core.part import Metrics
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec
from worldmodel.models.diamond.actions import ActionEmbedding
from worldmodel.models.diamond.config import DiamondSettings
from worldmodel.models.diamond.denoiser import Denoiser
from worldmodel.models.diamond.sizes import enlarged, shrunk
from worldmodel.models.rollout import rollout_loss

# A frame is a start if it is this near to one, once shrunk: about a grey level.
SAME = 0.01


class State(NamedTuple):
    """The players' views are stacked as channels, and the oldest moment comes first."""

    history: Float[Array, "worlds frames rows columns channels"]
    actions: Float[Array, "worlds frames-1 features"]
    last: Float[Array, "worlds height width channels"] | None
    """The last whole frame, if the upsampler sees it."""


def stacked(views: Array) -> Array:
    """`[..., players, rows, columns, channels]`, with the players among the channels."""
    return jax.lax.collapse(jnp.moveaxis(views, -4, -2), -2)


def stage_keys(keys: PRNGKeyArray) -> PRNGKeyArray:
    """The denoiser's, and the upsampler's."""
    return jax.vmap(jax.random.split, out_axes=1)(keys)


class Starts(nnx.Module):
    """What came before each of a checkpoint's starts. From one frame alone, a car at full speed would seem parked."""

    def __init__(self, count: int, frames: int, picture: tuple[int, ...], rows: int) -> None:
        self.shrunk, self.history = Buffer(jnp.zeros((count, *picture))), Buffer(jnp.zeros((count, frames, *picture)))
        self.actions = Buffer(jnp.zeros((count, frames - 1, rows)))

    def recalled(self, state: State) -> State:
        distances = jnp.abs(state.history[:, -1:] - self.shrunk[...]).max(axis=(2, 3, 4))
        nearest = distances.argmin(axis=1)
        actions = state.actions.at[..., : self.actions[...].shape[-1]].set(self.actions[...][nearest])
        return choose(distances.min(axis=1) < SAME, State(self.history[...][nearest], actions, state.last), state)


class Diamond(Family):
    def __init__(self, config: DiamondSettings, spec: Spec, shape: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.config, self.spec, self.size, channels = config, spec, shape[1:3], shape[0] * shape[3]
        self.act_emb = ActionEmbedding(config, spec, rngs)
        self.denoiser = Denoiser(config.denoiser, channels, len(config.context), rngs)
        enlarges = bool(config.upsampler.widths) and any(np.greater(self.size, config.small))
        self.upsampler = Denoiser(config.upsampler, channels, config.upsampler_context + 1, rngs) if enlarges else None
        picture, rows = (*config.small, channels), sum(each.rows for each in config.inputs)
        self.starts = Starts(config.starts, config.context_frames, picture, rows) if config.starts * enlarges else None

    def _small(self, frames: Array) -> Array:
        return shrunk(self.config, frames) if self.upsampler else frames

    def begin(self, latents: Latents, actions: Actions, keys: PRNGKeyArray, seq: Seq, steps: int) -> State:
        """Before the first frame given, the world is taken to have stood still."""
        count, frames = self.config.context_frames, stacked(latents[:, -self.config.context_frames :])
        history = self._small(frames)[:, np.maximum(np.arange(-count, 0) + frames.shape[1], 0)]
        rest = jnp.broadcast_to(self.spec.action(), (len(actions), count, *actions.shape[2:]))
        moves = self.act_emb.features(jnp.concatenate([rest, actions], axis=1)[:, actions.shape[1] + 1 :])
        state = State(history, moves, frames[:, -1] if self.upsampler and self.config.upsampler_context else None)
        return self.starts.recalled(state) if self.starts and latents.shape[1] == 1 else state

    def advance(self, state: State, action: Action, keys: PRNGKeyArray, seq: Seq, steps: int) -> tuple[State, Latent]:
        (keys, later_keys), axis = stage_keys(keys), Axis(seq.names, seq.size)
        frame = small = self.denoiser.sample(*self._seen(state, action), keys, steps, axis)
        if self.upsampler:
            frame = self.upsampler.sample(self._guide(state, small), 0.0, later_keys, self.config.upsampler.steps, axis)
        views = jnp.moveaxis(frame.reshape(*frame.shape[:3], self.spec.players, -1), 3, 1)
        return self._after(state, action, small, frame), views

    def _moves(self, state: State, action: Action) -> Array:
        return jnp.concatenate([state.actions, self.act_emb.features(action)[:, None]], axis=1)

    def _seen(self, state: State, action: Action) -> tuple[Array, Array]:
        """The context, and the embedding of the action that was taken at each of its frames."""
        times = self.config.context_frames - np.array(self.config.context[::-1])
        return stacked(state.history[:, times]), self.act_emb(self._moves(state, action)[:, times])

    def _guide(self, state: State, small: Array) -> Array:
        parts = [] if state.last is None else [state.last]
        return jnp.concatenate([*parts, enlarged(self.config, small, self.size)], axis=-1)

    def _after(self, state: State, action: Action, small: Array, frame: Array) -> State:
        history = jnp.concatenate([state.history[:, 1:], small[:, None]], axis=1)
        return State(history, self._moves(state, action)[:, 1:], None if state.last is None else frame)

    def loss(
        self, latents: Latents, actions: Actions, keys: PRNGKeyArray, seq: Seq, progress: Array | float = 1.0
    ) -> Metrics:
        known, mean, axis = self.config.context_frames, self.config.log_sigma_mean, Axis(seq.names, seq.size)

        def one_frame(model: Diamond, state: State, time: Array) -> tuple[Metrics, State]:
            first_keys, later_keys = stage_keys(jax.vmap(lambda key: jax.random.fold_in(key, time))(keys))
            action, frame = actions[:, time - 1], stacked(latents[:, time])
            small, metrics = model._small(frame), dict[str, Any]()
            metrics["denoiser"], own = model.denoiser.loss(small, *model._seen(state, action), first_keys, mean, axis)
            if model.upsampler:
                guide = model._guide(state, small)
                metrics["upsampler"], frame = model.upsampler.loss(frame, guide, 0.0, later_keys, mean, axis)
            return metrics | {"loss": jnp.asarray(sum(metrics.values()))}, model._after(state, action, own, frame)

        start = self.begin(latents[:, :known], actions[:, : known - 1], keys, seq, 1)
        return rollout_loss(one_frame, self, start, jnp.arange(known, latents.shape[1]))


@register("diamond")
@dataclasses.dataclass(frozen=True)
class DiamondConfig(DiamondSettings):
    __doc__ = DiamondSettings.__doc__

    def build(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> Diamond:
        if latent.levels or latent.shape != spec.frame_shape:
            raise UserError("This world model draws a picture's own pixels. Choose the codec pixels.")
        return Diamond(self, spec, latent.shape, rngs)
