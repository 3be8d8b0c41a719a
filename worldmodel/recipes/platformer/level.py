"""The level, as a map of tiles."""

from worldmodel.core.spec import Spec

SPEC = Spec(256, 256, 1, 15, ("up", "down", "left", "right", "jump"), variables=("lives", "coins", "score"))
TILE, HUD_ROWS = 16, 32

# Ground is #, a block B, a ladder H, a coin o, spikes ^, water ~, a slime s and the flag's pole |. The rest is scenery.
MAP = (
    "                                                                                ",
    "   ()             ()                    ()                ()                    ",
    "           ()                 ()                  ()                ()          ",
    "                                                                                ",
    "                                                                                ",
    "                                    o o o                                       ",
    "                                  HBBBBBBB                                      ",
    "            oo                    H                      oo                 F   ",
    "           BBBBH        o         H            o        BBBBH         o     |   ",
    "      o        H       BBB        H                         H        BB     |   ",
    "         BB    H     B            H           ###    BB     H   o   BBBB    |   ",
    " *       BB  s H  B  B   s   ^  * H   s   B  #####   BB  s  HB     BBBBBB * |   ",
    "###########################~~##############~~######~~##########~~###############",
    "###########################~~##############~~######~~##########~~###############",
)
WIDTH, HEIGHT = TILE * len(MAP[0]), TILE * len(MAP)
SOLID = "#B"


def tile_at(x: int, y: int) -> str:
    """By a pixel of the scene. Above it there is air, and its ends are walls."""
    if not 0 <= x < WIDTH:
        return SOLID[0]
    return MAP[y // TILE][x // TILE] if 0 <= y < HEIGHT else " "


def places_of(tile: str) -> list[tuple[int, int]]:
    """The top left pixel of each."""
    return [(TILE * x, TILE * y) for y, row in enumerate(MAP) for x, each in enumerate(row) if each == tile]
