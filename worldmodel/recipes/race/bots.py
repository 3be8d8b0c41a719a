"""Two drivers who race close together.

A model ignores controls that it can guess from the picture. So each driver's hand and foot leave the racing line at
random, on their own and apart from the other driver's.
"""

import cmath
import math
from typing import Any

import numpy as np

from worldmodel.recipes.race import track
from worldmodel.recipes.race.physics import CAR_LENGTH, FPS, TOP_SPEED, TURN_RATE, Car, State

# What a hand or foot does next: the value that it holds (None to race), how often, and for how many frames on average.
HAND = (
    *((None, 10.0, 10), (-1.0, 2.6, 3.5), (1.0, 3.0, 3.5), (0.0, 2.2, 4.5)),
    *((quarters / 4, 0.25, 4) for quarters in (-3, -2, -1, 1, 2, 3)),
)
FOOT = ((None, 10.0, 15), ((1, 0), 2.0, 7), ((0, 0), 2.4, 7), ((0, 1), 1.8, 3.5), ((1, 1), 0.3, 4))
LANES = tuple((left, 1.0, 30) for left in (-4.0, -2.0, 0.0, 2.0, 4.0))
# Longer departures: the chance in a frame that one begins, the fewest and most frames, and who takes part.
STUNTS = {
    "stop": (1 / 900, 20, 55, "both"),
    "roll": (1 / 900, 30, 80, "both"),
    "park": (1 / 1400, 20, 60, "one"),
    "coast": (1 / 1400, 20, 65, "one"),
    "lock": (1 / 900, 12, 36, "one"),
    "spin": (1 / 3500, 50, 110, "one"),
    "straight": (1 / 1400, 20, 60, "one"),
    "wrong way": (1 / 5000, 70, 170, "one"),
    "ram": (1 / 300, 10, 25, "one"),
}
# In this share of the grands prix. Few of those get as far as the flag.
ERRANDS_SHARE = 0.5
ERRANDS = {
    "reverse": (1 / 250, 15, 60, "one"),
    "wrong way": (1 / 1200, 60, 200, "one"),
    "wander": (1 / 400, 30, 120, "one"),
    "ram": (1 / 150, 10, 40, "one"),
}
ANALOGUE_SHARE = 0.25
# People don't wait for each other, so in some runs nobody does. In others one seat is empty, and its car is parked.
IMPATIENT_SHARE, EMPTY_SEAT_SHARE = 0.04, 0.05
FAR_START_SHARE = 0.02
STANDING_START_SHARE = 0.25


def random_start(rng: np.random.Generator) -> State:
    progress = rng.uniform(0, track.LAP)
    lead = rng.uniform(0, track.LAP) if rng.random() < FAR_START_SHARE else rng.normal(0, 4)
    speed = 0.0 if rng.random() < STANDING_START_SHARE else rng.uniform(0.4, 1) * TOP_SPEED
    while True:
        lefts = rng.uniform(-5, 5, 2).tolist()
        red, blue = (
            Car.on_track(progress + ahead, left, speed, rng.normal(0, 0.08))
            for ahead, left in zip((lead, 0), lefts, strict=True)
        )
        if abs(red.point - blue.point) > CAR_LENGTH + 0.3:
            return State(red, blue)


class Bots:
    """For one run."""

    def __init__(self, rng: np.random.Generator, start: State, can_reverse: bool = False) -> None:
        self._rng, self._stunts = rng, STUNTS | ERRANDS if can_reverse and rng.random() < ERRANDS_SHARE else STUNTS
        kind = rng.random() / (1 + 2 * can_reverse)
        self._empty_seat = int(rng.integers(2)) if kind < EMPTY_SEAT_SHARE else None
        self._drivers = [_Driver(rng, waits=kind > EMPTY_SEAT_SHARE + IMPATIENT_SHARE) for _ in range(2)]
        for driver, car in zip(self._drivers, start, strict=True):
            driver.begin("park", 0 if car.speed else int(rng.integers(3, 16)))

    def __call__(self, state: State) -> np.ndarray:
        rng = self._rng
        for (name, (chance, least, most, who)), luck in zip(
            self._stunts.items(), rng.random(len(self._stunts)), strict=True
        ):
            if luck < chance:
                frames = int(rng.integers(least, most))
                for driver in self._drivers if who == "both" else [self._drivers[rng.integers(2)]]:
                    driver.begin(name, frames + int(rng.integers(6)))
        red, blue = self._drivers
        actions = np.array([red.act(state.red, state.blue), blue.act(state.blue, state.red)], np.float32)
        if self._empty_seat is not None:
            actions[self._empty_seat] = 0
        return actions


