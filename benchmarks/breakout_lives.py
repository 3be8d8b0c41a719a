"""Whether a model of Breakout keeps its lives, its ball and its bricks, judged from its pixels.

    PYTHONPATH=benchmarks worldmodel record gym:stock_games:breakout seen --frames 40000 --variables lives
    worldmodel train auto --data seen --minutes 30 --out run
    python benchmarks/breakout_lives.py run UNSEEN_STORE

The real games of the store go through the same judge, which checks it.
"""

import collections
import sys

import numpy as np
import scipy.ndimage

import worldmodel as wm
from worldmodel.engine.players import one_key_held, random_keys, standing_still
from worldmodel.engine.replay import replay
from worldmodel.games.runs import PIECE

GAMES, WORLDS, FRAMES, LIVES = 40, 8, 400, 5
DIGIT, FIELD, BRICKS = np.s_[5:15, 96:116], np.s_[93:189, 8:152], np.s_[60:93:6, 12:152:8]
# A ball in the last rows of the field may go out. Its life is then gone within so many frames.
LOW_ROWS, LATEST = 20, 14


def lives_shown(views: np.ndarray, digits: dict[bytes, int]) -> np.ndarray:
    return np.array([digits.get(view[DIGIT].any(axis=-1).tobytes(), -1) for view in views])


def faults(views: np.ndarray, digits: dict[bytes, int]) -> dict[str, bool]:
    """Of one game, as far as its last life."""
    lives, field = lives_shown(views, digits), views[:, *FIELD].any(axis=-1)
    is_low, is_in_play = field[:, -LOW_ROWS:].any(axis=(1, 2)), field.any(axis=(1, 2))
    # A ball that the paddle returns is back in the field at once.
    outs = [at for at in np.flatnonzero(is_low[:-LATEST]) if not is_in_play[at + 1 : at + 7].any()]
    # The last life's digit stays, and no recording goes on from there.
    end = next((at for at in outs if lives[at] == 1), len(views))
    views, lives, field, outs = views[:end], lives[:end], field[:end], [at for at in outs if at < end]
    falls = np.flatnonzero(np.diff(lives) == -1) + 1
    return {
        "an illegible or illegal count": bool((lives < 0).any() or not np.isin(np.diff(lives), (0, -1)).all()),
        "a life lost with no ball lost": any(not is_low[max(0, at - LATEST) : at].any() for at in falls),
        "a ball lost with no life lost": any(not ((at < falls) & (falls <= at + LATEST)).any() for at in outs),
        "two balls": any(scipy.ndimage.label(each, np.ones((3, 3)))[1] > 1 for each in field),
        # A ball may cover a gap for a frame or two.
        "a brick comes back": _returns(views[:, *BRICKS].any(axis=-1)),
    }


def _returns(bricks: np.ndarray) -> bool:
    stands = np.all([bricks[at : len(bricks) - 4 + at] for at in range(5)], axis=0)
    return bool((stands & np.logical_or.accumulate(~bricks[:-4])).any())


def report(name: str, games: list[np.ndarray], digits: dict[bytes, int]) -> None:
    found = [faults(game, digits) for game in games]
    legal = sum(not any([*each.values()][:3]) for each in found)
    lost = sum(LIVES - lives_shown(game, digits).clip(0).min() for game in games)
    counts = ", ".join(f"{fault}: {sum(each[fault] for each in found)}" for fault in found[0])
    print(f"{name}: lives are legal in {legal} of {len(games)} games, with {lost} lost. Games with {counts}.")


if __name__ == "__main__":
    engine, store = wm.load(sys.argv[1]), list(wm.open_episodes(sys.argv[2]))
    pairs = collections.Counter(
        (view[DIGIT].any(axis=-1).tobytes(), int(lives))
        for each in store
        for view, lives in zip(each.frames[:, 0], np.ravel(each.extras["lives"]), strict=True)
    )
    # The console's count is sometimes a frame ahead of its picture, so each digit is what it most often was.
    known = dict(pair for pair, _ in reversed(pairs.most_common()))
    report("real", [each.frames[:, 0] for each in store if PIECE not in each.extras], known)
    for player, count in ((random_keys, GAMES), (one_key_held, WORLDS), (standing_still, WORLDS)):
        played = []
        for first in range(0, count, WORLDS):
            actions = np.stack([player(engine.spec, FRAMES, first + game) for game in range(WORLDS)])
            played += list(replay(engine, engine.starts[[0] * WORLDS, None], actions, seed=first)[:, :, 0])
        report(player.__name__.replace("_", " "), played, known)
