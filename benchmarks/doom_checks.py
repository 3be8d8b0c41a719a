"""Whether a Doom model remembers its room and its barrels, judged from its pixels beside the real game's.

python benchmarks/doom_checks.py MODEL UNSEEN_STORE
"""

import sys

import numpy as np
import scipy.ndimage

import worldmodel as wm
from worldmodel.engine.replay import replay
from worldmodel.evaluation.scores import edge_strength
from worldmodel.games.job import Job
from worldmodel.games.runs import Run
from worldmodel.pictures import resized
from worldmodel.recipes.doom.barrels import bearing
from worldmodel.recipes.doom.rules import is_barrel, shells_shown
from worldmodel.recipes.doom.spec import BARRELS, BARRELS_SPEC, SHELLS

SEED, TRIALS, WORLDS, LONG_PLAY, AWAY_SECONDS = 5000, 32, 8, 10_000, 30
TURN, CONTEXT, BLAST, SHOWS_WITHIN = 60, 3, 3, 5
# Of a barrel's pixels: it is there with over the first share, and gone with under the second.
THERE, GONE = 0.5, 0.1


def held(frames: int, *keys: str) -> list[np.ndarray]:
    return [BARRELS_SPEC.action(**dict.fromkeys(keys, 1))] * frames


def script(fires: bool) -> list[np.ndarray]:
    """The player looks about while turned away, so that no frame is a copy."""
    away = (held(5, "left") + held(5, "right") + held(5)) * round(AWAY_SECONDS * BARRELS_SPEC.fps / 15)
    shot = held(CONTEXT - 1) + held(1, *["fire"] * fires) + held(8)
    return shot + held(TURN // 2, "left") + away + held(TURN // 2, "right") + held(3)


def real_trials() -> np.ndarray:
    """As `[trials, unshot and shot, time, height, width, 3]`. Each begins aimed at a barrel that is in plain view."""
    trials = []
    with Job("doom", SEED, "barrels").launch() as game:
        for number in range(10 * TRIALS):
            barrel, pair = [*BARRELS][number % len(BARRELS)], []
            for fires in (False, True):
                run = Run(game, SEED, number)
                while abs(off := bearing(game.truth(), barrel)[0]) > 3.01:
                    run.step(*held(1, "left" if off > 0 else "right"))
                frames = [run.frame]
                for action in script(fires):
                    run.step(action)
                    frames.append(run.frame)
                pair.append(np.stack(frames)[:, 0])
            if not game.truth()[barrel][0] and place_of(np.array([pair])).sum() > 30:
                trials.append(pair)
            if len(trials) == TRIALS:
                break
    return np.array(trials)


def place_of(trials: np.ndarray) -> np.ndarray:
    return is_barrel(trials[:, 0, -1]) & ~is_barrel(trials[:, 1, -1])


def share_left(views: np.ndarray, place: np.ndarray) -> np.ndarray:
    around = scipy.ndimage.maximum_filter(place, (1, 5, 5))
    return (is_barrel(views) & around).sum(axis=(1, 2)) / place.sum(axis=(1, 2))


def barrels(engine: wm.Engine, real: np.ndarray) -> dict[str, np.ndarray]:
    """The model is given frames alone, and reads the variables for itself."""
    played, place = [], place_of(real)
    for fires in (0, 1):
        actions = np.tile(np.stack(script(fires))[:, None], (WORLDS, 1, 1, 1))
        parts = (real[at : at + WORLDS, fires, :CONTEXT, None] for at in range(0, len(real), WORLDS))
        played.append(np.concatenate([replay(engine, each, actions)[:, [BLAST, -1], 0] for each in parts]))
    # Nearer to the real blast than to the barrel, or to the empty corner.
    others = real[:, 1, [CONTEXT - 1 + BLAST, 0, -1]].astype(float)
    distances = (np.abs(played[1][:, :1] - others).sum(axis=-1) * place[:, None]).sum(axis=(2, 3))
    bursts, is_gone = distances.argmin(axis=1) == 0, share_left(played[1][:, 1], place) < GONE
    return {
        "a shot barrel bursts": bursts,
        "and is gone after 30 s of looking away": bursts & is_gone,
        "an unshot one is still there": share_left(played[0][:, 1], place) > THERE,
    }


def after_setting(engine: wm.Engine, frames: np.ndarray, **values: np.ndarray | int) -> np.ndarray:
    state, _ = engine.step(engine.reset(frames[:, None, None]), 0)
    state = engine.set_variables(state, **values)
    for _ in range(SHOWS_WITHIN):
        state, views = engine.step(state, 0)
    return np.asarray(views)[:, 0]


def nearest(views: np.ndarray, among: np.ndarray) -> np.ndarray:
    small, known = (resized(each, 32, 24).reshape(len(each), -1).astype(np.float32) for each in (views, among))
    return (np.square(known).sum(axis=1) - 2 * small @ known.T).argmin(axis=1)


def settings(engine: wm.Engine, real: np.ndarray, episodes: list[wm.Episode]) -> dict[str, np.ndarray]:
    standing, gone, place = real[:, 0, -1], real[:, 1, -1], place_of(real)
    ammo = np.random.default_rng(SEED).integers(SHELLS, size=len(real))
    goals = np.stack([each.frames[0, 0] for each in episodes[: len(real)]])
    pose = {name: np.stack([each.extras[name][0] for each in episodes[: len(real)]]) for name in ("x", "y", "angle")}
    removed, put_back = (
        after_setting(engine, views, **dict.fromkeys(BARRELS, n)) for n, views in enumerate((standing, gone))
    )
    return {
        "set: the count of shells": shells_shown(after_setting(engine, standing, ammo=ammo[:, None])) == ammo,
        "set: a barrel goes": share_left(removed, place) < GONE,
        "set: a barrel comes back": share_left(put_back, place) > THERE,
        "set: the view is that place's, of all the trials'": nearest(after_setting(engine, standing, **pose), goals)
        == np.arange(len(goals)),
    }


def long_play(engine: wm.Engine, episodes: list[wm.Episode]) -> None:
    """It ends with a full turn, in which the real frames that are most alike must go once round the room."""
    recorded, state, kept = np.concatenate([each.actions for each in episodes]), engine.reset(worlds=4), []
    for time in range(LONG_PLAY):
        state, views = engine.step(state, recorded[(time + np.arange(4) * len(recorded) // 4) % len(recorded)])
        kept += [np.asarray(views)[:, 0]] * (time >= LONG_PLAY - 2000 and time % 20 == 0)
    turn = []
    for action in held(TURN, "left"):
        state, views = engine.step(state, action)
        turn.append(np.asarray(views)[:, 0])
    frames = np.concatenate([each.frames[:, 0] for each in episodes])
    angles = np.concatenate([each.extras["angle"][:, 0] for each in episodes])
    found = np.radians([angles[nearest(each, frames)] for each in np.stack(turn, axis=1)])
    offsets = np.exp(1j * (found - 2 * np.pi * np.arange(TURN) / TURN))
    is_in_place = np.abs(np.angle(offsets / offsets.mean(axis=1, keepdims=True), deg=True)) < 45
    edges = edge_strength(np.stack(kept, axis=1)) / edge_strength(frames[None, ::8])
    print(f"After {LONG_PLAY:,} frames: {edges:.1%} of the game's edge strength.")
    print(f"In a full turn then, {is_in_place.mean():.1%} of the views show the wall that belongs there.")


if __name__ == "__main__":
    model, unseen, trials = wm.load(sys.argv[1]), list(wm.open_episodes(sys.argv[2])), real_trials()
    for name, passed in (barrels(model, trials) | settings(model, trials, unseen)).items():
        print(f"| {name} | {passed.sum()} of {len(passed)} |", flush=True)
    long_play(model, unseen)
