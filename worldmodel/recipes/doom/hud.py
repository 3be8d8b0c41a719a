"""The count of shells. Doom's own status bar can't be read at 128×96."""

import numpy as np

# Of the stored picture: the panel's size, in its bottom left corner, and the side of one dot of a digit.
PANEL_HEIGHT, PANEL_WIDTH, DOT = 16, 24, 2
PANEL, INK = (24, 20, 20), (255, 214, 64)
# Five rows of three dots each.
DIGITS = (
    "### # # # # # # ###",
    " #  ##   #   #  ###",
    "###   # ### #   ###",
    "###   #  ##   # ###",
    "# # # # ###   #   #",
    "### #   ###   # ###",
    "### #   ### # # ###",
    "###   #   #   #   #",
    "### # # ### # # ###",
    "### # # ###   # ###",
)
DOTS = np.array([[dot == "#" for dot in f"{digit} "] for digit in DIGITS]).reshape(10, 5, 4)


def panel(ammo: int) -> np.ndarray:
    lit = np.concatenate([DOTS[int(digit)] for digit in f"{ammo:02}"], axis=1).repeat(DOT, 0).repeat(DOT, 1)
    lit = np.pad(lit, ((3, PANEL_HEIGHT - 3 - lit.shape[0]), (5, PANEL_WIDTH - 5 - lit.shape[1])))
    return np.where(lit[..., None], INK, PANEL).astype(np.uint8)


def with_ammo(picture: np.ndarray, ammo: int, scale: int) -> np.ndarray:
    """`picture` is `scale` times the stored size."""
    shown = picture.copy()
    shown[-scale * PANEL_HEIGHT :, : scale * PANEL_WIDTH] = panel(ammo).repeat(scale, 0).repeat(scale, 1)
    return shown
