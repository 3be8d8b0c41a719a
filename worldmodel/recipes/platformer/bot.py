"""The recording's player. By turns it plays well, plays carelessly, holds random keys and rests."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from worldmodel.core.spec import Action
from worldmodel.recipes.platformer.level import SPEC, TILE
from worldmodel.recipes.platformer.physics import State, is_ladder, step

# Keys that go together, and how often they are tried.
MOVES = {"right": 16, "right jump": 12, "left": 6, "left jump": 4, "jump": 2, "": 4, "up": 1, "down": 2, "right up": 1}
MOODS = {"careful": 0.54, "careless": 0.14, "random": 0.27, "resting": 0.05}
# The moves for which a mood lasts, on average.
MOOD_MOVES, RANDOM_MOVES = 6, 10
TRIES, LONGEST_FLIGHT = 4, 20
# That it takes a ladder, in each frame that it spends at one.
CLIMB_CHANCE = 0.15


@functools.cache
def _holding(keys: str) -> Action:
    return SPEC.action(**dict.fromkeys(keys.split(), 1))


def play(now: Callable[[], State], rng: np.random.Generator) -> Iterator[Action]:
    for action in _on_foot(now, rng):
        yield action
        while is_ladder(now().x, now().y + TILE) or is_ladder(now().x, now().y):
            if rng.random() > (0.8 if now().pose == "climb" else CLIMB_CHANCE):
                break
            yield from [_holding(("up", "up", "up", "down", "")[rng.integers(5)])] * rng.geometric(1 / 7)


def _on_foot(now: Callable[[], State], rng: np.random.Generator) -> Iterator[Action]:
    every_move = [keys for keys, count in MOVES.items() for _ in range(count)]

    def move() -> list[Action]:
        keys = every_move[rng.integers(len(every_move))]
        # People tap the jump key as often as they hold it.
        later = keys.replace("jump", "") if rng.random() < 0.6 else keys
        return [_holding(keys), *[_holding(later)] * (rng.geometric(1 / 5) - 1)]

    def worth(actions: list[Action]) -> float:
        """The last action is held until the hero lands."""
        before = state = now()
        for action in actions:
            state = step(state, action)
        while state.pose == "air" and len(actions) < LONGEST_FLIGHT:
            actions.append(actions[-1] * _holding("up down left right"))
            state = step(state, actions[-1])
        gained = (state.x - before.x) / 100 + (state.collected - before.collected)
        return gained - 10 * (state.lives < before.lives) + rng.normal(0, 0.25)

    while True:
        mood = rng.choice([*MOODS], p=[*MOODS.values()])
        if mood == "resting":
            yield from [SPEC.action()] * rng.geometric(1 / 25)
        elif mood == "random":
            # Each key has a chance of its own, so that every chord is tried, and is now and then held for long.
            chances = rng.uniform(0.1, 0.6, len(SPEC.controls))
            for _ in range(rng.geometric(1 / RANDOM_MOVES)):
                frames = rng.geometric(1 / 16 if rng.random() < 0.05 else 1 / 3)
                yield from [(rng.random(len(chances)) < chances).astype(np.float32)] * frames
        else:
            for _ in range(rng.geometric(1 / MOOD_MOVES)):
                yield from max((move() for _ in range(TRIES)), key=worth) if mood == "careful" else move()
