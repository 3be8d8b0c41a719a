"""What the trainer and the engine need from a world model.

Every method runs inside `shard_map`, on a batch of worlds with a random key for each. No world may affect another.
Arguments and results, the state apart, are whole on every device of `seq`. A family may ignore `seq`, and every device
then does all of the work.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar, cast, runtime_checkable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from parallel.sequence import Seq
from worldmodel.core.codec import LatentShape
from worldmodel.core.errors import UserError
from worldmodel.core.part import Metrics, PartConfig
from worldmodel.core.spec import Spec
from worldmodel.core.tracking import Tracker

Latent = Shaped[Array, "worlds players ..."]
Latents = Shaped[Array, "worlds time views ..."]
Action = Float[Array, "worlds players controls"]
# The one at `t` leads from the latent at `t` to the next.
Actions = Float[Array, "worlds moves players controls"]
Tree = TypeVar("Tree")


def choose(is_first: Bool[Array, " worlds"], first: Tree, second: Tree) -> Tree:
    """World by world."""
    return jax.tree.map(lambda a, b: jnp.where(is_first.reshape(-1, *[1] * (a.ndim - 1)), a, b), first, second)


class Family(nnx.Module):
    """A new one owes `loss`, `begin` and `advance`."""

    splits_seq: ClassVar[bool] = False
    """Whether `loss` returns this device's share of each mean. Otherwise every device of `seq` returns the whole."""

    def loss(
        self, latents: Latents, actions: Actions, keys: PRNGKeyArray, seq: Seq, progress: Array | float
    ) -> Metrics:
        """Means over the clips. `progress` is the share of the stage's steps that are done, for a curriculum."""
        raise NotImplementedError

    def begin(self, latents: Latents, actions: Actions, keys: PRNGKeyArray, seq: Seq, steps: int) -> Any:
        """The first state, from one or more latents. Its arrays have `worlds` first, and the same shapes every time."""
        raise NotImplementedError

    def advance(self, state: Any, action: Action, keys: PRNGKeyArray, seq: Seq, steps: int) -> tuple[Any, Latent]:
        """The next state and the next latent, sampled in `steps` passes."""
        raise NotImplementedError

    def placement(self, seq: Seq) -> Any:
        """A `seq.placement` for the state, or for each of its parts. A split axis has its padding at the end."""
        return seq.placement()

    def advance_uncached(
        self, latents: Latents, actions: Actions, action: Action, keys: PRNGKeyArray, steps: int
    ) -> Latent:
        """The next latent worked out from the context alone, which is what `bench` compares the step with."""
        return self.advance(self.begin(latents, actions, keys, Seq(), steps), action, keys, Seq(), steps)[1]


@runtime_checkable
class Skipping(Protocol):
    """A family whose frames can be extrapolated."""

    def skip(self, state: Any, advanced: Any, skips: Bool[Array, " worlds"], action: Action, latent: Latent) -> Any:
        """The state after `latent`, which for the worlds that `skips` marks was made elsewhere.

        `advanced` is what `advance` made of `state`, or if every world skips, it may be `state` itself.
        """
        ...


@runtime_checkable
class Player(Protocol):
    """A family that predicts actions too."""

    def suggest(self, state: Any, keys: PRNGKeyArray, seq: Seq) -> Action:
        """What the recorded players might do next."""
        ...


class Teacher(NamedTuple):
    """A trained world model of the same family and codec, and the passes that it samples in."""

    family: Family
    steps: int


class Student(Protocol):
    """A family that can be distilled. Its settings override `distilled`."""

    def distillation_loss(
        self,
        latents: Latents,
        actions: Actions,
        keys: PRNGKeyArray,
        seq: Seq,
        progress: Array | float,
        teacher: Teacher,
    ) -> Metrics:
        """As `loss`, for doing the teacher's work in one pass."""
        ...


@dataclasses.dataclass(frozen=True)
class FamilyConfig(PartConfig):
    """A new one owes its fields and `build`. The options `temperature` and `top_p` replace fields of those names."""

    registry_kind: ClassVar = "family"
    is_inherited: ClassVar = True

    def build(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> Family:
        raise NotImplementedError

    # A field or a property may take the place of any of these.
    context_frames = cast(Any, 1)
    """How many of the latest frames `begin` is given, at most."""
    clip_frames = cast(Any, property(lambda self: self.context_frames + 1))
    """The length of a training clip."""
    sampling_steps = cast(Any, 1)
    """The default for `steps`."""
    sketch_path = cast(Any, "")
    """The attribute that draws a latent from the game's variables, if there are any. It is trained first, on single
    frames, by its `loss(latents, actions, progress)`, and then stays as it is."""

    def initial(self, latent: LatentShape, latents: Any, tracker: Tracker) -> dict[str, Any]:
        """Weights that are taken from the recordings, by name. `latents` has `lengths` and `read`, by episode."""
        return {}

    def distilled(self) -> Self:
        """The settings that the same weights have once they have learnt from a teacher."""
        raise UserError("This family can't be distilled. Leave out --teacher, and give --distillation.steps 0.")

    def undistilled(self) -> Self:
        """The settings that they have once they have gone back to learning from recordings alone."""
        return self
