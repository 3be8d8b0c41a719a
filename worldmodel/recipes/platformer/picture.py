"""Draws a state."""

import functools

import numpy as np

from worldmodel.pictures import Picture
from worldmodel.recipes.platformer import art
from worldmodel.recipes.platformer.level import HEIGHT, HUD_ROWS, SPEC, TILE, WIDTH, places_of, tile_at
from worldmodel.recipes.platformer.physics import ENDING_FRAMES, WALK, State

# The HUD's row, and the columns at which its hearts, its words, its score and its count of coins begin.
HUD_TOP, HEARTS_AT, WORDS_AT, SCORE_AT, COUNT_AT, LETTER = 10, 8, 92, 192, 232, 8
WORDS = {"won": "YOU WIN!!", "lost": "GAME OVER"}


def _stamp(numbers: np.ndarray, sprite: np.ndarray, x: int, y: int) -> None:
    under = numbers[max(y, 0) : max(y + len(sprite), 0), max(x, 0) : max(x + sprite.shape[1], 0)]
    shown = sprite[max(-y, 0) :, max(-x, 0) :][: len(under), : under.shape[1]]
    np.copyto(under, shown, where=shown != art.CLEAR)


@functools.cache
def scenery() -> np.ndarray:
    numbers = np.full((HEIGHT, WIDTH), art.number("s"), np.uint8)
    for tile, sprite in art.TILES.items():
        for x, y in places_of(tile):
            topmost = {"#": art.GRASS, "~": art.WAVES}.get(tile, sprite)
            _stamp(numbers, sprite if tile_at(x, y - TILE) == tile else topmost, x, y)
    return numbers


def _hero(state: State) -> np.ndarray | None:
    if state.pose == "burst":
        return art.BURSTS[state.frames]
    if state.pose == "climb":
        return art.CLIMB[:, :: 1 if state.y // 8 % 2 else -1]
    walking = art.STRIDE if state.x // WALK % 2 else art.STAND
    sprite = {"stand": walking, "duck": art.DUCK, "air": art.AIR, "float": art.FLOAT, "won": art.STAND}.get(state.pose)
    return None if sprite is None else sprite[:, :: state.facing]


def render(state: State) -> Picture:
    numbers = np.full((SPEC.height, SPEC.width), art.number("n"), np.uint8)
    if state.is_ending and state.frames >= ENDING_FRAMES:
        # The curtain. Its dots count the frames.
        for dot in range(state.frames - ENDING_FRAMES + 1):
            _stamp(numbers, art.COIN, 104 + TILE * dot, 120)
        return art.PALETTE[numbers]
    scene = numbers[HUD_ROWS:]
    scene[:] = scenery()[:, state.camera : state.camera + SPEC.width]
    for x, y in state.coins:
        _stamp(scene, art.COIN, x - state.camera, y)
    for x, y, heading, squashed in state.slimes:
        _stamp(scene, art.SQUASHED if squashed else art.SLIME[:, ::-heading], x - state.camera, y)
    if (hero := _hero(state)) is not None:
        _stamp(scene, hero, state.x - state.camera, state.y)
    lives, coins, score = state.hud
    for life in range(lives):
        _stamp(numbers, art.HEART, HEARTS_AT + TILE * life, HUD_TOP)
    _stamp(numbers, art.COIN, COUNT_AT - TILE, HUD_TOP - 4)
    _stamp(numbers, art.STAR, SCORE_AT - 14, HUD_TOP)
    words = WORDS.get(state.pose, "")[: state.frames + 1]
    for left, text in ((COUNT_AT, f"{coins:02}"), (SCORE_AT, f"{score:02}"), (WORDS_AT, words)):
        for place, character in enumerate(text):
            _stamp(numbers, art.GLYPHS[character], left + LETTER * place, HUD_TOP)
    return art.PALETTE.take(numbers, axis=0)
