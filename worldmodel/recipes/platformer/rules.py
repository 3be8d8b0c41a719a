"""The game's rules, as `eval` checks them in the frames of a clip."""

import itertools

import numpy as np
from jaxtyping import Bool, Float32, UInt8

from worldmodel.core.spec import Action
from worldmodel.recipes.platformer.physics import HERO_WIDTH, LIVES, START, WALK, is_free, is_supported
from worldmodel.recipes.platformer.reader import ILLEGIBLE, Reading, read

# Wrong pixels of scenery that are let pass: an eighth of a tile.
MOST_STRAY = 32
# A coin is taken from no further than this, in pixels.
COIN_REACH = 20


def rules(
    frames: UInt8[np.ndarray, "time 1 height width 3"], actions: Float32[np.ndarray, "time-1 1 controls"]
) -> dict[str, Bool[np.ndarray, " time-1"]]:
    pairs = itertools.pairwise(map(read, frames[:, 0]))
    held = [_kept(before, action, after) for (before, after), action in zip(pairs, actions[:, 0], strict=True)]
    return {name: np.array([each[name] for each in held]) for name in held[0]}


def _kept(before: Reading, action: Action, after: Reading) -> dict[str, bool]:
    _, down, left, right, jump = (bool(each > 0.5) for each in action)
    is_new = before.is_ending and not after.is_ending
    goes_on = not (before.is_ending or after.is_ending or {before.pose, after.pose} & {None, "burst"})
    is_standing = before.pose in ("stand", "duck")
    wanted = before.x + WALK * (right - left)
    is_held = (down and is_standing) or wanted < before.camera or not is_free(wanted, before.y)
    takes_off = jump and is_standing and is_supported(after.x, before.y) and is_free(after.x, before.y - 1)
    dies = after.pose == "burst" and before.pose not in ("burst", None)
    is_by_a_coin = any(
        max(abs(after.x + HERO_WIDTH // 2 - x - 8), abs(after.y - y)) <= COIN_REACH for x, y in START.coins
    )
    gained = after.collected - before.collected
    held = {
        "there is one whole hero": after.pose is not None,
        "the scenery is the level's": after.stray <= MOST_STRAY
        and (is_new or 0 <= after.camera - before.camera <= WALK),
        "the hero keeps out of walls": after.pose is None or is_free(after.x, after.y),
        "stands only on something": after.pose not in ("stand", "duck") or is_supported(after.x, after.y),
        "walks the way the stick points": not goes_on or after.x == (before.x if is_held else wanted),
        "jumps when told to": not (goes_on and takes_off) or after.y < before.y,
        "lives change legally": ILLEGIBLE != after.lives == (LIVES if is_new else before.lives - dies),
        "coins are counted legally": after.collected != ILLEGIBLE
        and (after.collected == 0 if is_new else gained == 0 or (gained in (1, 2) and is_by_a_coin)),
    }
    return {name: each or after.is_ending for name, each in held.items()}
