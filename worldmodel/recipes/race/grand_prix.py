"""The level `grand-prix`: a countdown, three laps, places and a winner, in cars that can reverse."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from worldmodel.core.variables import Variable
from worldmodel.recipes.race import physics, track
from worldmodel.recipes.race.physics import FPS, Car, Handling, State

LAPS, COUNTDOWN = 3, 3
HANDLING = Handling(reverse_speed=5.0, catches_up=False)
SECTOR_LENGTH = track.LAP / track.SECTORS
VARIABLES = (
    *(Variable(name, "position") for name in ("x", "y", "speed")),
    Variable("heading", "angle", period=math.tau),
    Variable("burst", shared=True),
    Variable("countdown", shared=True),
    *map(Variable, ("sector", "laps", "place")),
    Variable("has_won", "flag"),
)


class Standing(NamedTuple):
    """What the marshals say of a car. Each field follows the one before it by a frame."""

    sectors: int = 0
    """How many it has reached, in their order. So no lap can be cut short, or driven backwards."""
    laps: int = 0
    place: int = 1
    has_won: bool = False


class GrandPrix(NamedTuple):
    cars: State
    standings: tuple[Standing, Standing] = (Standing(), Standing(place=2))
    wait: int = COUNTDOWN * FPS
    """Frames until the start."""

    @classmethod
    def from_extras(cls, extras: Mapping[str, Any], frame: int) -> "GrandPrix":
        """Of a recorded frame, but with the countdown at the start of its second."""
        sector, laps, place, won = (extras[name][frame].astype(int) for name in ("sector", *Standing._fields[1:]))
        red, blue = map(Standing, *(each.tolist() for each in (laps * track.SECTORS + sector, laps, place, won > 0)))
        return cls(State.from_extras(extras, frame), (red, blue), int(extras["countdown"][frame, 0]) * FPS)

    @property
    def countdown(self) -> int:
        return math.ceil(self.wait / FPS)

    @property
    def is_decided(self) -> bool:
        return any(each.has_won for each in self.standings)

    @property
    def variables(self) -> dict[str, np.ndarray]:
        rows = [
            (
                *(car.x, car.y, car.speed, car.heading % math.tau, car.colliding, self.countdown),
                *own._replace(sectors=own.sectors % track.SECTORS),
            )
            for car, own in zip(self.cars, self.standings, strict=True)
        ]
        return dict(zip((each.name for each in VARIABLES), np.array(rows, np.float64).T, strict=True))


def on_the_grid(rng: np.random.Generator) -> GrandPrix:
    """Either car may be in front, and on either side."""
    side, order = rng.choice([-2.4, 2.4]), rng.permutation(2).tolist()
    red, blue = (Car.on_track(-3.0 - 1.5 * behind, side * (1 - 2 * behind)) for behind in order)
    return GrandPrix(State(red, blue), (Standing(place=1 + order[0]), Standing(place=1 + order[1])))


def step(race: GrandPrix, actions: np.ndarray) -> GrandPrix:
    if race.wait:
        red, blue = (car.holding(*action) for car, action in zip(race.cars, np.asarray(actions).tolist(), strict=True))
        return race._replace(cars=State(red, blue), wait=race.wait - 1)
    cars = physics.step(race.cars, actions, HANDLING)
    distances = [_distance(car, own) for car, own in zip(race.cars, race.standings, strict=True)]
    is_settled = any(each.laps == LAPS for each in race.standings)

    def judged(player: int) -> Standing:
        own, is_ahead = race.standings[player], (distances[0] >= distances[1]) == (player == 0)
        is_in_the_next = race.cars[player].progress // SECTOR_LENGTH == (own.sectors + 1) % track.SECTORS
        place = own.place if is_settled else 2 - is_ahead
        laps = min(own.sectors // track.SECTORS, LAPS)
        return Standing(own.sectors + is_in_the_next, laps, place, own.laps == LAPS and own.place == 1)

    return GrandPrix(cars, (judged(0), judged(1)), 0)


def _distance(car: Car, standing: Standing) -> float:
    """Whoever finishes first stays ahead."""
    gate = standing.sectors * SECTOR_LENGTH
    return gate + track.gap(car.progress, gate) + track.LAP * (standing.sectors >= LAPS * track.SECTORS)
