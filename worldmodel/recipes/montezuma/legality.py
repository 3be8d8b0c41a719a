"""The rules of the room, as `eval` checks them in the frames of a clip."""

import numpy as np
from jaxtyping import Bool, Float32, UInt8

from worldmodel.recipes.montezuma.reader import Reading, read
from worldmodel.recipes.montezuma.spec import SPEC

Held = Bool[np.ndarray, " time"]

# Where the player's middle is: a floor's row, then its left and right ends.
FLOORS = (82, 0, 56), (82, 68, 92), (82, 104, 160), (125, 8, 36), (125, 60, 100), (125, 124, 152), (169, 20, 140)
BELT = FLOORS[4]
# The ladders and the rope: a column, then the top and the bottom.
CLIMBS = (79.5, 82, 125), (23.5, 125, 169), (135.5, 125, 169), (111.5, 102, 147)
# The open space, as the left and right walls from each row down.
WALLS = (55, 0, 160), (100, 9, 151), (142, 21, 139)
DOORS, KEY, START = (21.5, 137.5), (16, 106), (79.5, 82)
# A pose moves the middle by this much, and a foot can stand this far past an edge.
SLACK, OVERHANG = 2, 5
# Pixels in a frame, across and down. Catching the rope makes 6 and a fall onto a ladder 16, and both change the pose.
FASTEST = 6 + SLACK, 16 + SLACK
HIGHEST_JUMP, FATAL_DROP, TOUCHING = 21, 14, 14
# In frames.
LONGEST_FLIGHT, LONGEST_DEATH, LONGEST_FALL, STILLEST = 20, 14, 12, 6
FULL_LIVES = 5


def rules(
    frames: UInt8[np.ndarray, "time 1 height width 3"], actions: Float32[np.ndarray, "time-1 1 controls"]
) -> dict[str, Held]:
    play = _Play(frames, actions)
    return {
        "there is exactly one player": np.equal(play.seen.players, 1),
        "who stands on floors": play.stands_on_floors(),
        "doesn't pass through walls": play.keeps_within_walls(),
        "moves the way the stick points": play.obeys_the_stick(),
        "jumps, and comes down": play.jumps_and_lands(),
        "the score changes legally": play.scores_legally(),
        "lives change legally": play.dies_legally(),
        "the belt and the skull keep moving": play.keeps_moving(),
    }


def _ago(values: np.ndarray, frames: int = 1) -> np.ndarray:
    """Before the clip, all is taken to have been as in its first frame."""
    return values[np.maximum(np.arange(len(values)) - frames, 0)]


def _lately(values: np.ndarray, frames: int) -> np.ndarray:
    """A first axis for each frame and those just before it."""
    return np.stack([_ago(values, age) for age in range(frames)])


def _throughout(held: Held, frames: int) -> Held:
    return np.logical_and.reduce(_lately(held, frames))


def _within(held: Held, frames: int) -> Held:
    return np.logical_or.reduce(_lately(held, frames))


def _latest(held: Held) -> np.ndarray:
    """For each frame, the last one so far in which it held, or else the first."""
    return np.maximum.accumulate(np.where(held, np.arange(len(held)), 0))


def _implies(condition: np.ndarray, consequence: np.ndarray) -> Held:
    return ~condition | consequence


