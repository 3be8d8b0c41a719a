"""The game's rules, as `eval` checks them in the frames of a clip."""

import itertools

import numpy as np
from jaxtyping import Bool, Float32, UInt8

from worldmodel.core.event import Event
from worldmodel.core.spec import Action
from worldmodel.recipes.platformer import physics
from worldmodel.recipes.platformer.level import TILE
from worldmodel.recipes.platformer.physics import CRAWL, WALK, is_free, is_supported
from worldmodel.recipes.platformer.reader import ILLEGIBLE, Reading, read

# Wrong pixels of scenery that are let pass: an eighth of a tile.
MOST_STRAY = 32


def rules(
    frames: UInt8[np.ndarray, "time 1 height width 3"], actions: Float32[np.ndarray, "time-1 1 controls"]
) -> dict[str, Bool[np.ndarray, " time-1"] | Event]:
    pairs = [*itertools.pairwise(map(read, frames[:, 0]))]
    held = [_kept(before, action, after) for (before, after), action in zip(pairs, actions[:, 0], strict=True)]
    return {**_by_name(held), **_events(_by_name([_signs(*pair) for pair in pairs]))}


def _by_name(frames: list[dict[str, bool]]) -> dict[str, np.ndarray]:
    return {name: np.array([each[name] for each in frames]) for name in frames[0]}


def _signs(before: Reading, after: Reading) -> dict[str, bool]:
    x, y, is_falling = after.x, after.y, after.y > before.y
    plays = not before.is_ending and before.pose not in ("burst", None) and after.pose is not None
    # A slime has crawled one way or the other since it was last clear of the hero.
    touches = [[physics.touches_slime(x, y, left + way, top) for way in (-CRAWL, CRAWL)] for left, top in before.slimes]
    meets = plays and any(map(all, touches))
    is_lit = all(ILLEGIBLE not in (each.lives, each.collected, each.score) for each in (before, after))
    coins, points = after.collected - before.collected, after.score - before.score
    other_points = points - physics.COIN_POINTS * coins
    return {
        "hazard": plays and physics.touches_hazard(x, y),
        "bitten": meets and not is_falling,
        "stomps": meets and is_falling,
        "near a slime": any(abs(x - left) < 2 * TILE and abs(y - top) <= TILE for left, top in before.slimes),
        "bursts": after.pose == "burst" and before.pose not in ("burst", None),
        "on a coin": plays and any(physics.touches_coin(x, y, coin) for coin in before.coins),
        "a coin goes": not after.is_ending and any(left >= after.camera for left, _ in before.coins - after.coins),
        "at the flag": plays and physics.touches_flag(x),
        "ends": after.is_ending and not before.is_ending,
        "loses a life": is_lit and after.lives < before.lives,
        "has no lives": is_lit and after.lives == 0 < before.lives,
        "counts a coin": is_lit and coins > 0,
        "scores a slime": is_lit and other_points == physics.SLIME_POINTS,
        "scores the flag": is_lit and other_points == physics.FLAG_POINTS,
    }


def _events(signs: dict[str, np.ndarray]) -> dict[str, Event]:
    def begins(*names: str) -> np.ndarray:
        """A hero who fails to die stays in harm's way, and that is one miss."""
        return np.diff(np.any([signs[name] for name in names], axis=0).astype(int), prepend=0) > 0

    near = signs["near a slime"]
    return {
        "deaths": Event(begins("hazard", "bitten"), signs["bursts"], near),
        "a death costs a life": Event(signs["bursts"], signs["loses a life"], within=2),
        "coins are taken": Event(signs["on a coin"], signs["a coin goes"]),
        "coins are counted": Event(signs["a coin goes"], signs["counts a coin"], within=2),
        "a stomp scores": Event(begins("stomps"), signs["scores a slime"], near, within=2),
        "the flag scores": Event(begins("at the flag"), signs["scores the flag"], within=2),
        "games end": Event(begins("at the flag", "has no lives"), signs["ends"], within=physics.BURST_FRAMES),
    }


def _kept(before: Reading, action: Action, after: Reading) -> dict[str, bool]:
    _, down, left, right, jump = (bool(each > 0.5) for each in action)
    is_new = before.is_ending and not after.is_ending
    goes_on = not (before.is_ending or after.is_ending or {before.pose, after.pose} & {None, "burst"})
    is_standing = before.pose in ("stand", "duck")
    wanted = before.x + WALK * (right - left)
    is_held = (down and is_standing) or wanted < before.camera or not is_free(wanted, before.y)
    takes_off = jump and is_standing and is_supported(after.x, before.y) and is_free(after.x, before.y - 1)
    coins, points = after.collected - before.collected, after.score - before.score
    counts = after.lives, after.collected, after.score
    held = {
        "there is one whole hero": after.pose is not None,
        "the scenery is the level's": after.stray <= MOST_STRAY
        and (is_new or 0 <= after.camera - before.camera <= WALK),
        "the hero keeps out of walls": after.pose is None or is_free(after.x, after.y),
        "stands only on something": after.pose not in ("stand", "duck") or is_supported(after.x, after.y),
        "walks the way the stick points": not goes_on or after.x == (before.x if is_held else wanted),
        "jumps when told to": not (goes_on and takes_off) or after.y < before.y,
        "the HUD is legible": ILLEGIBLE not in counts,
        "counts change legally": counts == physics.START.hud
        if is_new
        else before.lives - after.lives in (0, 1)
        and coins in (0, 1, 2)
        and points - physics.COIN_POINTS * coins in (0, physics.SLIME_POINTS, physics.FLAG_POINTS),
    }
    return {name: each or after.is_ending for name, each in held.items()}
