"""Variables as a world holds them, and as a network reads them. Whatever takes an array works on the host too."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np
from jaxtyping import Float

from worldmodel.core.variables import OLDEST, Variable

Rows = Float[Any, "... variables"]
Values = Float[Any, "... players variables"]
# Of each variable: its value, its last change, and the frames since. So speeds and timers need no names of their own.
# Any further rows belong to the network that moves them.
Tracked = Float[Any, "... players _rows variables"]
ROWS = 3
VALUE, CHANGE, AGE = range(ROWS)
# In a batch or a run's latents, all of them as one array.
VARIABLES = "variables"
# In frames: how long a change takes to fade from each of its features.
FADING = np.array([[1.0], [4.0], [16.0]], np.float32)
# The shortest wave that stands for a position is this many of its usual changes long.
SHORTEST_WAVE, MOST_OCTAVES = 4, 10
# A count with more values than this is given by its decimal digits, as a HUD would show it.
MOST_LEVELS = 16
LINEAR_SCALE = 4


@dataclasses.dataclass(frozen=True)
class Tracker:
    variables: tuple[Variable, ...] = ()

    def __len__(self) -> int:
        return len(self.variables)

    def are(self, *kinds: str) -> np.ndarray:
        return np.array([each.kind in kinds for each in self.variables], bool)

    @property
    def shared(self) -> np.ndarray:
        return np.array([each.shared for each in self.variables], bool)

    def agreed(self, each: Float[Any, "worlds players variables ..."]) -> Any:
        """For a shared variable, the mean of what a network makes of it for each player."""
        is_shared = self.shared.reshape(-1, *[1] * (each.ndim - 3))
        return each.__array_namespace__().where(is_shared, each.mean(axis=1, keepdims=True), each)

    def seen(self, field: str) -> np.ndarray:
        return np.array([getattr(each.measured, field) for each in self.variables], np.float32)

    @functools.cached_property
    def _periods(self) -> np.ndarray:
        return np.array([each.period for each in self.variables], np.float32)

    def between(self, before: Rows, after: Rows) -> Rows:
        """An angle goes the shorter way round."""
        change, xp = after - before, after.__array_namespace__()
        return change - self.are("angle") * self._periods * xp.round(change / self._periods)

    def within_range(self, values: Values) -> Values:
        """Each at the nearest value that a model can hold."""
        xp, low = values.__array_namespace__(), self.seen("low")
        is_exact = self.are("count", "flag")
        held = xp.clip(xp.where(is_exact, xp.round(values), values), low, self.seen("high"))
        is_outside = (values < low) | (values >= low + self._periods)
        return xp.where(self.are("angle"), xp.where(is_outside, low + (values - low) % self._periods, values), held)

    def first(self, values: Values) -> Tracked:
        """With no past."""
        xp = values.__array_namespace__()
        return xp.stack([values, xp.zeros_like(values), xp.zeros_like(values)], axis=-2)

    def then(self, tracked: Tracked, values: Values) -> Tracked:
        xp, change = values.__array_namespace__(), self.between(tracked[..., VALUE, :], values)
        age = xp.where(change != 0, 0, xp.minimum(tracked[..., AGE, :] + 1, OLDEST))
        return xp.stack([values, xp.where(change != 0, change, tracked[..., CHANGE, :]), age], axis=-2)

    def over(self, values: Float[np.ndarray, "time players variables"]) -> Tracked:
        """`first` and `then` for a whole episode at once."""
        changes = self.between(np.concatenate([values[:1], values[:-1]]), values)
        times = np.arange(len(values))[:, None, None]
        latest = np.maximum.accumulate(times * (changes != 0))
        rows = values, np.take_along_axis(changes, latest, axis=0), np.minimum(times - latest, OLDEST)
        return np.stack(rows, axis=-2, dtype=np.float32)

    def has_event(self, tracked: Tracked) -> Any:
        """For each moment, whether a count or a flag has just changed."""
        is_new = (tracked[..., AGE, :] == 0) & (tracked[..., CHANGE, :] != 0)
        return (is_new & self.are("count", "flag")).any(axis=(-2, -1))

    def ages(self, tracked: Tracked) -> Values:
        return tracked.__array_namespace__().minimum(tracked[..., AGE, :], self.seen("oldest"))

    def features(self, tracked: Tracked) -> Float[Any, "... players features"]:
        """From -1 to 1."""
        xp, age = tracked.__array_namespace__(), self.ages(tracked)
        values, change = tracked[..., VALUE, :], tracked[..., CHANGE, :]
        fading = xp.sign(change)[..., None, :] * xp.exp(-age[..., None, :] / FADING)
        speeds = xp.clip(change * (age == 0) / self.seen("usual"), -2, 2) / 2
        positions, low, high = np.flatnonzero(self.are("position")), self.seen("low"), self.seen("high")
        places = xp.clip((2 * values - low - high) / np.where(high > low, high - low, 1), -1, 1)[..., positions]
        features = [self.of_values(values), fading.reshape(*values.shape[:-1], -1), speeds, places]
        # A view's speed along and across its heading is a sum of these, and so is where a fixed thing lies in it.
        for angle in np.flatnonzero(self.are("angle"))[:1]:
            heading = values[..., angle, None] * (2 * np.pi / self._periods[angle])
            turned = [speeds[..., positions], places]
            features += [each * wave(heading) for each in turned for wave in (xp.sin, xp.cos)]
        return xp.concatenate(features, axis=-1).astype(np.float32)

    @functools.cached_property
    def simplicity(self) -> Float[np.ndarray, " features"]:
        """More for a straight line, and less the shorter a wave. Scaled so, a network tries smooth rules first."""
        (which, rate, _), scales = self._tables[0].T, np.ones(self.feature_count, np.float32)
        scales[: len(rate)] = [rate[which == each].min() for each in which] / rate
        first, count = len(self.owners) + (len(FADING) + 1) * len(self), int(self.are("position").sum())
        scales[first : first + count] = scales[first + 3 * count :] = LINEAR_SCALE
        return scales

    @functools.cached_property
    def feature_count(self) -> int:
        return self.features(np.zeros((1, 3, len(self)), np.float32)).shape[-1] if self.variables else 0

    def of_values(self, values: Rows) -> Float[Any, "... features"]:
        """Waves of every length that tells two places apart, and then an input for each level or digit of a count."""
        xp, (waves, digits) = values.__array_namespace__(), self._tables
        (which, rate, phase), (whose, start, place, base, digit) = waves.T, digits.T.astype(np.int32)
        counts = xp.round(values[..., whose]).astype(np.int32) - start
        return xp.concatenate(
            [xp.sin(values[..., which.astype(int)] * rate + phase), counts // place % base == digit], axis=-1
        )

    @property
    def digit_features(self) -> list[list[int]]:
        """For each digit of a count, or all of a small one, the feature of each of its levels."""
        waves, digits = self._tables
        numbered = itertools.groupby(enumerate(digits, len(waves)), lambda each: (each[1][0], each[1][2]))
        return [[number for number, _ in group] for _, group in numbered]

    @property
    def owners(self) -> np.ndarray:
        """The variable that each of `of_values` is of."""
        return np.concatenate([table[:, 0] for table in self._tables]).astype(int)

    @functools.cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        waves, digits = [], []
        for number, variable in enumerate(self.variables):
            seen = variable.measured
            longest = variable.period if variable.kind == "angle" else 2 * (seen.high - seen.low) or 1
            octaves = int(np.clip(1 + math.log2(longest / (SHORTEST_WAVE * seen.usual)), 1, MOST_OCTAVES))
            for rate in 2 * np.pi * 2.0 ** np.arange({"flag": 0, "count": 1}.get(variable.kind, octaves)) / longest:
                waves += [(number, rate, (phase - rate * seen.low) % (2 * np.pi)) for phase in (0, np.pi / 2)]
            if variable.is_whole and (levels := int(seen.high - seen.low) + 1) <= MOST_LEVELS:
                digits += [(number, seen.low, 1, levels, level) for level in range(levels)]
            elif variable.is_whole:
                start = min(0, seen.low)
                for place in 10 ** np.arange(len(str(int(seen.high - start)))):
                    most = min(9, int(seen.high - start) // place)
                    digits += [(number, start, place, 10, digit) for digit in range(most + 1)]
        return np.array(waves, np.float32).reshape(-1, 3), np.array(digits, np.float64).reshape(-1, 5)
