"""The settings of the WHAMM family."""

import dataclasses

from worldmodel.core.errors import require_positive, require_shares
from worldmodel.layers.transformer import Size
from worldmodel.models.sketch import SketchSettings
from worldmodel.models.tokens.config import TokenModelConfig


@dataclasses.dataclass(frozen=True)
class WHAMMSettings(TokenModelConfig, SketchSettings):
    """The backbone and the refiner, and how they are trained and sampled."""

    refiner_layers: int = 1
    """The refiner is as wide as the backbone. With 0 there is none, and a frame is its draft at any number of steps."""
    condition_width: int = 32
    """Of the embedding of the actions."""
    sampling_steps: int = 3
    """The draft, and then a pass for each round of refinement."""
    own_output_share: float = 0.5
    """The share of training clips in which each frame follows the model's own draft, not the recording.
    With 0 a clip is one parallel pass."""

    def __post_init__(self) -> None:
        TokenModelConfig.__post_init__(self)
        SketchSettings.__post_init__(self)
        require_positive(self, "condition_width", "sampling_steps")
        if self.refiner_layers:
            require_positive(self, "refiner_layers")
        require_shares(self, "own_output_share")

    @property
    def refiner(self) -> Size:
        return Size(self.refiner_layers, self.width, self.heads, self.kv_heads, self.mlp_ratio)
