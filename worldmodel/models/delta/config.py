"""The settings of the delta family."""

import dataclasses

from worldmodel.core.codec import LatentShape
from worldmodel.core.errors import UserError, require_positive, require_shares, require_whole_number
from worldmodel.core.family import FamilyConfig
from worldmodel.layers.transformer import require_heads_fit
from worldmodel.models.delta.canvas import Canvas

MAX_SCROLL = 16
MAX_CONTEXT = 128
MAX_MAP_WIDTH = 2**15


@dataclasses.dataclass(frozen=True)
class DeltaSettings(FamilyConfig):
    """The transformer over the cells that may change, and how it is trained and sampled."""

    layers: int = 4
    width: int = 128
    heads: int = 4
    kv_heads: int = 4
    mlp_ratio: int = 2
    cells: int = 40
    """How many cells of 8×8 pixels it redraws in a pass. A frame in which more change takes further passes."""
    context_frames: int = 20
    """How far back it can tell when a pixel last changed."""
    scored_frames: int = 5
    """The frames of a training clip that follow its context."""
    own_output_share: float = 0.7
    """The share of training clips that go on from the model's own frames. It is reached halfway through."""
    sampling_steps: int = 3
    """The passes for each frame. Each but the last may decide on one unlikely thing, so with 1 nothing is random."""
    scroll_rows: int = 0
    """The most pixels by which the camera moves up or down in a frame."""
    scroll_columns: int = 0
    """The same, sideways."""
    hud_top: int = 0
    """The rows at the top that don't scroll."""
    hud_bottom: int = 0
    """The same, at the bottom."""
    map_width: int = 0
    """For a side-scroller with one level, at least its width in pixels. The model then keeps a picture of it."""

    def __post_init__(self) -> None:
        sizes = ("layers", "width", "heads", "kv_heads", "mlp_ratio", "cells", "scored_frames", "sampling_steps")
        require_positive(self, *sizes)
        require_heads_fit(self)
        require_whole_number("context_frames", self.context_frames, 2, MAX_CONTEXT)
        for name in ("scroll_rows", "scroll_columns"):
            require_whole_number(name, getattr(self, name), 0, MAX_SCROLL)
        if min(self.hud_top, self.hud_bottom) < 0:
            raise UserError(f"hud_top and hud_bottom must be from 0 up. Got {self.hud_top} and {self.hud_bottom}.")
        require_whole_number("map_width", self.map_width, 0, MAX_MAP_WIDTH)
        if self.map_width and (self.scroll_rows or not self.scroll_columns):
            raise UserError("A map is for a camera that moves only sideways. Give scroll_columns, and no scroll_rows.")
        require_shares(self, "own_output_share")

    @property
    def clip_frames(self) -> int:
        return self.context_frames + self.scored_frames

    def canvas(self, latent: LatentShape) -> Canvas:
        return Canvas(latent.shape[:3], (self.scroll_rows, self.scroll_columns), (self.hud_top, self.hud_bottom))
