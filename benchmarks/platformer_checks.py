"""Whether a model of `platformer` shows the variables that are set, and ends games as the real one does.

    python benchmarks/platformer_checks.py platformer

Each check is read from the pixels. `worldmodel eval` has the rules and events.
"""

import itertools
import sys

import numpy as np

import worldmodel as wm
from worldmodel.engine.replay import replay
from worldmodel.recipes.platformer import bot, physics
from worldmodel.recipes.platformer.picture import render
from worldmodel.recipes.platformer.reader import read

TRIALS, GAMES, WORLDS, FIRST_SEED, LONGEST = 32, 16, 8, 1000, 1000


def game(seed: int) -> tuple[list[physics.State], np.ndarray]:
    """The bot's, up to the last word of its ending."""
    states, actions = [physics.START], []
    for action in itertools.islice(bot.play(lambda: states[-1], np.random.default_rng(seed)), LONGEST):
        actions.append(action)
        states.append(physics.step(states[-1], action))
        if states[-1].is_ending and states[-1].frames == physics.ENDING_FRAMES - 1:
            break
    return states, np.array(actions)[:, None]


def shows_what_is_set(engine: wm.Engine, name: str, rng: np.random.Generator) -> list[bool]:
    at, found = engine.spec.variables.index(name), []
    seen = engine.spec.variable_details[at].measured
    for first in range(0, TRIALS, WORLDS):
        games = [game(FIRST_SEED + first + each)[0] for each in range(WORLDS)]
        moments = [rng.choice([n for n, each in enumerate(states) if each.pose == "stand"]) for states in games]
        states = [each[moment] for each, moment in zip(games, moments, strict=True)]
        now = np.array([each.hud for each in states])
        values = [rng.choice(np.setdiff1d(np.arange(seen.low, seen.high + 1), old)) for old in now[:, at]]
        known = dict(zip(engine.spec.variables, now.T[..., None], strict=True))
        state = engine.reset(np.stack([render(each) for each in states])[:, None, None], variables=known)
        state, shown = engine.set_variables(state, **{name: np.array(values)[:, None]}), []
        for _ in range(5):
            state, frames = engine.step(state, engine.spec.action())
            shown.append([(each.lives, each.collected, each.score)[at] for each in map(read, np.asarray(frames)[:, 0])])
        found += (np.array(shown) == values).any(axis=0).tolist()
    return found


def row(name: str, trials: list[bool]) -> None:
    print(f"| {name} | {sum(trials)} of {len(trials)} |", flush=True)


if __name__ == "__main__":
    engine, rng = wm.load(sys.argv[1]), np.random.default_rng(0)
    for name in engine.spec.variables:
        row(f"{name} shows within five frames of being set", shows_what_is_set(engine, name, rng))
    won = (each for each in map(game, itertools.count(FIRST_SEED)) if each[0][-1].pose == "won")
    ends = []
    for states, actions in itertools.islice(won, GAMES):
        last, real = read(replay(engine, engine.starts[:1, None], actions[None])[0, -1, 0]), states[-1]
        is_won = last.is_ending and physics.touches_flag(last.x)
        ends.append((is_won, is_won and (last.lives, last.collected, last.score) == real.hud))
    row("the keys that won a real game win it", [each[0] for each in ends])
    row("with the same lives, coins and score", [each[1] for each in ends])
