"""Moments and players that a well-driven race never shows, and that a model meets as soon as people play it."""

from collections.abc import Iterator

import numpy as np

from worldmodel.games.game import Bot
from worldmodel.recipes.race import track
from worldmodel.recipes.race.grand_prix import HANDLING, LAPS, SECTOR_LENGTH, GrandPrix, Standing, step
from worldmodel.recipes.race.physics import CAR_LENGTH, FURTHEST_OUT, TOP_SPEED, Car, State

# Of the cars: those that face any way, that stand still, that have a sector to make up, and that a novice drives.
SPUN_SHARE, PARKED_SHARE, ASTRAY_SHARE, NOVICE_SHARE = 0.4, 0.2, 0.15, 0.45
# Of the moments.
NEAR_LINE_SHARE, LAPPED_SHARE = 0.2, 0.25
# Metres between the cars, give or take, and the frames for which a novice holds keys on average.
GAPS, HOLDS = (5, 5, 12, 25, 100), (3, 10, 30, 100)
PEDALS = ((1, 0), (1, 0), (1, 0), (0, 1), (0, 1), (0, 0), (1, 1))
# The marshals take so many frames to agree with the cars.
SETTLING = 3


def midway(rng: np.random.Generator) -> GrandPrix:
    progress = -rng.uniform(0, 30) if rng.random() < NEAR_LINE_SHARE else rng.uniform(0, track.LAP)
    alongs = progress + track.LAP * rng.integers(1, LAPS + 1) + rng.permutation([0, rng.normal(0, rng.choice(GAPS))])
    alongs[rng.integers(2)] -= track.LAP * rng.integers(1, LAPS) * (rng.random() < LAPPED_SHARE)
    red, blue = (_anywhere(rng, along) for along in alongs.tolist())
    if abs(red.point - blue.point) < CAR_LENGTH + 0.5:
        return midway(rng)
    reached = alongs // SECTOR_LENGTH + (rng.random(2) < ASTRAY_SHARE) * rng.integers(-3, 4, 2)
    first, second = (Standing(int(max(each, 0))) for each in reached)
    race = GrandPrix(State(red, blue), (first, second), wait=0)
    for _ in range(SETTLING):
        race = step(race, np.zeros((2, 3)))
    return race


def _anywhere(rng: np.random.Generator, along: float) -> Car:
    speed = rng.uniform(-HANDLING.reverse_speed, TOP_SPEED) * (rng.random() > PARKED_SHARE)
    turned = rng.uniform(-np.pi, np.pi) if rng.random() < SPUN_SHARE else rng.normal(0, 0.3)
    return Car.on_track(along, rng.uniform(-FURTHEST_OUT, FURTHEST_OUT), speed, turned)


def with_novices(racing: Bot, rng: np.random.Generator) -> Bot:
    """A novice holds any keys, and never looks at the road."""

    def novice(hold: int) -> Iterator[tuple[int, ...]]:
        while True:
            yield from [(*rng.choice(PEDALS), rng.choice([-1, 0, 0, 1]))] * rng.geometric(1 / hold)

    novices = {seat: novice(rng.choice(HOLDS)) for seat in range(2) if rng.random() < NOVICE_SHARE}
    return lambda: np.array(
        [next(novices[seat]) if seat in novices else own for seat, own in enumerate(racing())], np.float32
    )
