"""The settings of the DIAMOND family."""

import dataclasses
from typing import Literal

from worldmodel.core.errors import UserError, require_finite, require_positive, require_shares, require_whole_number
from worldmodel.core.family import FamilyConfig

GROUP_SIZE, HEAD_SIZE = 32, 8
MAX_FRAMES, MAX_STEPS, MAX_LEVELS = 1000, 100, 8


@dataclasses.dataclass(frozen=True)
class Diffusion:
    """A U-Net, and how it is sampled."""

    widths: tuple[int, ...] = (64, 64, 64, 64)
    """Channels at each level, from the finest. Each further level halves the picture."""
    depths: tuple[int, ...] = (2, 2, 2, 2)
    """Residual blocks at each level on the way down. The way up has one more."""
    attends_at: tuple[int, ...] = ()
    """The levels whose blocks have attention, from 0. The middle's always do."""
    condition_width: int = 256
    offset_noise: float = 0.3
    """Of the noise that training adds to a whole channel."""
    takes_context_sigma: bool = False
    """Whether it has an input for the noise in its context."""
    context_sigma: float = 0.0
    """The noise that each pass adds to the context. If it is above 0, training adds any amount."""
    steps: int = 3
    """Passes for each frame."""
    sigma_min: float = 2e-3
    sigma_max: float = 5.0
    order: Literal[1, 2] = 1
    """Euler's method, or Heun's."""
    churn: float = 0.0
    """How much fresh noise the passes add, as in EDM."""
    churn_noise: float = 1.0

    def __post_init__(self) -> None:
        require_finite(self)
        require_positive(self, "condition_width", "sigma_min", "sigma_max", *("widths", "depths") * bool(self.widths))
        require_whole_number("steps", self.steps, 1, MAX_STEPS)
        require_whole_number("the number of levels", len(self.widths), 0, MAX_LEVELS)
        require_shares(self, "offset_noise", "context_sigma")
        if self.widths and len(self.widths) != len(self.depths):
            raise UserError("widths and depths must have the same number of levels.")
        if any(each % (GROUP_SIZE if each > GROUP_SIZE else HEAD_SIZE) for each in self.widths):
            raise UserError(f"A width must be a multiple of {GROUP_SIZE}, or a smaller one of {HEAD_SIZE}.")
        if self.condition_width % 2:
            raise UserError(f"condition_width must be even, not {self.condition_width}.")


@dataclasses.dataclass(frozen=True)
class Input:
    """Some rows of a checkpoint's table of actions."""

    controls: tuple[str, ...]
    options: tuple[tuple[float, ...], ...] = ()
    """A row for each, and the one that is nearest to the controls' values is on. With none, each control has a row."""
    player: int = 0

    def __post_init__(self) -> None:
        if any(len(option) != len(self.controls) for option in self.options):
            raise UserError(f"Each option needs a value for each of {', '.join(self.controls)}.")

    @property
    def rows(self) -> int:
        return len(self.options or self.controls)


@dataclasses.dataclass(frozen=True)
class DiamondSettings(FamilyConfig):
    """DIAMOND's denoiser, and any upsampler. The defaults are its Atari network's."""

    denoiser: Diffusion = dataclasses.field(default_factory=Diffusion)
    context: tuple[int, ...] = (1, 2, 3, 4)
    """The frames that the denoiser sees, by how long ago they were."""
    inputs: tuple[Input, ...] = ()
    """The controls that a checkpoint knows. Any others get weights of their own."""
    upsampler: Diffusion = Diffusion((), ())
    """With no widths there is none."""
    upsampler_context: Literal[0, 1] = 0
    """How many of its own last frames it sees."""
    small: tuple[int, ...] = (64, 64)
    """With an upsampler, the rows and columns that the denoiser draws. Frames that are no larger need no upsampler."""
    factor: int = 1
    """By which that picture is enlarged, before it is cropped and brought to the frame's size."""
    crop: tuple[float, ...] = (0.0, 1.0, 0.0, 1.0)
    """The top, bottom, left and right of the frame, as shares of the small picture."""
    starts: int = 0
    """How many starts it keeps the past of."""
    scored_frames: int = 2
    """How many frames of a training clip have a loss. Each follows the denoiser's own last."""
    log_sigma_mean: float = -0.4
    """Of the noise in training."""

    def __post_init__(self) -> None:
        require_positive(self, "context", "small", "factor", "scored_frames")
        require_positive(self.denoiser, "widths")
        if self.context[0] != 1 or list(self.context) != sorted(set(self.context)):
            raise UserError(f"context must rise from 1, as in 1 2 3 4, not {' '.join(map(str, self.context))}.")
        require_whole_number("the oldest frame of context", self.context[-1], 1, MAX_FRAMES)
        if self.denoiser.condition_width % len(self.context):
            raise UserError("The denoiser's condition_width must be a multiple of the number of context frames.")
        top, bottom, left, right = self.crop if len(self.crop) == 4 else (0, 0, 0, 0)
        if len(self.small) != 2 or not (0 <= top < bottom <= 1 and 0 <= left < right <= 1):
            raise UserError("small is rows and columns, and crop is four shares: top, bottom, left and right.")

    @property
    def context_frames(self) -> int:
        return self.context[-1]

    @property
    def clip_frames(self) -> int:
        return self.context_frames + self.scored_frames

    @property
    def sampling_steps(self) -> int:
        return self.denoiser.steps
