"""A model is named parts. Each part's settings say how to build it, and declare the stages that train it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, PRNGKeyArray

from parallel.mesh import DeviceMesh

# The metadata of a setting that is newer than a release of its part. At its default, the part is what it was.
ADDED_LATER = {"added_later": True}

Metrics = dict[str, Array]
# Some clips, and `progress`: the share of the stage's steps that are done.
Batch = dict[str, Array]
# Takes the network, the task's frozen ones, this device's samples and a key for each. It returns means over the
# samples, of which `loss` is minimised and the rest are only shown.
Loss = Callable[[Any, Any, Batch, PRNGKeyArray, DeviceMesh], Metrics]


class RunContext(NamedTuple):
    """What a stage may read of its run."""

    preset: Any
    config: Any
    """The `ModelConfig`."""
    parts: Mapping[str, Any]
    """The networks that have been trained so far."""
    store: Any
    latents: Any = None
    """A reader of the store's latents, actions, rewards and ends, once the codec is finished."""
    teacher: Any = None
    """The `Model` that is distilled, if it is not this one."""

    def frozen(self, *names: str) -> dict[str, Any]:
        """Those of these parts that the model has."""
        return {name: self.parts[name] for name in names if name in self.parts}


@dataclasses.dataclass(frozen=True)
class Task:
    """What a stage minimises, and on which `Clips`."""

    loss: Loss
    clips: Any
    frozen: Any = None
    """Networks that the loss reads, and that aren't trained."""
    initial: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Weights that are set from the data, by name. The others begin as earlier stages left them, or at random."""
    splits_seq: bool = False
    """Whether the devices of `seq` each return a share of the means. Otherwise all return the whole."""
    config: Any = None
    """The part's settings afterwards, if the stage changes them."""
    fixed: str = ""
    """An attribute of the network that an earlier stage has finished, and this one leaves alone."""


class Stage(NamedTuple):
    name: str
    """Of its folder, its curves and its lines in the log."""
    schedule: str
    """The preset's field that holds its `Schedule`. With no steps there, the stage is left out."""
    task: Callable[[RunContext], Task | None]
    """It returns None if the store gives it nothing to learn."""
    after: tuple[str, ...] = ()
    """The stages that it builds on. When their weights change, it begins again."""
    path: str = ""
    """The attribute of the part that it trains, if not all of it."""


@dataclasses.dataclass(frozen=True)
class PartConfig:
    registry_kind: ClassVar[Any]
    is_inherited: ClassVar[bool] = False
    """Whether fine-tuning begins with the other model's weights."""

    def stages(self) -> tuple[Stage, ...]:
        """Beside those that the trainer gives every codec and family."""
        return ()

    def check(self, context: RunContext) -> None:
        """Raises what would stop a stage, before the first begins. The parts are then an abstract codec and family."""
