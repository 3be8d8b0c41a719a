"""Whether a model of `race` drives as the game does.

    worldmodel record race unseen --level grand-prix --seed 1000 --frames 8192
    python benchmarks/race_checks.py race unseen

Every trial is played in the real game too, and read from its frames by the same code. That column checks the reader.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator

import numpy as np

import worldmodel as wm
from worldmodel.engine.replay import replay
from worldmodel.recipes.race import render
from worldmodel.recipes.race.grand_prix import GrandPrix, step
from worldmodel.recipes.race.reader import read

TRIALS, CONTEXT, WORLDS = 64, 20, 8
STEER = 2
# Metres between the cars' middles, and metres a second.
CLOSE, FAST = 7, 10


class Start:
    """A moment of a recorded race."""

    def __init__(self, episode: wm.Episode, frame: int) -> None:
        self.race = GrandPrix.from_extras(episode.extras, frame)
        self.state = self.race.cars
        self.frames = episode.frames[frame - CONTEXT + 1 : frame + 1].copy()
        self.before, self.after = episode.actions[frame - CONTEXT + 1 : frame], episode.actions[frame:]
        self.colliding = episode.extras["colliding"][frame:, 0] > 0
        red, blue = self.state
        self.is_close = abs(red.point - blue.point) < CLOSE and (red.forward / blue.forward).real > 0.7


# Gives a video for each start and its actions.
Play = Callable[[list[Start], np.ndarray], np.ndarray]
# Each is a claim, and whether it held in each trial.
Findings = Iterator[tuple[str, np.typing.ArrayLike]]


def starts(store: Iterable[wm.Episode], is_wanted: Callable[[Start], object]) -> list[Start]:
    """At most two from each episode."""

    def of(episode: wm.Episode) -> Iterator[Start]:
        moments = (Start(episode, frame) for frame in range(CONTEXT, len(episode.frames) - 76, 5))
        return itertools.islice((each for each in moments if not each.race.wait and is_wanted(each)), 0, 8, 7)

    return list(itertools.islice(itertools.chain.from_iterable(map(of, store)), TRIALS))


def in_game(some: list[Start], scripts: np.ndarray) -> np.ndarray:
    size = some[0].frames.shape[3], some[0].frames.shape[2]
    races = (itertools.accumulate(script, step, initial=at.race) for at, script in zip(some, scripts, strict=True))
    return np.array([[render(state, size) for state in race] for race in races])


def in_model(engine: wm.Engine, some: list[Start], scripts: np.ndarray) -> np.ndarray:
    context = np.stack([start.frames for start in some])
    actions = np.concatenate([np.stack([start.before for start in some]), scripts], axis=1)
    parts = range(0, len(some), WORLDS)
    return np.concatenate([replay(engine, context[at : at + WORLDS], actions[at : at + WORLDS]) for at in parts])


def holding(some: list[Start], frames: int, red: tuple[int, ...], blue: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.float32([red, blue]), (len(some), frames, 2, 3))


def swing(before: np.ndarray, after: np.ndarray) -> int:
    """The pixels by which the sky's band has moved to the right."""
    before, after = (view[len(view) // 8 : len(view) // 4, :-24].astype(np.float32) for view in (before, after))
    reach = before.shape[1] // 3
    middle = after[:, reach:-reach]
    errors = [np.abs(before[:, at : at + middle.shape[1]] - middle).mean() for at in range(2 * reach + 1)]
    return reach - int(np.argmin(errors))


def steering(play: Play, some: list[Start]) -> Findings:
    left, right = (play(some, holding(some, 4, (1, 0, way), (1, 0, way))) for way in (-1, 1))
    trials = [
        swing(a[0][player], a[-1][player]) > 0 > swing(b[0][player], b[-1][player])
        for a, b in zip(left, right, strict=True)
        for player in range(2)
    ]
    yield "left and right swing the view opposite ways", trials


def slowing(play: Play, some: list[Start]) -> Findings:
    def speeds_and_motion(throttle: int, brake: int) -> tuple[np.ndarray, ...]:
        scripts = np.stack([start.after[:15] * [0, 0, 1] + [throttle, brake, 0] for start in some]).astype(np.float32)
        scripts[:, -3:, :, STEER] = 0
        videos = play(some, scripts)
        speeds = np.array([[[read(view).speed for view in video[at]] for at in (0, -1)] for video in videos])
        return speeds[:, 0], speeds[:, 1], np.abs(videos[:, -1] - videos[:, -2].astype(np.int16)).mean(axis=(2, 3, 4))

    (first, coasted, rolling), (_, braked, stopping) = speeds_and_motion(0, 0), speeds_and_motion(0, 1)
    yield "after a second of coasting the speed bar is lower", coasted < first - 1
    yield "after a second of braking it is lower still", braked < coasted - 1
    yield "and the picture moves less", stopping < rolling


def the_other_car(play: Play, some: list[Start]) -> Findings:
    left, right = (play(some, holding(some, 6, (1, 0, way), (1, 0, 0))) for way in (-1, 1))
    seen = [(read(a[-1][1]).cars[0], read(b[-1][1]).cars[0]) for a, b in zip(left, right, strict=True)]
    yield "red's steering moves it the right way in blue's view", [bool(a and b and a.x < b.x - 0.01) for a, b in seen]


def leading(play: Play, some: list[Start]) -> Findings:
    videos = play(some, np.stack([start.after[:75] for start in some]))
    readings = [[read(view) for view in frame] for video in videos for frame in video[1:]]
    leaders, leads = (
        np.array([[getattr(each, name) for each in frame] for frame in readings], float) for name in ("leader", "lead")
    )
    agree = leaders[:, 0] == leaders[:, 1]
    yield "the views agree on who leads, over 5 s", agree
    yield "the same, leaving out frames where a view has them within 1 m", agree[~(np.abs(leads) < 1).any(axis=1)]


def colliding(play: Play, some: list[Start]) -> Findings:
    videos = play(some, np.stack([start.after[:12] for start in some]))
    bursts = np.array([[[read(view).has_burst for view in frame] for frame in video] for video in videos])
    yield "a collision shows in both views at once", bursts.all(axis=2).any(axis=1)


def is_level(start: Start) -> object:
    """Close, with red well inside blue's view."""
    red = read(start.frames[-1][1]).cars[0]
    return start.is_close and red and 0.15 < red.x < 0.85 and min(car.speed for car in start.state) > FAST / 2


CHECKS = [
    (steering, lambda start: True),
    (slowing, lambda start: min(car.speed for car in start.state) > FAST),
    (the_other_car, lambda start: is_level(start) and not start.colliding[0]),
    (leading, lambda start: start.is_close),
    (colliding, lambda start: not start.colliding[:3].any() and start.colliding[3:8].any()),
]

if __name__ == "__main__":
    model, store = functools.partial(in_model, wm.load(sys.argv[1])), wm.open_episodes(sys.argv[2])
    print("| Check | Trials | Real game | Model |\n|---|---|---|---|")
    for check, is_wanted in CHECKS:
        some = starts(store, is_wanted)
        for (name, real), (_, dreamt) in zip(check(in_game, some), check(model, some), strict=True):
            print(f"| {name} | {np.size(dreamt):,} | {np.mean(real):.1%} | {np.mean(dreamt):.1%} |", flush=True)
