"""The settings of the DiT family."""

import dataclasses
from typing import Self

from worldmodel.core.errors import UserError, require_positive, require_shares, require_whole_number
from worldmodel.core.part import ADDED_LATER
from worldmodel.layers.rotary import TIME_PERIOD
from worldmodel.layers.transformer import require_heads_fit
from worldmodel.models.cached import require_long_clips
from worldmodel.models.sketch import SketchSettings


@dataclasses.dataclass(frozen=True)
class DiTSettings(SketchSettings):
    """The diffusion transformer, and how it is trained and sampled."""

    layers: int = 6
    width: int = 192
    heads: int = 4
    kv_heads: int = 2
    """Heads that have keys and values of their own. Fewer make a smaller cache."""
    mlp_ratio: int = 4
    condition_width: int = 64
    """Of the embedding of the action and the noise levels."""
    patch: int = 4
    """The side of a token, in latent cells."""
    window: int = 2
    """Past frames that a frame attends to, beside itself."""
    time_every: int = 3
    """One layer in this many looks at the cache. The others see their own frame alone."""
    flow_after: int = 2
    """After this many layers the network says how the picture moves, and the rest see the last latent moved so.
    With 0 there is no flow."""
    sampling_steps: int = 2
    """Passes for each frame, unless the player asks for another number."""
    clip_frames: int = 6
    """The length of a training clip."""
    own_output_share: float = 0.7
    """The share of training clips in which each frame follows the model's own last guess, not the recording.
    With 0 a clip is one parallel pass."""
    guided: bool = dataclasses.field(default=False, metadata=ADDED_LATER)
    """Whether training moves the last latent by the measured flow, and not the network's own. Where the network can't
    get the flow exact, it then learns a sharp picture slightly out of place, and not a blur with a higher PSNR."""
    context_noise: float = 1.2
    """The most noise that training adds to the last latent."""
    worn_share: float = 0.5
    """The share of training frames whose last latent is blurred, and of those in which part of it is hidden."""
    pure_noise_share: float = 0.75
    """The share of training frames that start from pure noise, as the sampler's first pass does."""
    max_signal: float = 0.6
    """The most signal in a noisy latent. Beyond it the picture is settled, so training and sampling stop there."""
    edge_weight: float = 0.3
    """Of the loss that asks for edges at their full strength. With 0, the picture softens in play."""
    shortcut: bool = False
    """Whether the network has been distilled, and knows how to sample in one pass."""

    def __post_init__(self) -> None:
        sizes = ("layers", "width", "heads", "kv_heads", "mlp_ratio", "condition_width", "patch")
        require_positive(self, *sizes, "time_every", "sampling_steps")
        super().__post_init__()
        require_heads_fit(self)
        if not 0 <= self.flow_after < self.layers:
            raise UserError(f"flow_after must be from 0 to {self.layers - 1}, one less than layers.")
        require_whole_number("window", self.window, 0, TIME_PERIOD // 2 - 1)
        require_long_clips(self.clip_frames, self.window)
        if not self.edge_weight >= 0:
            raise UserError(f"edge_weight must be from 0 up, not {self.edge_weight}.")
        require_shares(self, "own_output_share", "worn_share", "pure_noise_share", "max_signal")

    @property
    def context_frames(self) -> int:
        # A cached frame needs the latent before it.
        return self.window + 1

    def distilled(self) -> Self:
        return dataclasses.replace(self, shortcut=True, sampling_steps=1)

    def undistilled(self) -> Self:
        steps = DiTSettings.sampling_steps if self.shortcut else self.sampling_steps
        return dataclasses.replace(self, shortcut=False, sampling_steps=steps)

    def looks_back(self, layer: int) -> bool:
        # The second layer of each group, so that the flow can draw on the past.
        return self.window > 0 and layer % self.time_every == min(1, self.time_every - 1, self.layers - 1)
