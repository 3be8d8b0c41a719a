"""Mistakes that a user can put right."""

import dataclasses
import numbers

LARGEST_FLOAT32 = 3.4028234663852886e38


class UserError(ValueError):
    """Its message names the cause and the way out. Commands print it without a traceback."""


def require_positive(config: object, *names: str) -> None:
    """Each named field of `config` must be a number above zero, or a tuple of at least one such."""
    for name in names:
        value = getattr(config, name)
        values = value if isinstance(value, tuple) else (value,)
        if not values or not all(0 < each <= LARGEST_FLOAT32 for each in values):
            raise UserError(f"{name} must be above zero and finite, not {value}.")


def require_finite(config: object, path: str = "") -> None:
    """No number in `config`, or in the dataclasses and tuples within it, is NaN or infinite as a float32."""
    if isinstance(config, numbers.Real) and not abs(float(config)) <= LARGEST_FLOAT32:
        raise UserError(f"{path} must be a finite number, not {config}.")
    for each in config if isinstance(config, tuple) else ():
        require_finite(each, path)
    for field in dataclasses.fields(config) if dataclasses.is_dataclass(config) else ():
        require_finite(getattr(config, field.name), f"{path}.{field.name}".lstrip("."))


def require_whole_number(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise UserError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")


def require_shares(settings: object, *names: str) -> None:
    for name in names:
        if not 0 <= getattr(settings, name) <= 1:
            raise UserError(f"{name} must be from 0 to 1, not {getattr(settings, name)}.")
