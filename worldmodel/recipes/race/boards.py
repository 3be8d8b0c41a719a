"""What a view of the grand prix shows over the road: its laps and place, the countdown and the winner's flag."""

import numpy as np

from worldmodel.recipes.race.camera import WIDTH, Canvas
from worldmodel.recipes.race.grand_prix import LAPS, GrandPrix
from worldmodel.recipes.race.palette import Palette

Box = tuple[float, float, float, float]

DIGITS = {1: ".#. ##. .#. .#. ###", 2: "### ..# ### #.. ###", 3: "### ..# ### ..# ###"}
LAP_LAMPS: list[Box] = [(4 + 12 * lap, 4, 12 + 12 * lap, 12) for lap in range(LAPS)]
PLACE: Box = (WIDTH - 20, 0, WIDTH, 28)
COUNTDOWN: Box = (WIDTH / 2 - 14, 0, WIDTH / 2 + 14, 40)
FLAG: Box = (WIDTH / 2 - 32, 0, WIDTH / 2 + 32, 24)
MARGIN, SQUARE = 4, 8


def draw(canvas: Canvas, race: GrandPrix, player: int, palette: Palette) -> None:
    own = race.standings[player]
    canvas.box(0, 0, LAP_LAMPS[-1][2] + MARGIN, LAP_LAMPS[-1][3] + MARGIN, palette.panel)
    for lap, lamp in enumerate(LAP_LAMPS):
        canvas.box(*lamp, palette.throttle if lap < own.laps else palette.unlit)
    _digit(canvas, own.place, PLACE, palette)
    if race.countdown:
        _digit(canvas, race.countdown, COUNTDOWN, palette)
    if own.has_won:
        squares = np.indices((int(FLAG[3]) // SQUARE, int(FLAG[2] - FLAG[0]) // SQUARE)).sum(axis=0) % 2
        canvas.box(*FLAG, palette.panel)
        _cells(canvas, squares, FLAG, palette)


def _digit(canvas: Canvas, digit: int, board: Box, palette: Palette) -> None:
    canvas.box(*board, palette.panel)
    lit = np.array([[*row] for row in DIGITS[digit].split()]) == "#"
    _cells(canvas, lit, (board[0] + MARGIN, board[1] + MARGIN, board[2] - MARGIN, board[3] - MARGIN), palette)


def _cells(canvas: Canvas, lit: np.ndarray, box: Box, palette: Palette) -> None:
    across, down = (np.linspace(box[at], box[at + 2], lit.shape[1 - at] + 1).tolist() for at in (0, 1))
    for row, column in np.argwhere(lit):
        canvas.box(across[column], down[row], across[column + 1], down[row + 1], palette.white.light)
