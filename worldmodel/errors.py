"""Mistakes that a user can put right."""

import numbers


class UserError(ValueError):
    """Its message names the cause and the way out. Commands print it without a traceback."""


def require_positive(config: object, *names: str) -> None:
    """Each named field of `config` must be a number above zero, or a tuple of at least one such."""
    for name in names:
        value = getattr(config, name)
        values = value if isinstance(value, tuple) else (value,)
        if not values or not all(each > 0 for each in values):
            raise UserError(f"{name} must be above zero, not {value}.")


def require_whole_number(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise UserError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")
