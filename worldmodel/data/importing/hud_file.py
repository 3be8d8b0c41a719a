"""The file that says where a game's HUD shows each control or variable."""

import dataclasses
import itertools
import math
import pathlib
import re
import tomllib
from typing import Any

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Control
from worldmodel.core.variables import Variable
from worldmodel.data.importing.controls import control_name
from worldmodel.data.importing.digits import Font, cells
from worldmodel.data.importing.logs.table import text_lines
from worldmodel.data.importing.settings import MAX_CONTROLS, MAX_SOURCE_SIDE
from worldmodel.data.importing.stills import decoded

KINDS = {"lamp": "lamp", "bar": "bar", "centred_bar": "centred bar", "centered_bar": "centred bar", "digits": "digits"}
NEEDED = ("kind", "box", "lit", "unlit")
MAX_LINES, MAX_STEPS, MAX_DIGITS = 10_000, 1000, 12
# In the channel that differs most. Compression alone moves a colour about this far.
LEAST_CONTRAST = 16

Colour = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Indicator:
    name: str
    kind: str
    box: tuple[float, ...]
    """Left, top, right and bottom, as fractions of one player's view."""
    is_upright: bool
    lit: Colour
    unlit: Colour
    steps: int | None
    """From empty to full."""
    variable: Variable | None = None
    """If it is no control."""
    font: Font | None = None

    def to_json(self) -> dict[str, Any]:
        """A store is resumed only if this is the same, so a control has none of a variable's fields."""
        fields = dataclasses.asdict(self)
        return {name: value for name, value in fields.items() if self.variable or name not in ("variable", "font")}

    @property
    def control(self) -> Control:
        return Control(self.name, "button" if self.kind == "lamp" else "stick", -(self.kind == "centred bar"))


def read_indicators(path: pathlib.Path) -> list[Indicator]:
    try:
        lines = list(itertools.islice(text_lines(path), MAX_LINES + 1))
        if len(lines) > MAX_LINES:
            raise ValueError(f"it is over the limit of {MAX_LINES:,} lines")
        return _indicators(tomllib.loads("".join(lines)), path.parent)
    except OSError as error:
        raise UserError(f"The HUD file {path} can't be read: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}. docs/how-to/import.md has an example.") from error
    except ValueError as error:
        raise UserError(f"{path}: {error}. docs/how-to/import.md has an example.") from error


def _indicators(file: dict[str, Any], folder: pathlib.Path) -> list[Indicator]:
    size = file.pop("size", None)
    if not _are_numbers(size, 2, MAX_SOURCE_SIDE) or not min(size):
        raise ValueError("it must begin with the size of the view that the boxes are in, as in size = [1280, 720]")
    if not 1 <= len(file) <= MAX_CONTROLS:
        raise ValueError(
            f"it needs a table for each control or variable, such as [throttle], and at most {MAX_CONTROLS}"
        )
    indicators: dict[str, Indicator] = {}
    for title, table in file.items():
        name = control_name(title)
        if not isinstance(table, dict):
            raise ValueError(f"{title!r:.40} is no table. Only size comes before the first control")
        if not name or name in indicators:
            raise ValueError(f"{title!r:.40} needs a name of its own")
        try:
            indicators[name] = _indicator(name, table, size, folder)
        except (ValueError, UserError) as error:
            raise ValueError(f"in [{name:.40}], {str(error).removesuffix('.')}") from error
    return list(indicators.values())


