"""The rules of the grand prix, as `eval` reads them from the frames of a clip."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float32, UInt8
from numpy.typing import ArrayLike

from worldmodel.core.event import Event
from worldmodel.pictures import resized
from worldmodel.recipes.race import boards, physics, track
from worldmodel.recipes.race.camera import HEIGHT, WIDTH
from worldmodel.recipes.race.grand_prix import COUNTDOWN, LAPS, GrandPrix, Standing, on_the_grid
from worldmodel.recipes.race.locating import located
from worldmodel.recipes.race.physics import FASTEST, FPS, FURTHEST_OUT, Car, State
from worldmodel.recipes.race.picture import render
from worldmodel.recipes.race.reader import Sighting, read

Frames = UInt8[np.ndarray, "time 2 height width 3"]
# In metres: how far off `located` may be, and the run-up after which the line is surely not being crossed again.
SLACK, RUN_UP = 0.6, 15
# Of a view's width or height: how far a rival may be from its place. Of its area: one that must not be missed.
OFF_PLACE, PLAIN_TO_SEE = 0.04, 0.003


@functools.cache
def _examples(name: str) -> tuple[range, Any, np.ndarray]:
    """A board's values, where it is, and how it shows each."""
    grid = on_the_grid(np.random.default_rng(0))._replace(wait=0)

    def race(value: int) -> GrandPrix:
        if name == "countdown":
            return grid._replace(wait=value * FPS)
        return grid._replace(standings=(Standing()._replace(**{name: value}), Standing()))

    values, box = {
        "laps": (range(LAPS + 1), (0, 0, *boards.LAP_LAMPS[-1][2:])),
        "place": (range(1, 3), boards.PLACE),
        "countdown": (range(1, COUNTDOWN + 1), boards.COUNTDOWN),
        "has_won": (range(1, 2), boards.FLAG),
    }[name]
    left, top, right, bottom = map(int, box)
    where = np.s_[..., top:bottom, left:right, :]
    return values, where, np.array([render(race(value))[0][where] for value in values], np.int16)


def shown(frames: np.ndarray, name: str) -> np.ndarray:
    """What a board says in each view. It is 0 where the board isn't there."""
    values, where, examples = _examples(name)
    distances = np.stack([np.abs(frames[where] - each).mean(axis=(-3, -2, -1)) for each in examples], axis=-1)
    return np.where(distances.min(axis=-1) < 40, np.array(values)[distances.argmin(axis=-1)], 0)


def states_in(frames: Frames) -> list[State]:
    """Each car by its own view."""
    return list(map(State, located(frames[:, 0]), located(frames[:, 1])))


def is_one_world(views: np.ndarray, state: State) -> bool:
    """Whether each view has the rival where the real game would draw a car that is where the rival's own view says."""

    def agree(first: Sighting | None, second: Sighting | None) -> bool:
        if first and second:
            return max(abs(first.x - second.x), abs(first.y - second.y)) < OFF_PLACE
        return all(each.area < PLAIN_TO_SEE for each in (first, second) if each)

    readings = [(read(view), read(due)) for view, due in zip(views, render(state), strict=True)]
    # A burst hides the cars.
    return all(seen.has_burst or agree(seen.cars[1 - at], due.cars[1 - at]) for at, (seen, due) in enumerate(readings))


def rules(frames: Frames, actions: Float32[np.ndarray, "time-1 2 controls"]) -> dict[str, ArrayLike | Event]:
    frames = resized(frames, WIDTH, HEIGHT)
    states = states_in(frames)
    laps, places, countdown, has_won = (shown(frames, name) for name in ("laps", "place", "countdown", "has_won"))
    points = np.array([[car.point for car in each] for each in states])
    progress, lefts = np.vectorize(track.locate)(points)
    moved = np.abs(np.diff(points, axis=0))
    driven = np.unwrap(progress, period=track.LAP, axis=0)
    crosses = np.diff(driven // track.LAP, axis=0) > 0
    is_first_time = np.diff(np.maximum.accumulate(driven) // track.LAP, axis=0) > 0
    laps_due = is_first_time & (driven[1:] - driven[0] > RUN_UP) & (laps[:-1] < LAPS)

    bursts = np.array([[read(view).has_burst for view in views] for views in frames])
    overlaps = np.array([physics.overlap(*each) for each in map(_carried_on, states[:1] + states, states[:-1])])
    is_calm = ~bursts[:-1].any(axis=1)
    is_waiting = countdown[:-1, 0] > 0
    return {
        "the views show one world": np.array(list(map(is_one_world, frames, states))),
        "cars stay within the barriers": (np.abs(lefts) < FURTHEST_OUT + SLACK).all(axis=1),
        "cars never jump": (moved < FASTEST / FPS + 2 * SLACK).all(axis=1),
        "cars wait for the start": ~is_waiting | (moved < SLACK).all(axis=1),
        "the countdown goes down": np.isin(np.diff(countdown, axis=0), (0, -1)).all(axis=1),
        "one car is first and one second": places.sum(axis=1) == 3,
        "laps never fall": (np.diff(laps, axis=0) >= 0).all(axis=1),
        **{
            f"{name}'s laps": Event(laps_due[:, at], np.diff(laps[:, at]) > 0, crosses[:, at], within=5)
            for at, name in enumerate(State._fields)
        },
        "wins": Event(
            np.diff(laps.max(axis=1) // LAPS) > 0, np.diff(has_won.max(axis=1)) > 0, np.arange(len(actions)) < 3, 3
        ),
        "collisions": Event(is_calm & (overlaps > SLACK / 2), is_calm & bursts[1:].all(axis=1), overlaps > -SLACK, 2),
    }


def _carried_on(before: State, now: State) -> list[Car]:
    return [new._replace(x=2 * new.x - old.x, y=2 * new.y - old.y) for old, new in zip(before, now, strict=True)]
