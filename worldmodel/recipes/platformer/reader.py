"""Reads the game from one picture, by its exact colours. A model that draws with its palette has no others."""

import functools
from typing import NamedTuple

import numpy as np

from worldmodel.pictures import Picture
from worldmodel.recipes.platformer import art
from worldmodel.recipes.platformer.level import HUD_ROWS, SPEC, TILE, WIDTH
from worldmodel.recipes.platformer.physics import LIVES, START, WALK
from worldmodel.recipes.platformer.picture import COUNT_AT, HEARTS_AT, HUD_TOP, LETTER, SCORE_AT, WORDS_AT, scenery

ILLEGIBLE = -1
# Pixels that may be wrong in a sprite that still counts as whole.
SMUDGE = 8
ORANGE, YELLOW, PURPLE, WHITE, RED, NIGHT = map(art.number, "oypwrn")
POSES = {"stand": [art.STAND, art.STRIDE], "duck": [art.DUCK], "air": [art.AIR], "climb": [art.CLIMB]}
POSES |= {"float": [art.FLOAT], "burst": art.BURSTS}


class Reading(NamedTuple):
    is_ending: bool
    camera: int
    stray: int
    """Pixels that are neither the level's scenery nor of a colour that sprites have."""
    pose: str | None
    """None unless there is one whole hero."""
    x: int
    y: int
    """In the level."""
    lives: int
    collected: int
    score: int
    coins: frozenset[tuple[int, int]]
    """Those that are in view."""
    slimes: tuple[tuple[int, int], ...]
    """Those that are alive, and not behind anything."""


def read(view: Picture) -> Reading:
    # No two of the game's colours have the same sum of red and green, even as it wraps round.
    by_sum = np.full(256, art.CLEAR, np.uint8)
    by_sum[art.PALETTE[:, 0] + art.PALETTE[:, 1]] = range(len(art.PALETTE))
    numbers = by_sum.take(view[..., 0] + view[..., 1])
    hud, scene = numbers[:HUD_ROWS], numbers[HUD_ROWS:]
    is_ending = (scene == NIGHT).mean() > 0.5 or (hud[:, WORDS_AT : WORDS_AT + LETTER] == WHITE).any()
    camera = WALK * int((_glimpses() != scene[::8, ::4]).sum(axis=(1, 2)).argmin())
    stray = ~np.isin(scene[scene != scenery()[:, camera : camera + SPEC.width]], (ORANGE, YELLOW, PURPLE, WHITE, NIGHT))
    pose, x, y = _hero(scene)
    counts = _lives(hud), _count(hud, COUNT_AT), _count(hud, SCORE_AT)
    things = _coins(scene, camera), _slimes(scene, camera)
    return Reading(bool(is_ending), camera, int(stray.sum()), pose, camera + x, y, *counts, *things)


def _coins(scene: np.ndarray, camera: int) -> frozenset[tuple[int, int]]:
    def is_there(x: int, y: int) -> bool:
        under = scene[y : y + TILE, x : x + TILE]
        return (
            x >= 0 and under.shape == art.COIN.shape and ((under != art.COIN) & (art.COIN != art.CLEAR)).sum() <= SMUDGE
        )

    return frozenset((x, y) for x, y in START.coins if is_there(x - camera, y))


def _slimes(scene: np.ndarray, camera: int) -> tuple[tuple[int, int], ...]:
    """By their bodies' widest row that a squashed one lacks."""
    found = []
    for y in {slime.y for slime in START.slimes}:
        is_body = np.isin(scene[y + 10], (PURPLE, WHITE)) & (scene[y + TILE - 1] == PURPLE)
        runs = np.flatnonzero(np.diff(is_body, prepend=False, append=False)).reshape(-1, 2)
        found += [(camera + int(left), y) for left, right in runs if right - left == TILE]
    return tuple(found)


@functools.cache
def _glimpses() -> np.ndarray:
    """A few pixels of the scenery from each place of the camera."""
    return np.stack([scenery()[::8, at : at + SPEC.width : 4] for at in range(0, WIDTH - SPEC.width + 1, WALK)])


def _hero(scene: np.ndarray) -> tuple[str | None, int, int]:
    orange, padded = np.argwhere(scene == ORANGE), np.pad(scene, TILE)
    if not len(orange) or (np.ptp(orange, axis=0) >= TILE).any():
        return None, 0, 0
    fits = []
    for pose, sprites in POSES.items():
        for sprite in (each[:, ::facing] for each in sprites for facing in (1, -1)):
            y, x = orange.min(axis=0) - np.argwhere(sprite == ORANGE).min(axis=0)
            under = padded[TILE + y :, TILE + x :][: len(sprite), : sprite.shape[1]]
            wrong = np.where(sprite == art.CLEAR, under == ORANGE, under != sprite).sum()
            fits.append((wrong, pose, int(x), int(y)))
    wrong, pose, x, y = min(fits)
    return pose if wrong <= SMUDGE else None, x, y


def _shows(hud: np.ndarray, sprite: np.ndarray, left: int) -> bool:
    under = hud[HUD_TOP:, left:][: len(sprite), : sprite.shape[1]]
    return bool((under == np.where(sprite == art.CLEAR, NIGHT, sprite)).all())


def _lives(hud: np.ndarray) -> int:
    hearts = [_shows(hud, art.HEART, HEARTS_AT + TILE * life) for life in range(LIVES)]
    is_clean = (hud == RED).sum() == sum(hearts) * (art.HEART == RED).sum() and hearts == sorted(hearts, reverse=True)
    return sum(hearts) if is_clean else ILLEGIBLE


def _count(hud: np.ndarray, left: int) -> int:
    digits = [each for at in (0, LETTER) for each in "0123456789" if _shows(hud, art.GLYPHS[each], left + at)]
    return int("".join(digits)) if len(digits) == 2 else ILLEGIBLE
