"""A game's variables: what it keeps outside the picture, such as lives or a player's place."""

import dataclasses
import math
import numbers
import re
from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

import numpy as np

from worldmodel.core.errors import UserError

Kind = Literal["count", "flag", "position", "angle"]
MAX_VARIABLES = 256
# Frames since a change are counted this far.
OLDEST = 63
NONE = "none"
# What a flag of a command may give as a kind, and the period that goes with it.
SPOKEN_KINDS: dict[str, tuple[Kind, float]] = {kind: (kind, 360) for kind in get_args(Kind)}
SPOKEN_KINDS["radians"] = ("angle", math.tau)
# A variable is held in float32, which counts exactly this far.
LARGEST = 2**24
# What an episode's other arrays and extras are called.
TAKEN_NAMES = (
    "frames",
    "actions",
    "rewards",
    "ends",
    "caption",
    "caption_line",
    "piece",
    "recording",
    "checksum",
    "variables",
)


@dataclasses.dataclass(frozen=True)
class Seen:
    """What a model's recordings showed of a variable."""

    low: float
    high: float
    usual: float
    """The size of a brisk change in one frame."""
    steps: tuple[float, ...] = ()
    """The amounts by which it changes."""
    landings: tuple[float, ...] = ()
    """The values to which it jumps from anywhere, as a score does in a new game."""
    glides: bool = False
    """Whether it changes by any amount, in place of `steps`."""
    oldest: int = OLDEST
    """The most frames for which it stayed as it was. To a network, a longer wait is one of that length."""
    plane: tuple[str, ...] = ()
    """Of an angle that says which way a player goes: two positions. It turns from the first to the second."""
    ahead: float = 0.0
    """That way, in radians from the first of them, when the angle is 0."""
    beside: str = ""
    """Of the first position of a plane: the second."""
    outline: tuple[float, ...] = ()
    """How far the two went together, in each of some directions that turn evenly from the first to the second."""
    rises: bool = False
    """Whether a count's smallest step is more often up than down: that of keys is, and that of lives is not."""

    @property
    def span(self) -> str:
        return f"{self.low:g} to {self.high:g}"


@dataclasses.dataclass(frozen=True)
class Variable:
    """Each player has one, unless it is `shared`. An angle's `period` is a full turn."""

    name: str
    kind: Kind = "count"
    shared: bool = False
    period: float = 360.0
    seen: Seen | None = dataclasses.field(default=None, repr=False)
    """Training fills it in."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.isidentifier() or self.name.startswith("__"):
            raise UserError(f"A variable's name is letters, digits and _, as in lives_left. Got {self.name!r:.40}.")
        if self.name in TAKEN_NAMES:
            raise UserError(f"An episode has its own {self.name!r}. Give the variable another name.")
        if self.kind not in get_args(Kind):
            raise UserError(f"Variable {self.name!r} has kind {self.kind!r}. Use one of: {', '.join(get_args(Kind))}.")
        if not isinstance(self.period, numbers.Real) or not 0 < float(self.period) < math.inf:
            raise UserError(f"Variable {self.name!r} needs a period above 0, not {self.period!r:.40}.")
        # NumPy's numbers can't be written as JSON.
        object.__setattr__(self, "period", float(self.period))
        object.__setattr__(self, "shared", bool(self.shared))

    @property
    def is_whole(self) -> bool:
        return self.kind in ("count", "flag")

    @property
    def measured(self) -> Seen:
        if self.seen is None:
            raise UserError(f"Variable {self.name!r} has no range yet. A model gets one from its recordings.")
        return self.seen

    def require_plausible(self, values: np.ndarray) -> None:
        """The last axis is the players'."""
        seen, about = self.measured, f"The {self.kind} {self.name!r}"
        # A position's ends are only as far as a player happened to go.
        margin = {"angle": np.inf, "position": seen.usual}.get(self.kind, 0)
        is_inside = np.isfinite(values) & (seen.low - margin <= values) & (values <= seen.high + margin)
        for wrong in values[~is_inside | (self.is_whole & (values != values.round()))][:1]:
            whole = "whole numbers " * self.is_whole
            raise UserError(f"{about} takes {whole}from {seen.span}, as it was recorded. Got {wrong:g}.")
        if self.shared and (values != values[..., :1]).any():
            raise UserError(f"{about} is shared, so it must be the same for every player.")

    def declared(self) -> Self:
        """As a store has it."""
        return dataclasses.replace(self, seen=None)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        if seen := fields.get("seen"):
            moves = {name: tuple(map(float, seen[name])) for name in ("steps", "landings")}
            seen = Seen(**seen | moves | {name: tuple(seen.get(name, ())) for name in ("plane", "outline")})
        return cls(**{**fields, "seen": seen})


def parse_variables(text: str) -> list[Variable]:
    """From `lives,x=position`, or `none`."""
    found = []
    for each in filter(str.strip, re.split("[,;]", "" if text.strip().lower() == NONE else text)):
        name, _, kind = (part.strip() for part in each.partition("="))
        if (kind := kind.lower() or "count") not in SPOKEN_KINDS:
            raise UserError(
                f"--variables takes NAME or NAME=KIND, not {each!r:.40}. The kinds: {', '.join(SPOKEN_KINDS)}."
            )
        found.append(Variable(name, SPOKEN_KINDS[kind][0], period=SPOKEN_KINDS[kind][1]))
    return found
