"""The columns that `--variables` names, as each one's value after each row."""

import array
import math
from collections.abc import Collection, Sequence

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.variables import LARGEST, Variable
from worldmodel.data.importing.controls import control_name
from worldmodel.data.importing.logs.cells import Cell, cell_type, number
from worldmodel.data.importing.logs.table import Numbered
from worldmodel.data.importing.recording import Series


def read_series(log: str, rows: Numbered, variables: Sequence[Variable]) -> Series:
    """A blank cell keeps the value before it."""
    if not variables:
        return {}
    columns: dict[str, Cell] = {}
    kept = [(each, control_name(each.name), array.array("f", [math.nan])) for each in variables]
    for at, row in rows:
        columns |= row
        for variable, name, values in kept:
            try:
                value = _value(variable, row.get(name))
            except ValueError as error:
                raise UserError(f"{log}, row {at}: {name} is {row[name]!r:.40}. {error}.") from error
            values.append(values[-1] if value is None else value)
    require_columns(log, columns, variables)
    if empty := [name for _, name, values in kept if math.isnan(values[-1])]:
        raise UserError(f"{log} has no value under {empty[0]}, which --variables names.")
    return {variable: np.array(values[1:]) for variable, _, values in kept}


def require_columns(log: str, columns: Collection[str], variables: Sequence[Variable]) -> None:
    if missing := [each.name for each in variables if control_name(each.name) not in columns]:
        raise UserError(
            f"{log} has no column {missing[0]}, which --variables names. It has: {', '.join(columns) or 'none':.2000}."
        )


def reading_of(variables: Sequence[Variable]) -> str:
    """For the report."""
    return f"variables: {', '.join(map(_described, variables))}" if variables else ""


def _described(variable: Variable) -> str:
    turn = f", a turn is {variable.period:.4g}" * (variable.kind == "angle")
    return f"{variable.name} ({'shared ' * variable.shared}{variable.kind}{turn})"


def _value(variable: Variable, cell: Cell) -> float | None:
    value = number(cell)
    if value is None and cell_type(cell) == "blank":
        return None
    if variable.kind == "flag" and value not in (0, 1):
        raise ValueError("A flag is 0 or 1, or true or false")
    if value is None or not abs(value) <= LARGEST:
        raise ValueError(f"A variable is one plain number, of up to {LARGEST:,} either way")
    if variable.is_whole and value % 1:
        raise ValueError(f"A count is whole. For any number, give import --variables {variable.name}=position")
    return value
