"""Whether a model of the grand prix keeps one world, judged from its pixels alone.

python benchmarks/race_memory.py race
"""

import cmath
import sys

import numpy as np

import worldmodel as wm
from worldmodel.evaluation.judging import event_counts, judged, shares
from worldmodel.recipes.race import Car, State, render, track
from worldmodel.recipes.race.drills import midway
from worldmodel.recipes.race.grand_prix import LAPS, SECTOR_LENGTH, GrandPrix, Standing
from worldmodel.recipes.race.locating import located
from worldmodel.recipes.race.reader import read
from worldmodel.recipes.race.rules import is_one_world, rules, shown

SEED, TRIALS, RACES, LONGEST_LAP, LONGEST_RACE, SHOWS_WITHIN = 5000, 40, 8, 450, 1000, 5
# In metres: the driver begins and ends this far behind the parked car, in the other lane.
BEHIND, LANE = 8, 3


def parked(engine: wm.Engine, rng: np.random.Generator) -> list[bool]:
    """It must be where the model's first frame had it. Only the driver is told the variables."""
    alongs, sides, drivers = rng.uniform(0, track.LAP, TRIALS), rng.choice([-LANE, LANE], TRIALS), np.arange(TRIALS) % 2
    pairs = [
        [Car.on_track(along - BEHIND, -side), Car.on_track(along, side, turned=rng.normal(0, 0.3))][:: 1 - 2 * driver]
        for along, side, driver in zip(alongs, sides, drivers, strict=True)
    ]
    standings = [[Standing(int(car.progress // SECTOR_LENGTH), place=1) for car in cars] for cars in pairs]
    state = engine.reset(
        np.array([[render(GrandPrix(State(*a), tuple(b), 0))] for a, b in zip(pairs, standings, strict=True)])
    )
    state, first = engine.step(state, 0)
    left_at = [located([view])[0] for view in np.asarray(first)[np.arange(TRIALS), 1 - drivers]]
    misread = [
        abs(car.point - cars[1 - driver].point) for car, cars, driver in zip(left_at, pairs, drivers, strict=True)
    ]
    print(f"From a real frame alone, a car is placed {np.median(misread):.1f} m off, in the median.")
    progress, driven, ends = alongs - BEHIND, np.zeros(TRIALS), {}
    for _ in range(LONGEST_LAP):
        values = {name: np.asarray(each)[np.arange(TRIALS), drivers] for name, each in engine.variables(state).items()}
        actions = np.zeros((TRIALS, 2, 3), np.float32)
        for trial, point in enumerate(values["x"] + 1j * values["y"]):
            now = track.locate(point)[0]
            driven[trial], progress[trial] = driven[trial] + track.gap(now, progress[trial]), now
            aim = (track.place(now + 7, -sides[trial]) - point) / cmath.rect(1, values["heading"][trial])
            actions[trial, drivers[trial]] = 1, 0, np.clip(np.round(-12 * cmath.phase(aim)) / 4, -1, 1)
        state, latent = engine.advance(state, actions)
        if done := [trial for trial in np.flatnonzero(driven > track.LAP) if trial not in ends]:
            views = np.rint(255 * np.asarray(engine.decode(latent)).clip(0, 1)).astype(np.uint8)
            ends |= {trial: views[trial] for trial in done}
        if len(ends) == TRIALS:
            break

    def is_there(trial: int) -> bool:
        driver, cars = drivers[trial], [left_at[trial]] * 2
        cars[driver], own_view = (located([ends[trial][each]])[0] for each in (driver, 1 - driver))
        is_seen = read(ends[trial][driver]).cars[1 - driver] is not None
        return is_seen and abs(own_view.point - cars[1 - driver].point) < 1 and is_one_world(ends[trial], State(*cars))

    return [trial in ends and is_there(trial) for trial in range(TRIALS)]


def settings(engine: wm.Engine, rng: np.random.Generator) -> dict[str, np.ndarray]:
    goals = [midway(rng) for _ in range(TRIALS)]
    given = {
        name: np.array([each.variables[name] for each in goals]) for name in ("x", "y", "heading", "laps", "has_won")
    }

    def after(*names: str) -> np.ndarray:
        state = engine.set_variables(engine.reset(worlds=TRIALS), countdown=0, **{name: given[name] for name in names})
        for _ in range(SHOWS_WITHIN):
            state, views = engine.step(state, 0)
        return np.asarray(views)

    found = np.array([[located([view])[0].point for view in views] for views in after("x", "y", "heading")])
    return {
        "set: a car's place, to a metre": np.abs(found - given["x"] - 1j * given["y"]) < 1,
        **{f"set: {name}": shown(after(name), name) == given[name] for name in ("laps", "has_won")},
    }


def races(engine: wm.Engine) -> None:
    """The agent drives both cars."""
    state, frames, actions = engine.reset(worlds=RACES, seed=SEED), [], []
    for _ in range(LONGEST_RACE):
        actions.append(np.asarray(engine.suggest(state)))
        state, views = engine.step(state, actions[-1])
        frames.append(np.asarray(views))
        if (shown(frames[max(-10, -len(frames))], "laps").max(axis=1) == LAPS).all():
            break
    found = [
        judged(rules, np.stack([each[race] for each in frames]), np.stack(actions)[1:, race], 1)
        for race in range(RACES)
    ]
    print(f"Races with one winner: {(shown(frames[-1], 'has_won').sum(axis=1) == 1).sum()} of {RACES}")
    for name, figure in [*shares(found).items(), *event_counts(found).items()]:
        print(f"| {name} | {figure} |")


if __name__ == "__main__":
    model, generator = wm.load(sys.argv[1]), np.random.default_rng(SEED)
    for check, passed in {
        "a parked car is there after the other's lap": parked(model, generator),
        **settings(model, generator),
    }.items():
        print(f"| {check} | {np.sum(passed)} of {np.size(passed)} |", flush=True)
    races(model)
