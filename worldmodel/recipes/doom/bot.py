"""A Doom player that wanders, looks round, rests and shoots, and mostly keeps off the walls."""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import UInt8

from worldmodel.recipes.doom.barrels import bearing
from worldmodel.recipes.doom.spec import BARRELS, BARRELS_SPEC

# Keys held, how often they are chosen, and the mean number of frames that they are held for.
MOVES: tuple[tuple[tuple[str, ...], float, float], ...] = (
    (("forward",), 7.0, 11),
    (("forward", "left"), 2.0, 5),
    (("forward", "right"), 2.0, 5),
    (("left",), 2.5, 8),
    (("right",), 2.5, 8),
    (("back",), 1.6, 8),
    (("strafe_left",), 1.0, 7),
    (("strafe_right",), 1.0, 7),
    ((), 3.0, 6),
)
# Now and then any keys at all are held together, opposites included, because people do that.
MASHING_SHARE = 0.1
# Players do walk into walls, and the model must learn that walls stop them.
CARELESS_SHARE = 0.3
TRIGGER_PRESS_CHANCE = 0.04
TRIGGER_RELEASE_CHANCE = 0.3
# In the units of ViZDoom's depth buffer, where 1 is about 14 map units.
TOO_CLOSE = 9
# In each frame: that a marksman takes aim, at most, that it holds a key or none for long, and that it begins to jump.
AIM_CHANCE, STUBBORN_CHANCE, JUMP_CHANCE = 0.04, 0.003, 0.008
# In degrees. Its aim is off by about so much, so that the recordings have near misses.
AIM_ERROR, HALF_A_TURN = 6, 3


class Bot:
    def __init__(self, controls: tuple[str, ...], rng: np.random.Generator) -> None:
        self._movement = [name for name in controls if name != "fire"]
        self._rng = rng
        self._held: tuple[str, ...] = ()
        # Episodes open at rest, so that their first frames make good starts.
        self._frames_left = 1
        self._careless = False
        self._firing = False

    def keys(self, depth: UInt8[np.ndarray, " columns"]) -> tuple[str, ...]:
        """The keys to hold for the next frame, given the distance to the wall in each column of the view."""
        rng = self._rng
        if self._frames_left == 0:
            self._choose_move()
        left, ahead, right = np.array_split(depth, 3)
        if "forward" in self._held and not self._careless and ahead.min() < TOO_CLOSE:
            self._held = ("left",) if left.mean() > right.mean() else ("right",)
            self._frames_left = int(rng.integers(5, 22))
        self._frames_left -= 1
        self._firing ^= rng.random() < (TRIGGER_RELEASE_CHANCE if self._firing else TRIGGER_PRESS_CHANCE)
        return (*self._held, "fire") if self._firing else self._held

    def _choose_move(self) -> None:
        rng = self._rng
        weights = np.array([weight for _, weight, _ in MOVES])
        self._held, _, mean_frames = MOVES[rng.choice(len(MOVES), p=weights / weights.sum())]
        if rng.random() < MASHING_SHARE:
            self._held = tuple(name for name in self._movement if rng.random() < 0.4)
        self._frames_left = 1 + int(rng.gamma(2.0, (mean_frames - 1) / 2))
        self._careless = rng.random() < CARELESS_SHARE


class Marksman:
    """Breaks off a `Bot`'s wandering to shoot at barrels, and adds jumps."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._known = rng, dict[str, float]()
        self._plan: Iterator[tuple[str, ...]] = iter(())
        # Some runs keep their barrels and their shells to the end.
        self._aim_chance, self._fires_at_will = AIM_CHANCE * rng.random(), rng.random() < 0.5
        self._is_jumping = False

    def keys(self, wandering: tuple[str, ...], known: dict[str, float]) -> tuple[str, ...]:
        rng, self._known = self._rng, known
        if (keys := next(self._plan, None)) is None:
            keys, draw = tuple(key for key in wandering if key != "fire" or self._fires_at_will), rng.random()
            if draw < self._aim_chance:
                self._plan = self._shooting()
            elif draw > 1 - STUBBORN_CHANCE:
                held = tuple(rng.choice(BARRELS_SPEC.controls, rng.integers(3)))
                self._plan = itertools.repeat(held, int(rng.integers(20, 80)))
        self._is_jumping ^= rng.random() < (TRIGGER_RELEASE_CHANCE if self._is_jumping else JUMP_CHANCE)
        return (*keys, "jump") if self._is_jumping else keys

    def _shooting(self) -> Iterator[tuple[str, ...]]:
        """At one that is gone too, and with no shells."""
        rng = self._rng
        barrel = min(
            BARRELS, key=lambda name: abs(bearing(self._known, name)) - 60 * self._known[name] + 150 * rng.random()
        )
        error, walk = (
            rng.normal(0, AIM_ERROR),
            tuple(rng.choice(["forward", "back", "strafe_left"], rng.integers(4) // 3)),
        )
        for _ in range(40):
            if abs(off := bearing(self._known, barrel) + error) <= HALF_A_TURN:
                break
            yield ("left" if off > 0 else "right", *walk)
        yield from [walk] * rng.integers(3)
        yield from [("fire", *walk)] * rng.geometric(1 / 2)
        yield from [walk] * rng.integers(10)