class _Habit:
    """One choice after another from a table, each held for a while."""

    def __init__(self, table: tuple[tuple[Any, float, float], ...], rng: np.random.Generator) -> None:
        self._table, self._rng, self._frames_left, self._held = table, rng, 0, None
        self._chances = np.array([weight for _, weight, _ in table]) / sum(weight for _, weight, _ in table)

    def __call__(self) -> Any:
        if self._frames_left == 0:
            self._held, _, mean_frames = self._table[self._rng.choice(len(self._table), p=self._chances)]
            self._frames_left = 1 + int(self._rng.gamma(2.0, (mean_frames - 0.5) / 2))
        self._frames_left -= 1
        return self._held


class _Driver:
    def __init__(self, rng: np.random.Generator, waits: bool) -> None:
        self._rng, self._waits, self._is_analogue = rng, waits, rng.random() < ANALOGUE_SHARE
        self._hand, self._foot, self._lane = _Habit(HAND, rng), _Habit(FOOT, rng), _Habit(LANES, rng)
        self._stunt, self._stunt_frames, self._lock = "", 0, 0.0

    def begin(self, stunt: str, frames: int) -> None:
        self._stunt, self._stunt_frames, self._lock = stunt, frames, float(self._rng.choice([-1, 1]))

    def act(self, car: Car, rival: Car) -> tuple[float, ...]:
        stunt = self._stunt if self._stunt_frames > 0 else ""
        self._stunt_frames -= 1
        hand, foot = self._hand(), self._foot()
        steer = self._towards(car, self._aim(car, rival, stunt)) if hand is None else hand
        match stunt:
            case "stop" | "park" if car.speed <= 0:
                return 0, 0, 0
            case "stop" | "park":
                return 0, 1, steer
            case "roll" | "coast":
                return 0, 0, steer if car.speed else 0
            case "lock" | "spin":
                return *(foot or (1, 0)), self._lock
            case "reverse":
                return 0, 1, hand or 0
            case "wander":
                return *(foot or (1, 0)), hand or 0
            case "straight":
                return 1, 0, 0
        return *(foot or self._pedals(car, rival)), steer

    def _aim(self, car: Car, rival: Car, stunt: str) -> complex:
        lane, lead = self._lane(), track.gap(car.progress, rival.progress)
        if stunt == "wrong way":
            return track.place(car.progress - 8, lane)
        if abs(lead) < 9:
            rivals_lane = track.locate(rival.point)[1]
            side = math.copysign(1, track.locate(car.point)[1] - rivals_lane)
            if stunt == "ram":
                lane = rivals_lane - side * (abs(lead) < CAR_LENGTH)
            elif lead < CAR_LENGTH:
                # Alongside, with room to pass, and near enough to be seen.
                side = -side if side * rivals_lane > 3.5 and lead < -CAR_LENGTH else side
                lane = min(max(rivals_lane + side * 3.9, -5.0), 5.0)
        return track.place(car.progress + 5 + 0.25 * car.speed, lane)

    def _towards(self, car: Car, aim: complex) -> float:
        wanted = -cmath.phase((aim - car.point) / car.forward) * FPS / TURN_RATE / 4
        if self._is_analogue:
            return round(4 * min(max(wanted, -1), 1)) / 4
        # A key goes down late and comes up late, as under a finger.
        needed = 0.25 if wanted * car.steer > 0 else 0.7
        return math.copysign(1, wanted) if abs(wanted) > needed else 0.0

    def _pedals(self, car: Car, rival: Car) -> tuple[int, int]:
        # The lead as it will be in half a second.
        lead = track.gap(car.progress, rival.progress) + (car.speed - rival.speed) / 2
        if not self._waits or lead < 3.5:
            return 1, 0
        return 0, int(lead > 6 and car.speed > max(rival.speed - 4, 0))
