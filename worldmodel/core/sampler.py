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
from worldmodel.core.poses import POSE_NUMBERS, has_poses, poses_of
from worldmodel.core.spec import Control, Spec
from worldmodel.core.tracking import VALUE, Tracked, Tracker

# Of the variables' features. There are many, and at full size they would drown the controls.
VARIABLE_LEVEL = 0.5
# Keeps the random key of the variables apart from that of their frame.
MOVING = 2**31 - 2


class Steering(NamedTuple):
    """What decides a frame, beside the past. A model that has no prompts, styles or variables has None for those."""

    action: Action
    prompt: Float[Array, "worlds numbers"] | None = None
    style: Float[Array, "worlds styles"] | None = None
    variables: Tracked | None = None
    """As the frame is to show them."""


@dataclasses.dataclass(frozen=True)
class Channels:
    """How a family's inputs differ from the game's.

    A family is conditioned on one vector for each player: the controls, a prompt's numbers, any pose, and then the
    features of the variables. So any family takes those. It never sees a latent's style, which changes too seldom for a
    small network to learn.
    """

    prompt: int = 0
    style: int = 0
    tracker: Tracker = dataclasses.field(default_factory=Tracker)

    @property
    def _counts(self) -> dict[str, int]:
        pose = POSE_NUMBERS * has_poses(self.tracker)
        return {"prompt": self.prompt, "pose": pose, "variables": self.tracker.feature_count}

    def spec(self, game: Spec) -> Spec:
        numbers = [Control.stick(f"<{name} {at}>") for name, count in self._counts.items() for at in range(count)]
        return Spec(game.height, game.width, game.players, game.fps, [*game.control_details, *numbers])

    def latent(self, whole: LatentShape) -> LatentShape:
        return dataclasses.replace(whole, shape=(*whole.shape[:-1], whole.shape[-1] - self.style))

    def scene(self, latents: Array) -> Array:
        return latents[..., : -self.style] if self.style else latents

    def conditions(self, actions: Array, prompts: Array | None = None, variables: Tracked | None = None) -> Array:
        """`variables` are of the frames that the actions lead to. Zeros stand for no prompt, and unknown variables."""
        given = {} if prompts is None else {"prompt": prompts[..., None, :]}
        if variables is not None:
            given["variables"] = VARIABLE_LEVEL * self.tracker.features(variables)
            given |= {"pose": poses_of(self.tracker, variables[..., VALUE, :])} if has_poses(self.tracker) else {}
        lead = actions.shape[:-1]
        numbers = [jnp.broadcast_to(given.get(name, 0.0), (*lead, n)) for name, n in self._counts.items() if n]
        return jnp.concatenate([actions, *numbers], axis=-1) if numbers else actions

    def controls(self, conditions: Array) -> Array:
        return conditions[..., : conditions.shape[-1] - sum(self._counts.values())]

    def style_of(self, latents: Latents) -> Float[Array, "worlds styles"] | None:
        """Of the last of each clip."""
        return latents[:, -1].reshape(len(latents), -1)[:, -self.style :] if self.style else None


def has_variables(spec: Spec) -> bool:
    """Of a family's spec."""
    return "<variables 0>" in spec.controls


def pose_places(spec: Spec) -> list[int]:
    """Among the controls of a family's spec. There are none if the variables don't tell of a pose."""
    return [at for at, name in enumerate(spec.controls) if name.startswith("<pose ")]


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
    variable_model: Any = None

    def steering_of(self, latents: Latents, actions: Actions, variables: Tracked | None) -> Steering:
        """Of the last frame of each recorded clip."""
        last = None if variables is None else self.variable_model.as_held(variables[:, -1])
        return Steering(actions[:, -1], None, self.channels.style_of(latents), last)

    def steered(self, before: Steering, action: Action, recent: Any, keys: PRNGKeyArray) -> Steering:
        """For the frame after that of `before`. `recent` is the last step, as the heads read it."""
        if before.variables is None:
            return before._replace(action=action)
        keys = jax.vmap(lambda key: jax.random.fold_in(key, MOVING))(keys)
        return before._replace(action=action, variables=self.variable_model(before.variables, action, recent, keys))

    def begin(self, latents: Latents, actions: Actions, keys: PRNGKeyArray, variables: Tracked | None = None) -> Any:
        """`variables` are of each of the latents."""
        scene, conditions = self.channels.scene(latents), self._of_clip(actions, variables)
        state = self.family.begin(scene, conditions, keys, self.seq, self.steps)
        chex.assert_tree_shape_prefix(state, (len(keys),), custom_message="A state's arrays must have worlds first.")
        return state

    def advance(self, state: Any, steering: Steering, keys: PRNGKeyArray) -> tuple[Any, Latent]:
        after, scene = self.family.advance(state, self._of_frame(steering), keys, self.seq, self.steps)
        must = "advance must return a state like the one from begin."
        chex.assert_trees_all_equal_shapes_and_dtypes(state, after, custom_message=must)
        return after, with_style(scene, steering.style)

    def skip(self, state: Any, advanced: Any, skips: Bool[Array, " worlds"], steering: Steering, latent: Latent) -> Any:
        return self.family.skip(state, advanced, skips, self._of_frame(steering), self.channels.scene(latent))

    def suggest(self, state: Any, keys: PRNGKeyArray) -> Action:
        return self.channels.controls(self.family.suggest(state, keys, self.seq))

    def advance_uncached(
        self, latents: Latents, actions: Actions, variables: Tracked | None, steering: Steering, keys: PRNGKeyArray
    ) -> Latent:
        past, newest = self._of_clip(actions, variables), self._of_frame(steering)
        scene = self.family.advance_uncached(self.channels.scene(latents), past, newest, keys, self.steps)
        return with_style(scene, self.channels.style_of(latents))

    def _of_clip(self, actions: Actions, variables: Tracked | None) -> Array:
        later = None if variables is None or not actions.shape[1] else variables[:, 1:]
        return self.channels.conditions(actions, None, later)

    def _of_frame(self, steering: Steering) -> Array:
        return self.channels.conditions(steering.action, steering.prompt, steering.variables)