class _Play:
    """Every array has an entry for each frame, and a key's is whether it was down on the way to that frame."""

    def __init__(self, frames: np.ndarray, actions: np.ndarray) -> None:
        self.seen = seen = Reading._make(map(np.array, zip(*(read(view) for view in frames[:, 0]), strict=True)))
        self.x, self.y, self.is_alive = np.asarray(seen.x), np.asarray(seen.y), np.asarray(seen.is_alive)
        self.score, self.lives, self.doors = np.asarray(seen.score), np.asarray(seen.lives), np.asarray(seen.doors)
        keys = np.concatenate([actions[:1, 0], actions[:, 0]]).T
        up, down, left, right, self.jump = (keys[SPEC.controls.index(name)] for name in SPEC.controls)
        self.sideways, self.downwards = right - left, down - up
        self.is_standing = np.logical_or.reduce([self._on(floor, OVERHANG) for floor in FLOORS])
        self.is_climbing = np.logical_or.reduce([self._at(climb, SLACK) for climb in CLIMBS])
        self.is_supported: Held = np.logical_or(self.is_standing, self.is_climbing)
        self.is_a_door_open: Held = np.logical_or.reduce(~self.doors, axis=1)
        has_left = _ago((self.y < 90) & (np.abs(self.x - 80) > 62)) & _ago(self.is_a_door_open)
        self.is_new_life = self._near(START, FASTEST[1]) & (_ago(~self.is_alive) | has_left) & self.is_alive
        self.is_new_game = self.is_new_life & (has_left | (_ago(self.lives) == 0)) & (self.lives == FULL_LIVES)
        self.goes_on = self.is_alive & np.append(False, self.is_alive[:-1]) & ~self.is_new_life

    def _on(self, floor: tuple[int, int, int], overhang: float) -> Held:
        row, left, right = floor
        return (np.abs(self.y - row) <= SLACK) & (left - overhang <= self.x) & (self.x <= right + overhang)

    def _at(self, climb: tuple[float, int, int], beyond: float) -> Held:
        column, top, bottom = climb
        return (np.abs(self.x - column) <= SLACK) & (top - beyond <= self.y) & (self.y <= bottom + beyond)

    def _near(self, place: tuple[float, float], pixels: float) -> Held:
        return np.hypot(self.x - place[0], self.y - place[1]) <= pixels

    def stands_on_floors(self) -> Held:
        hovers = _throughout(self.goes_on & ~self.is_supported & (np.abs(self.y - _ago(self.y)) < 1), 2)
        held, by_a_ladder = (
            ~hovers,
            np.logical_or.reduce([np.abs(self.x - column) <= SLACK for column, _, _ in CLIMBS[:3]]),
        )
        for row, left, right in FLOORS:
            is_over = (left + OVERHANG < self.x) & (self.x < right - OVERHANG) & ~by_a_ladder
            was_above = _ago(is_over & (self.y <= row + 1)) & (_ago(self.y, 2) <= row + 1)
            held &= _implies(self.goes_on & is_over & was_above, self.y <= row + SLACK + 1)
        return held

    def keeps_within_walls(self) -> Held:
        is_outside = (self.y < WALLS[0][0]) | (self.y > FLOORS[-1][0] + 8)
        for row, left, right in WALLS:
            is_outside |= (self.y >= row) & ((self.x < left) | (self.x > right))
        beyond_doors = np.stack([self.x <= DOORS[0], self.x >= DOORS[1]], axis=1) & self.doors
        leaps = (np.abs(self.x - _ago(self.x)) > FASTEST[0]) | (np.abs(self.y - _ago(self.y)) > FASTEST[1])
        return ~is_outside & ~(beyond_doors.any(axis=1) & (self.y < 90)) & ~(leaps & self.is_alive & ~self.is_new_life)

    def obeys_the_stick(self) -> Held:
        """Judged over two frames of the same keys, where nothing is in the way."""

        def follows(stick: np.ndarray, other: np.ndarray, place: np.ndarray, is_free: Held) -> Held:
            is_plain = (stick == _lately(stick, 3)).all(axis=0)
            is_plain &= _throughout(self.goes_on & is_free & (other == 0) & (self.jump == 0), 3)
            moved = place - _ago(place, 2)
            return _implies(is_plain, np.where(stick == 0, np.abs(moved) <= SLACK + 1, stick * moved > SLACK))

        clear = (82, 28, 54), (82, 68, 92), (82, 106, 130), (125, 14, 34), (125, 126, 145), (169, 26, 133)
        can_walk = np.logical_or.reduce([self._on(floor, 0) for floor in clear]) | self._on(BELT, 0) & (
            self.sideways != 0
        )
        can_climb = np.logical_or.reduce([self._at(climb, -10) for climb in CLIMBS])
        # A jump in front of a ladder looks like a climb.
        can_climb &= ~_within(self.jump > 0, LONGEST_FALL)
        return follows(self.sideways, self.downwards, self.x, can_walk) & follows(
            self.downwards, self.sideways, self.y, can_climb
        )

    def jumps_and_lands(self) -> Held:
        is_ready = _throughout(self.goes_on & self.is_standing & (self.jump == 0) & (self.downwards == 0), 2)
        # A climb that stops on its very last rung looks like standing, and no jump leaves a ladder.
        climbs = self.is_climbing & (self.downwards < 0) & (self.y < _ago(self.y))
        is_ready &= ~climbs[_latest(climbs | (self.sideways != 0) | ~self.is_supported | ~self.goes_on)]
        is_told = _ago(is_ready) & (self.jump > 0) & (self.downwards == 0) & self.goes_on & (self.y <= _ago(self.y) + 1)
        takes_off = _implies(_ago(is_told) & self.goes_on, self.y < _ago(self.y, 2) - SLACK)
        is_flying = self.goes_on & ~self.is_supported
        last_support = _latest(~is_flying)
        flight, height = np.arange(len(self.y)) - last_support, self.y[last_support] - self.y
        return takes_off & (flight <= LONGEST_FLIGHT) & ~(height > HIGHEST_JUMP)

    def scores_legally(self) -> Held:
        before, is_at_a_door = (
            _ago(self.score),
            np.logical_or.reduce([self._near((x, 76), TOUCHING + 6) for x in DOORS]),
        )
        is_at_the_key = self._near(KEY, TOUCHING + 6)
        takes_key = (before == 0) & (self.score == 100) & is_at_the_key
        opens_door = (before == 100) & (self.score == 400) & is_at_a_door
        is_legal = np.where(self.is_new_game, self.score == 0, (self.score == before) | takes_key | opens_door)
        # The player can be taken for either, while in front of its place.
        fits = (self.seen.has_key_hanging == (self.score == 0)) | is_at_the_key
        fits &= (self.is_a_door_open == (self.score >= 400)) | is_at_a_door
        return np.isin(self.score, (0, 100, 400)) & is_legal & _within(fits, 2)

    def dies_legally(self) -> Held:
        """A death has a cause, costs a life if there is one, and ends."""
        dies, change = _within(~self.is_alive & _ago(self.is_alive), 2), self.lives - _ago(self.lives)
        has_fallen = self.y - np.fmin.reduce(_lately(self.y, LONGEST_FALL)) > FATAL_DROP
        has_cause = has_fallen | (np.abs(self.seen.skull_x - self.x) <= TOUCHING) & (self.y > 145)
        is_legal = (change == 0) | self.is_new_game | (change == -1) & (dies | has_cause)
        has_paid = (self.lives < _ago(self.lives, 3)) | (self.lives == 0)
        ends = _within(self.is_alive, LONGEST_DEATH + 1)
        return (self.lives >= 0) & is_legal & _implies(dies & _ago(dies), _ago(has_cause) & has_paid) & ends

    def keeps_moving(self) -> Held:
        """A death stops the skull."""
        belt, skull = _lately(np.asarray(self.seen.belt), STILLEST), _lately(np.asarray(self.seen.skull_x), STILLEST)
        is_judged = _throughout(self.goes_on, STILLEST)
        return _implies(is_judged, (belt != belt[0]).any(axis=(0, 2)) & ~(np.ptp(skull, axis=0) < 1))