def _indicator(name: str, table: dict[str, Any], size: list[float], folder: pathlib.Path) -> Indicator:
    kind = KINDS.get(control_name(str(table.get("kind"))))
    if kind is None and "kind" in table:
        raise ValueError(f'kind is {table["kind"]!r:.40}, and must be "lamp", "bar", "centred bar" or "digits"')
    needed = (*NEEDED, "variable", "digits", "examples") if kind == "digits" else NEEDED
    known = needed if kind == "digits" else (*NEEDED, "steps", "variable")
    if strange := [key for key in table if key not in known]:
        raise ValueError(f"{strange[0]!r:.40} is not one of {', '.join(known)}")
    if (missing := [key for key in needed if key not in table]) or kind is None:
        raise ValueError(f"{missing[0]} is missing")
    box, steps = table["box"], table.get("steps")
    if not (_are_numbers(box, 4, MAX_SOURCE_SIDE) and box[0] < box[2] <= size[0] and box[1] < box[3] <= size[1]):
        raise ValueError(f"box is {box!r:.60}, and must be [left, top, right, bottom] within {size[0]}×{size[1]}")
    if steps is not None and (kind == "lamp" or not _are_numbers([steps], 1, MAX_STEPS) or steps < 1 or steps % 1):
        raise ValueError(f"steps is {steps!r:.40}. It is for a bar, and is a whole number from 1 to {MAX_STEPS}")
    lit, unlit = _colour("lit", table["lit"]), _colour("unlit", table["unlit"])
    if max(abs(one - other) for one, other in zip(lit, unlit, strict=True)) < LEAST_CONTRAST:
        raise ValueError("lit and unlit are too alike to tell apart")
    fractions = tuple(side / whole for side, whole in zip(box, size * 2, strict=True))
    is_upright, variable = box[3] - box[1] > box[2] - box[0], _variable(name, kind, table)
    indicator = Indicator(name, kind, fractions, is_upright, lit, unlit, steps and int(steps), variable)
    return dataclasses.replace(indicator, font=_font(indicator, table, size, folder)) if kind == "digits" else indicator


def _variable(name: str, kind: str, table: dict[str, Any]) -> Variable | None:
    if "variable" not in table:
        return None
    is_count = kind == "digits" or (kind == "bar" and "steps" in table)
    variable = Variable(name, "flag" if kind == "lamp" else "count" if is_count else "position")
    if control_name(str(table["variable"])) != variable.kind:
        raise ValueError(
            f'variable is {table["variable"]!r:.40}, and must be "{variable.kind}". A lamp gives a flag, digits or a '
            "bar with steps a count, and any other bar a position"
        )
    return variable


def _font(indicator: Indicator, table: dict[str, Any], size: list[float], folder: pathlib.Path) -> Font:
    places, given, examples = table["digits"], table["examples"], {}
    if type(places) is not int or not 1 <= places <= MAX_DIGITS:
        raise ValueError(f"digits is {places!r:.40}, and must be how many fit in the box, from 1 to {MAX_DIGITS}")
    if not (isinstance(given, dict) and given and all(type(each) is int and each >= 0 for each in given.values())):
        raise ValueError('examples must name pictures in quotes, each with its number, as in { "a.png" = 1250 }')
    for name, value in given.items():
        if not (folder / name).is_file():
            raise ValueError(f"there is no example {folder / name}")
        picture = decoded(folder / name, 0)
        if not math.isclose(picture.width / picture.height, size[0] / size[1], rel_tol=0.02):
            raise ValueError(f"{name} must show one player's whole view, shaped like {size[0]}×{size[1]}")
        examples[name] = cells(np.asarray(picture), indicator.box, places, indicator.lit, indicator.unlit), value
    return Font.learn(examples)


def _colour(key: str, value: Any) -> Colour:
    if isinstance(value, str) and (digits := re.fullmatch(r"\s*#?([0-9a-fA-F]{6})\s*", value)):
        return tuple(bytes.fromhex(digits[1]))
    if not _are_numbers(value, 3, 255) or any(level % 1 for level in value):
        raise ValueError(f'{key} is {value!r:.40}, and must be a colour, as in "#40f070" or [64, 240, 112]')
    return tuple(map(int, value))


def _are_numbers(value: Any, count: int, most: float) -> bool:
    is_list = isinstance(value, list) and len(value) == count
    return is_list and all(type(each) in (int, float) and 0 <= each <= most for each in value)
