"""Our own Doom level, built as a WAD that uses Freedoom's art.

A small model can only stay in a place that it can recognise, so every wall differs, the textures are magnified
until they survive 128×96, and nothing moves by chance.
"""

import math
import struct
from collections.abc import Sequence

# Its editor number, x and y.
Thing = tuple[int, int, int]

RADIUS = 400
HEIGHT = 256
# A ledge too high to climb runs along the walls, so that no view is filled by one flat colour.
FLOOR_RADIUS = 344
LEDGE_HEIGHT = 28
PLAYER_RADIUS = 44

# Texture, and how many map units one of its pixels covers, across and down.
WALLS = (
    ("DRFRONT", 2.4, 2.0),
    ("SILVER2", 4.8, 4.0),
    ("BRICKLIT", 4.8, 2.6),
    ("DOOR3", 4.8, 3.6),
    ("AQSECT11", 4.8, 4.0),
    ("GRAYTALG", 2.4, 4.0),
    ("SKINCUT", 3.0, 2.0),
    ("MODWALL3", 2.4, 2.0),
)
# Texture, centre x, centre y, half the side.
PILLARS = (("REDWALL1", 104, 72, 22), ("DOKGRIR", -112, -56, 22))

# The player stops within a few frames and the view doesn't bob, so that a picture and an action settle the next
# picture. The gun's cycle is a whole number of frames, and it leaves no random marks.
ACTORS = f"""
ACTOR Visitor : DoomPlayer {{
  Radius {PLAYER_RADIUS}
  Player.ForwardMove 5.0
  Player.SideMove 4.5
  Player.ViewHeight 72
  Height 88
  Player.StartItem "SaluteGun"
  States {{
  Spawn:
    PLAY A 1 A_ScaleVelocity(0.4)
    Loop
  See:
    PLAY A 1 A_ScaleVelocity(0.4)
    Loop
  Missile:
  Melee:
    PLAY A 1
    Goto Spawn
  }}
}}
ACTOR SaluteGun : Weapon {{
  +WEAPON.DONTBOB
  States {{
  Select:
    SHTG A 0 A_Raise
    Loop
  Deselect:
    SHTG A 0 A_Lower
    Loop
  Ready:
    SHTG A 1 A_WeaponReady
    Loop
  Fire:
    SHTG A 4 A_GunFlash
    SHTG B 2
    SHTG C 2
    SHTG B 2
    SHTG A 2
    Goto Ready
  Flash:
    SHTF A 2 Bright A_Light1
    SHTF B 2 Bright A_Light2
    Goto LightDone
  }}
}}
"""

MAP_INFO = """
gameinfo { playerclasses = "%s" }
map MAP01 "Courtyard" { sky1 = "P-SKY2", 0 aircontrol = 1 }
"""


def is_free(x: float, y: float, margin: float) -> bool:
    """Whether a player could stand here, with `margin` to spare."""
    # Doom's players are squares, so a slanted wall stops them sooner.
    inside = math.hypot(x, y) < FLOOR_RADIUS * math.cos(math.pi / len(WALLS)) - 1.4 * PLAYER_RADIUS - margin
    return inside and all(
        max(abs(x - centre_x), abs(y - centre_y)) > half + PLAYER_RADIUS + margin
        for _, centre_x, centre_y, half in PILLARS
    )


def _block(kind: str, **fields: object) -> str:
    return kind + " { " + " ".join(f"{name} = {value};" for name, value in fields.items()) + " }"


def _octagon(radius: float) -> list[tuple[float, float]]:
    angles = [-2 * math.pi * (corner + 0.5) / len(WALLS) for corner in range(len(WALLS))]
    return [(radius * math.cos(angle), radius * math.sin(angle)) for angle in angles]


def _text_map(things: Sequence[Thing]) -> str:
    """The level in UDMF. A line faces its right-hand side, so rooms go clockwise and pillars the other way."""
    floor, ledge = 0, 1
    vertices, lines, sides = [], [], []

    def loop(corners: list[tuple[float, float]], faces: list[dict[str, object]], behind: int | None = None) -> None:
        first = len(vertices)
        for corner, ((x, y), face) in enumerate(zip(corners, faces, strict=True)):
            ends = dict(v1=first + corner, v2=first + (corner + 1) % len(corners))
            back = {} if behind is None else dict(twosided="true", sideback=len(sides) + 1)
            vertices.append(_block("vertex", x=float(round(x)), y=float(round(y))))
            lines.append(_block("linedef", **ends, sidefront=len(sides), blocking="true", **back))
            sides.append(_block("sidedef", **face))
            if behind is not None:
                sides.append(_block("sidedef", sector=behind))

    def wall(sector: int, texture: str, across: float, down: float) -> dict[str, object]:
        return dict(sector=sector, texturemiddle=f'"{texture}"', scalex_mid=1 / across, scaley_mid=1 / down)

    def sector(height: int, texture: str) -> str:
        ground = dict(heightfloor=height, texturefloor=f'"{texture}"', xscalefloor=0.2, yscalefloor=0.2)
        return _block("sector", **ground, heightceiling=HEIGHT, textureceiling='"F_SKY1"', lightlevel=224)

    loop(_octagon(RADIUS), [wall(ledge, *look) for look in WALLS])
    riser: dict[str, object] = dict(sector=floor, texturebottom='"AQRUST05"', scalex_bottom=0.25, scaley_bottom=0.25)
    loop(_octagon(FLOOR_RADIUS), [riser] * len(WALLS), behind=ledge)
    for texture, x, y, half in PILLARS:
        square = [(x - half, y - half), (x + half, y - half), (x + half, y + half), (x - half, y + half)]
        loop([(float(x), float(y)) for x, y in square], [wall(floor, texture, 3.0, 4.0)] * 4)
    skills = {f"skill{n}": "true" for n in range(1, 6)}
    placed = [
        _block("thing", x=float(x), y=float(y), type=kind, single="true", **skills)
        for kind, x, y in [(1, 0, 0), *things]
    ]
    sectors = [sector(0, "DOGLDIR"), sector(LEDGE_HEIGHT, "FLAT23")]
    return "\n".join(['namespace = "zdoom";', *vertices, *lines, *sides, *sectors, *placed])


def wad(actors: str = "", player: str = "Visitor", things: Sequence[Thing] = ()) -> bytes:
    lumps = {"DECORATE": ACTORS + actors, "MAPINFO": MAP_INFO % player}
    lumps |= {"MAP01": "", "TEXTMAP": _text_map(things), "ENDMAP": ""}
    header_size, body, directory = 12, b"", b""
    for name, text in lumps.items():
        directory += struct.pack("<ii8s", header_size + len(body), len(text), name.encode())
        body += text.encode("ascii")
    return struct.pack("<4sii", b"PWAD", len(lumps), header_size + len(body)) + body + directory
