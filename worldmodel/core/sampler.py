"""A family as everything else sees it: steered by named inputs, and making the codec's whole latents."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from parallel.sequence import Seq
from worldmodel.core.codec import LatentShape
from worldmodel.core.family import Action, Actions, Latent, Latents
from worldmodel.core.spec import Control, Spec


class Steering(NamedTuple):
    """What decides a frame, beside the past. A model that has no prompts, or no styles, has None for those."""

    action: Action
    prompt: Float[Array, "worlds numbers"] | None = None
    style: Float[Array, "worlds styles"] | None = None


@dataclasses.dataclass(frozen=True)
class Channels:
    """How a family's inputs differ from the game's.

    A family is conditioned on one vector for each player: the controls, and then a prompt's numbers. So any family
    takes prompts. It never sees a latent's style, which changes too seldom for a small network to learn.
    """

    prompt: int = 0
    style: int = 0

    def spec(self, game: Spec) -> Spec:
        numbers = [Control(f"<prompt {number}>", "stick", -1, 1) for number in range(self.prompt)]
        return Spec(game.height, game.width, game.players, game.fps, [*game.control_details, *numbers])

    def latent(self, whole: LatentShape) -> LatentShape:
        return dataclasses.replace(whole, shape=(*whole.shape[:-1], whole.shape[-1] - self.style))

    def scene(self, latents: Array) -> Array:
        return latents[..., : -self.style] if self.style else latents

    def conditions(self, actions: Array, prompts: Array | None = None) -> Array:
        """Zeros stand for no prompt."""
        if not self.prompt:
            return actions
        numbers = jnp.broadcast_to(
            0.0 if prompts is None else prompts[..., None, :], (*actions.shape[:-1], self.prompt)
        )
        return jnp.concatenate([actions, numbers], axis=-1)

    def style_of(self, latents: Latents) -> Float[Array, "worlds styles"] | None:
        """Of the last of each clip."""
        return latents[:, -1].reshape(len(latents), -1)[:, -self.style :] if self.style else None


def with_style(scene: Array, style: Array | None) -> Array:
    """Every place of a latent gets the style's channels after its own."""
    if style is None:
        return scene
    lined_up = jnp.expand_dims(style, range(style.ndim - 1, scene.ndim - 1))
    return jnp.concatenate([scene, jnp.broadcast_to(lined_up, (*scene.shape[:-1], style.shape[-1]))], axis=-1)


@dataclasses.dataclass(frozen=True)
class Sampler:
    family: Any
    channels: Channels
    seq: Seq
    steps: int

    def begin(self, latents: Latents, actions: Actions, keys: PRNGKeyArray) -> Any:
        scene, conditions = self.channels.scene(latents), self.channels.conditions(actions)
        state = self.family.begin(scene, conditions, keys, self.seq, self.steps)
        chex.assert_tree_shape_prefix(state, (len(keys),), custom_message="A state's arrays must have worlds first.")
        return state

    def advance(self, state: Any, steering: Steering, keys: PRNGKeyArray) -> tuple[Any, Latent]:
        conditions = self.channels.conditions(steering.action, steering.prompt)
        after, scene = self.family.advance(state, conditions, keys, self.seq, self.steps)
        must = "advance must return a state like the one from begin."
        chex.assert_trees_all_equal_shapes_and_dtypes(state, after, custom_message=must)
        return after, with_style(scene, steering.style)

    def skip(self, state: Any, advanced: Any, skips: Bool[Array, " worlds"], steering: Steering, latent: Latent) -> Any:
        conditions = self.channels.conditions(steering.action, steering.prompt)
        return self.family.skip(state, advanced, skips, conditions, self.channels.scene(latent))

    def suggest(self, state: Any, keys: PRNGKeyArray) -> Action:
        return self.family.suggest(state, keys, self.seq)[..., : -self.channels.prompt or None]

    def advance_uncached(self, latents: Latents, actions: Actions, action: Action, keys: PRNGKeyArray) -> Latent:
        conditions = jax.tree.map(self.channels.conditions, (actions, action))
        scene = self.family.advance_uncached(self.channels.scene(latents), *conditions, keys, self.steps)
        return with_style(scene, self.channels.style_of(latents))
