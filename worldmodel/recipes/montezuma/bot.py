"""A player that fetches the key and opens a door, and on the way dawdles, turns back and blunders."""

from typing import NamedTuple, Self

import numpy as np

Keys = tuple[str, ...]

# Heights and places, as the console's memory has them. Height grows upwards.
TOP, MIDDLE, BOTTOM = 235, 192, 148
LEFT_LADDER, MIDDLE_LADDER, ROPE, RIGHT_LADDER, KEY = 21, 77, 109, 133, 14
WHIMS: list[Keys] = [
    *[()] * 3,
    *[(way,) for way in ("left", "right", "up", "down", "jump")] * 2,
    *[(way, other) for way in ("left", "right") for other in ("jump", "jump", "up", "down")],
    ("up", "jump"),
    ("down", "jump"),
]


class Memory(NamedTuple):
    room: int
    x: int
    y: int
    skull_x: int
    lives: int
    has_key: bool
    is_dying: bool

    @classmethod
    def of(cls, ram: np.ndarray) -> Self:
        room, x, y, skull, lives, things, dying = ram[[3, 42, 43, 47, 58, 65, 55]].tolist()
        return cls(room, x, y, skull + 33, lives, things > 0, dying > 0)


class Explorer:
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._door = rng, rng.choice(["left", "right"])
        # Careful games reach the far end of the room, and careless ones try everything near the start.
        self._whim_chance = rng.choice([0.02, 0.05, 0.1, 0.25])
        self._whim: list[Keys] = []
        self._turned_back, self._found_key, self._was_jumping, self._skull_x = 0, False, False, 0

    def __call__(self, now: Memory) -> Keys:
        rng = self._rng
        if not self._whim and rng.random() < self._whim_chance:
            whim = WHIMS[rng.integers(len(WHIMS))]
            self._whim = [whim] * rng.geometric(0.3 if whim else 0.08)
        self._turned_back = rng.integers(10, 50) if rng.random() < 0.004 else max(0, self._turned_back - 1)
        self._found_key |= now.has_key
        keys = self._whim.pop() if self._whim else self._onward(now, self._found_key != bool(self._turned_back))
        self._was_jumping, self._skull_x = "jump" in keys, now.skull_x
        return keys

    def _onward(self, now: Memory, is_homeward: bool) -> Keys:
        """The room is one path: the top, the middle ladder, the belt, the rope, then down, across and up to the key."""
        x, y = now.x, now.y
        if y >= TOP:
            return self._along_the_top(x, is_homeward)
        if x == MIDDLE_LADDER and y > MIDDLE:
            return ("up",) if is_homeward else ("down",)
        if x == ROPE and y > BOTTOM + 20:
            return ("up",) if y < 196 else self._leap("left" if is_homeward else "right")
        if y == BOTTOM:
            return self._past_the_skull(now, RIGHT_LADDER if is_homeward else LEFT_LADDER)
        if x < 45:
            if y < MIDDLE:
                return ("down",) if is_homeward else ("up",)
            return _towards(x, LEFT_LADDER, ("down",)) if is_homeward else _towards(x, KEY, self._leap())
        if x < 100:
            return _towards(x, MIDDLE_LADDER, ("up",)) if is_homeward else ("right",) if x < 86 else self._leap("right")
        if y < MIDDLE:
            return ("up",) if is_homeward else ("down",)
        if is_homeward:
            return ("left",) if x > 128 else self._leap("left")
        return _towards(x, RIGHT_LADDER, ("down",))

    def _along_the_top(self, x: int, is_homeward: bool) -> Keys:
        way = self._door if is_homeward else "left" if x > MIDDLE_LADDER else "right"
        if not is_homeward and abs(x - MIDDLE_LADDER) < 3:
            return ("down",)
        is_at_a_gap = (82 <= x <= 88 or 46 <= x <= 52) if way == "right" else (66 <= x <= 72 or 102 <= x <= 108)
        return self._leap(way) if is_at_a_gap else (way,)

    def _past_the_skull(self, now: Memory, ladder: int) -> Keys:
        keys, way = _towards(now.x, ladder, ("up",)), np.sign(ladder - now.x)
        is_gone = now.skull_x == self._skull_x
        if is_gone or not 0 < way * (now.skull_x - now.x) < 19:
            return keys
        # Only a skull that rolls this way can be cleared.
        return self._leap(*keys) if way * (now.skull_x - self._skull_x) < 0 else ()

    def _leap(self, *way: str) -> Keys:
        """The button must be let go between jumps."""
        return () if self._was_jumping else (*way, "jump")


def _towards(x: int, goal: int, there: Keys) -> Keys:
    return there if abs(x - goal) < 3 else ("left",) if x > goal else ("right",)
