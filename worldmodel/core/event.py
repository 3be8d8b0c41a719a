"""A rule that is counted by its occasions, since the frames in which something happens are few."""

import dataclasses

from numpy.typing import ArrayLike

from worldmodel.core.errors import require_whole_number


@dataclasses.dataclass(frozen=True, eq=False)
class Event:
    """Each field has a bool for every frame, and may leave out the first."""

    due: ArrayLike
    """Where it should happen."""
    happened: ArrayLike
    excused: ArrayLike | None = None
    """Where it may happen though it isn't due, as when a picture can't settle a near miss."""
    within: int = 1
    """It may be this many frames early or late."""

    def __post_init__(self) -> None:
        require_whole_number("within", self.within, 0, 10_000)
