"""What a game looks like from outside: its frames, its players, its controls and its variables."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
from jaxtyping import Bool, Float32

from worldmodel.core.errors import UserError
from worldmodel.core.variables import MAX_VARIABLES, Variable

Kind = Literal["button", "stick", "movement", "choice"]
Action = Float32[np.ndarray, " controls"]


@dataclasses.dataclass(frozen=True)
class Control:
    """One number in an action. `low` and `high` are the range seen in play; `rest` is its value when let go."""

    name: str
    kind: Kind = "button"
    low: float = 0.0
    high: float = 1.0
    rest: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise UserError(f"A control's name must be text, not {self.name!r:.40}.")
        if not all(np.ndim(bound) == 0 and hasattr(bound, "__float__") for bound in (self.low, self.high, self.rest)):
            raise UserError(f"Control {self.name!r} needs numbers as its low, high and rest.")
        if self.kind not in get_args(Kind):
            raise UserError(f"Control {self.name!r} has kind {self.kind!r}. Use one of: {', '.join(get_args(Kind))}.")
        if not (-math.inf < self.low <= self.rest <= self.high < math.inf and self.low < self.high):
            raise UserError(f"Control {self.name!r} needs finite low <= rest <= high, with low below high.")
        # NumPy's numbers can't be written as JSON.
        for bound in ("low", "high", "rest"):
            object.__setattr__(self, bound, float(getattr(self, bound)))

    @classmethod
    def stick(cls, name: str) -> "Control":
        """An axis from -1 to 1 that rests in the middle."""
        return cls(name, "stick", -1.0, 1.0)

    def checked(self, value: float) -> float:
        """The value as a float, if this control can take it."""
        if isinstance(value, np.generic):
            value = value.item()
        if not isinstance(value, int | float) or not abs(value) <= float(np.finfo(np.float32).max):
            raise UserError(f"Control {self.name!r} needs a finite number, not {value!r:.40}.")
        # A mouse can always be moved further than it was in the recordings.
        if self.kind != "movement" and not self.low <= value <= self.high:
            raise UserError(f"Control {self.name!r} goes from {self.low:g} to {self.high:g}, not to {value:g}.")
        return float(value)


@dataclasses.dataclass(frozen=True, init=False)
class Spec:
    """The shapes of a game. `controls` holds the names in action order, and `control_details` the rest.

    `variables` and `variable_details` do the same for what the game keeps outside its picture.
    """

    height: int
    width: int
    players: int
    fps: float
    controls: tuple[str, ...]
    control_details: tuple[Control, ...] = dataclasses.field(repr=False)
    variables: tuple[str, ...]
    variable_details: tuple[Variable, ...] = dataclasses.field(repr=False)

    def __init__(
        self,
        height: int,
        width: int,
        players: int,
        fps: float,
        controls: Sequence[str | Control],
        variables: Sequence[str | Variable] = (),
    ) -> None:
        """A control given by name alone is a button, and a variable is each player's count."""
        for what, given, like in (("controls", controls, ["jump", "fire"]), ("variables", variables, ["lives"])):
            # Text would be taken letter by letter, and a set has another order in each process.
            if isinstance(given, str | bytes | set | frozenset) or not isinstance(given, Iterable):
                raise UserError(f"A spec's {what} are a list, such as {like}, not {given!r:.60}.")
        details = tuple(control if isinstance(control, Control) else Control(control) for control in controls)
        kept = tuple(each if isinstance(each, Variable) else Variable(each) for each in variables)
        names, kept_names = (tuple(each.name for each in some) for some in (details, kept))
        sizes = (height, width, players)
        if not all(map(_is_positive, (*sizes, fps))) or any(size % 1 for size in sizes):
            raise UserError(
                f"A spec needs a positive height, width, players and fps, and the first three whole. Got {sizes} and "
                f"{fps!r:.40}."
            )
        if not names or len(set(names)) != len(names):
            raise UserError(f"A spec needs at least one control, each with its own name. Got {list(names)}.")
        if len(set(kept_names)) != len(kept) or len(kept) > MAX_VARIABLES:
            raise UserError(
                f"A spec takes up to {MAX_VARIABLES} variables, each with its own name: {kept_names!r:.200}."
            )
        values = (int(height), int(width), int(players), float(fps), names, details, kept_names, kept)
        for field, value in zip(dataclasses.fields(self), values, strict=True):
            object.__setattr__(self, field.name, value)

    @property
    def frame_shape(self) -> tuple[int, int, int, int]:
        """One moment of play: `[players, height, width, 3]`."""
        return (self.players, self.height, self.width, 3)

    @property
    def is_movement(self) -> Bool[np.ndarray, " controls"]:
        """Which controls are a distance covered in one frame. The others are held."""
        return np.array([control.kind == "movement" for control in self.control_details])

    def action(self, /, **values: float) -> Action:
        """One player's action. Controls left unnamed are at rest."""
        unknown = [name for name in values if name not in self.controls]
        if unknown:
            raise UserError(f"Unknown control {unknown[0]!r:.40}. This game has: {', '.join(self.controls)}.")
        return np.array([c.checked(values.get(c.name, c.rest)) for c in self.control_details], np.float32)

    def with_variables(self, variables: Iterable[Variable]) -> "Spec":
        return Spec(self.height, self.width, self.players, self.fps, self.control_details, tuple(variables))

    def declared(self) -> "Spec":
        """As a store has it, without what training saw of the variables."""
        return self.with_variables(each.declared() for each in self.variable_details)

    def to_json(self) -> dict[str, Any]:
        controls = [dataclasses.asdict(control) for control in self.control_details]
        fields = dict(height=self.height, width=self.width, players=self.players, fps=self.fps, controls=controls)
        # Left out if there are none, since a room's snapshot is found by a digest of this.
        return fields | ({"variables": [*map(dataclasses.asdict, self.variable_details)]} if self.variables else {})

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Spec":
        controls = [Control(**control | {"name": str(control["name"])}) for control in fields["controls"]]
        variables = [Variable.from_json(each) for each in fields.get("variables", ())]
        return cls(fields["height"], fields["width"], fields["players"], fields["fps"], controls, variables)

    def __str__(self) -> str:
        names = ", ".join(self.controls) + f", and the variables {', '.join(self.variables)}" * bool(self.variables)
        return f"{self.width}×{self.height}, {self.players} player(s), {self.fps:g} fps, {names}"


def _is_positive(number: Any) -> bool:
    try:
        return bool(0 < number < math.inf)
    except (TypeError, ValueError):
        return False
