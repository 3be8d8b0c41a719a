"""A goal as data, and whether some values of the variables meet it."""

import dataclasses
from collections.abc import Mapping

import numpy as np

# One player's variables by name. Each may have any leading axes, such as rollouts and time.
Named = Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Goal:
    """The sum of `variables` is to go from `start` to `target` within `frames`."""

    variables: tuple[str, ...]
    start: float
    target: float
    frames: int
    cost: str | None = None
    """A count that is spent, such as lives,"""
    allowance: int = 0
    """and how many of it may be."""

    def value(self, values: Named) -> np.ndarray:
        return np.sum([values[name] for name in self.variables], axis=0)

    def progress(self, values: Named) -> np.ndarray:
        """From 0 to 1."""
        return np.clip((self.value(values) - self.start) / (self.target - self.start), 0, 1)


def losses(course: np.ndarray) -> np.ndarray:
    """All that a count has fallen by so far, along the last axis. What it gains makes up for nothing."""
    return np.cumsum(np.maximum(0, -np.diff(course, prepend=course[..., :1])), axis=-1)
