"""The settings of the Multiverse family."""

import dataclasses
from typing import Literal, Self

from worldmodel.core.errors import UserError, require_positive, require_shares, require_whole_number
from worldmodel.core.family import FamilyConfig

HEAD_SIZE = 32
MAX_FRAMES = 1000


@dataclasses.dataclass(frozen=True)
class MultiverseSettings(FamilyConfig):
    """The U-Net that draws every player's view, and how it is trained and sampled."""

    widths: tuple[int, ...] = (48, 96, 160)
    """Channels at each level, from the finest. Each further level halves the picture."""
    blocks: int = 2
    """Residual blocks at each level, on the way down and again on the way up."""
    patch: int = 2
    """The side of the patches that the finest level works on."""
    condition_width: int = 128
    """Of the one embedding of all players' actions and the noise levels."""
    views: Literal["stacked", "split"] = "stacked"
    """Whether the players' pictures lie on top of each other, as channels, or side by side."""
    context: tuple[int, ...] = (1, 2, 3, 4, 8, 12, 16, 20)
    """The frames that the network sees, by how long ago they were."""
    sampling_steps: int = 1
    """Passes for each frame, unless the player asks for another number."""
    scored_frames: int = 4
    """How many frames of a training clip have a loss."""
    horizon: int = 16
    """The curriculum spreads those over ever more frames, and by its end over this many. The rest are only played."""
    own_output_share: float = 0.8
    """The share of training clips in which each frame follows the model's own, not the recording's."""
    context_noise: float = 0.3
    """The most noise that training adds to the context."""
    worn_share: float = 0.25
    """The share of training views whose context is blurred, and of those in which part of it is hidden."""
    edge_weight: float = 0.3
    """Of the loss that asks for edges at their full strength."""

    def __post_init__(self) -> None:
        sizes = "widths", "blocks", "patch", "condition_width", "context", "sampling_steps", "scored_frames"
        require_positive(self, *sizes)
        if self.context[0] != 1 or list(self.context) != sorted(set(self.context)):
            raise UserError(f"context must rise from 1, as in 1 2 3 4 8, not {' '.join(map(str, self.context))}.")
        require_whole_number("the oldest frame of context", self.context[-1], 1, MAX_FRAMES)
        require_whole_number("horizon", self.horizon, self.scored_frames, MAX_FRAMES)
        require_shares(self, "own_output_share", "worn_share", "context_noise", "edge_weight")

    @property
    def context_frames(self) -> int:
        return self.context[-1]

    @property
    def clip_frames(self) -> int:
        return self.context_frames + self.horizon

    @property
    def coarsest_cell(self) -> int:
        """Its side, in cells of the latent."""
        return self.patch << (len(self.widths) - 1)

    def distilled(self) -> Self:
        return dataclasses.replace(self, sampling_steps=1)
