"""What a run trains, and for how long."""

import dataclasses
from typing import Self

from parallel.layout import Chips
from worldmodel.codecs.protocol import CodecConfig
from worldmodel.errors import UserError, require_whole_number
from worldmodel.models.family import FamilyConfig
from worldmodel.training.update import Schedule


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The two networks, and how each is trained."""

    codec: CodecConfig
    codec_training: Schedule
    dynamics: FamilyConfig
    dynamics_training: Schedule
    seed: int = 0
    """Of the first weights, the order of the clips and the noise."""

    def __post_init__(self) -> None:
        require_whole_number("seed", self.seed, 0, 2**31 - 1)

    def capped(self, steps: int) -> Self:
        """With at most `steps` steps in each stage."""
        codec, dynamics = (
            dataclasses.replace(schedule, steps=min(steps, schedule.steps))
            for schedule in (self.codec_training, self.dynamics_training)
        )
        return dataclasses.replace(self, codec_training=codec, dynamics_training=dynamics)

    def require_fit(self, chips: Chips) -> None:
        if chips.layout.split:
            raise UserError("A layout with + is for playing. Training runs one network at a time: use data and seq.")
        if chips.layout.weights == "sharded":
            raise UserError("weights=sharded is for playing. Training keeps the weights whole: leave it out.")
        for stage, schedule in (("codec", self.codec_training), ("dynamics", self.dynamics_training)):
            if schedule.batch % chips.data.size:
                raise UserError(
                    f"A batch of {schedule.batch} can't be split over data={chips.data.size}. "
                    f"Set --{stage}-training.batch to a multiple of {chips.data.size}."
                )
