"""What the reward model and the agent are shown of a world: its pictures, or else its variables."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from worldmodel.core.codec import LatentShape
from worldmodel.core.errors import require_positive
from worldmodel.core.head import HeadConfig
from worldmodel.core.part import ADDED_LATER, Batch, RunContext
from worldmodel.core.poses import has_poses
from worldmodel.core.spec import Spec
from worldmodel.core.tracking import VARIABLES, Tracked, Tracker
from worldmodel.data.clips import Clips
from worldmodel.heads.encoder import Transition, TransitionEncoder
from worldmodel.heads.surroundings import Surroundings
from worldmodel.layers.conditioning import own_first
from worldmodel.layers.dense import Dense


class Observation(NamedTuple):
    recent: Transition
    variables: Tracked | None

    @classmethod
    def of(cls, batch: Batch, frame: int) -> "Observation":
        """In that frame of each clip."""
        recent = Transition.of(batch["latents"][:, : frame + 1], batch["actions"][:, :frame])
        return cls(recent, batch[VARIABLES][:, frame] if VARIABLES in batch else None)


@dataclasses.dataclass(frozen=True)
class ObserverConfig(HeadConfig):
    reads_transition: ClassVar = True

    width: int = 96
    reads_variables: bool = dataclasses.field(default=False, metadata=ADDED_LATER, kw_only=True)
    """In place of the picture, if the game has any. Where they say all that matters, it learns far sooner."""

    def __post_init__(self) -> None:
        require_positive(self, "width")

    def reads_picture(self, spec: Spec) -> bool:
        return not (self.reads_variables and spec.variables)

    def clips(self, context: RunContext, length: int, *between: str) -> Clips:
        beside = [VARIABLES] * bool(context.config.spec.variables)
        return Clips(context.latents, "latents", length, ("actions", *between), beside=beside)

    def observer(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> "PictureObserver | VariableObserver":
        if self.reads_picture(spec):
            return PictureObserver(latent, self.width, rngs)
        return VariableObserver(spec, self.width, rngs)


class PictureObserver(TransitionEncoder):
    def of(self, seen: Observation) -> Float[Array, "worlds players width"]:
        return self(seen.recent)


class VariableObserver(nnx.Module):
    def __init__(self, spec: Spec, width: int, rngs: nnx.Rngs) -> None:
        self.tracker = Tracker(spec.variable_details)
        self.surroundings = Surroundings(self.tracker, spec.players, rngs) if has_poses(self.tracker) else None
        around = self.surroundings.feature_count if self.surroundings else 0
        self.enter = Dense(spec.players * self.tracker.feature_count + around, width, rngs)
        self.mix, self.leave = Dense(width, width, rngs), Dense(width, width, rngs)

    def of(self, seen: Observation) -> Float[Array, "worlds players width"]:
        assert seen.variables is not None
        parts = [own_first(self.tracker.features(seen.variables) * self.tracker.simplicity)]
        parts += [self.surroundings(seen.variables)] if self.surroundings else []
        features = self.mix(jax.nn.silu(self.enter(jnp.concatenate(parts, axis=-1))))
        return jax.nn.silu(self.leave(jax.nn.silu(features)))
