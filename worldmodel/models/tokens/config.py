"""The settings that every token model has."""

import dataclasses
import math
import numbers

from worldmodel.core.errors import UserError, require_positive, require_shares, require_whole_number
from worldmodel.core.family import FamilyConfig
from worldmodel.layers.rotary import TIME_PERIOD
from worldmodel.layers.transformer import require_heads_fit
from worldmodel.models.cached import require_long_clips

MAX_REACH = 8


@dataclasses.dataclass(frozen=True)
class TokenModelConfig(FamilyConfig):
    layers: int = 4
    width: int = 128
    heads: int = 2
    kv_heads: int = 1
    """Heads that have keys and values of their own. Fewer make a smaller cache."""
    mlp_ratio: int = 4
    window: int = 1
    """Past frames that a frame attends to, beside itself."""
    reach: int = 2
    """Each place is also handed the last frame's tokens that lie within this many rows and columns of it."""
    code_width: int = 16
    """Of a token's embedding."""
    clip_frames: int = 3
    """The length of a training clip."""
    wear: float = 0.3
    """The largest share of the digits that training swaps for a neighbour's, in the frames that are read."""
    temperature: float = 0.5
    """With 0 the likeliest token is taken, and with 1 each as often as the model expects it."""
    top_p: float = 1.0
    """Only the likeliest tokens are drawn from, until together they have this share."""

    def __post_init__(self) -> None:
        require_positive(self, "layers", "width", "heads", "kv_heads", "mlp_ratio", "code_width")
        require_heads_fit(self)
        require_whole_number("window", self.window, 0, TIME_PERIOD // 2 - 1)
        require_whole_number("reach", self.reach, 0, MAX_REACH)
        require_long_clips(self.clip_frames, self.window)
        require_shares(self, "wear")
        if not isinstance(self.temperature, numbers.Real) or not 0 <= float(self.temperature) < math.inf:
            raise UserError(f"temperature must be a number from 0 up, not {self.temperature!r}.")
        if not isinstance(self.top_p, numbers.Real) or not 0 < float(self.top_p) <= 1:
            raise UserError(f"top_p must be above 0 and at most 1, not {self.top_p!r}.")

    @property
    def context_frames(self) -> int:
        return self.window + 1
