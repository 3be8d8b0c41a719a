"""How far agents drive in the real race, which none of them was trained in.

    python benchmarks/agent_scores.py race runs/imitator

Each plays red against the game's own bot, for ten seconds of the same 50 unseen races.
So does a player who presses keys at random.
"""

import sys
from collections.abc import Callable

import numpy as np

import worldmodel as wm
from worldmodel.recipes.race.game import ThreeLaps
from worldmodel.recipes.race.grand_prix import COUNTDOWN
from worldmodel.recipes.race.physics import FPS

RACES, FRAMES, SEED = 50, (COUNTDOWN + 10) * FPS, 1000

# Gives red's actions from the last two frames of each race, and the frame's number.
Policy = Callable[[np.ndarray, int], np.ndarray]


def metres(policy: Policy) -> np.ndarray:
    games, rngs = (
        [ThreeLaps() for _ in range(RACES)],
        [np.random.default_rng([SEED, number]) for number in range(RACES)],
    )
    frames = np.array([[game.restart(rng)] * 2 for game, rng in zip(games, rngs, strict=True)])
    bots, totals = [game.bot(rng) for game, rng in zip(games, rngs, strict=True)], np.zeros(RACES)
    for time in range(FRAMES):
        for number, (game, bot, red) in enumerate(zip(games, bots, policy(frames, time), strict=True)):
            step = game.step(np.stack([red, bot()[1]]))
            frames[number] = frames[number, 1], step.picture
            totals[number] += np.ravel(step.reward)[0]
    return totals


def at_random(_: np.ndarray, time: int) -> np.ndarray:
    """Each action is held for four frames."""
    return np.random.default_rng(time // 4).integers([0, 0, -1], 2, (RACES, 3)).astype(np.float32)


def agent_of(model: str) -> Policy:
    engine = wm.load(model)
    return lambda frames, time: np.asarray(engine.suggest(engine.reset(frames, seed=time)))[:, 0]


if __name__ == "__main__":
    print("| Player | Metres | Standard error |\n|---|---|---|")
    for name, policy in {"random": at_random, **{model: agent_of(model) for model in sys.argv[1:]}}.items():
        driven = metres(policy)
        print(f"| {name} | {driven.mean():.1f} | {driven.std(ddof=1) / RACES**0.5:.1f} |", flush=True)
