"""The courtyard as a shooting range: barrels that burst and stay gone, shells that run out, and a player who jumps."""

import math
from typing import Any

import numpy as np
import vizdoom

from worldmodel.recipes.doom import courtyard
from worldmodel.recipes.doom.spec import BARRELS, SHELLS

BARREL_RADIUS, EDITOR_NUMBER = 34, 15000

# A barrel is yellow, like nothing else in the room. It is taller than it looks, so that a shot in mid-jump hits it too,
# and nobody lands on it. It goes at once, and leaves a blast that hurts nobody. The gun has the courtyard's cycle, with
# one pellet that flies straight. The player's brakes spare a jump.
ACTORS = f"""
ACTOR Keg {EDITOR_NUMBER} {{
  Health 1
  Radius {BARREL_RADIUS}
  Height 200
  Scale 3.2
  Translation "0:255=%[0.55,0.35,0.0]:[2.0,2.0,0.0]"
  +SOLID +SHOOTABLE +NOBLOOD +DONTTHRUST
  States {{
  Spawn:
    BAR1 A -1 Bright
    Stop
  Death:
    TNT1 A 0 A_SpawnItemEx("Blast")
    Stop
  }}
}}
ACTOR Blast {{
  Scale 3.2
  +NOBLOCKMAP +NOGRAVITY
  States {{
  Spawn:
    BEXP CDE 4 Bright
    Stop
  }}
}}
ACTOR NoPuff {{
  +NOBLOCKMAP +NOGRAVITY
  States {{
  Spawn:
    TNT1 A 1
    Stop
  }}
}}
ACTOR RangeGun : SaluteGun {{
  Weapon.AmmoType "Shell"
  Weapon.AmmoUse 1
  +WEAPON.AMMO_OPTIONAL
  States {{
  Fire:
    SHTG A 0 A_JumpIfNoAmmo("Empty")
    SHTG A 0 A_FireBullets(0, 0, 1, 100, "NoPuff")
    Goto Super::Fire
  Empty:
    SHTG A 2
    Goto Ready
  }}
}}
ACTOR Marksman : Visitor {{
  Player.StartItem "RangeGun"
  Player.StartItem "Shell", {SHELLS}
  States {{
  Spawn:
    PLAY A 1 A_ChangeVelocity(0.4 * velx, 0.4 * vely, velz, CVF_REPLACE)
    Loop
  See:
    PLAY A 1 A_ChangeVelocity(0.4 * velx, 0.4 * vely, velz, CVF_REPLACE)
    Loop
  Missile:
  Melee:
    PLAY A 1
    Goto Spawn
  }}
}}
"""
GAME_VARIABLES = {"x": "POSITION_X", "y": "POSITION_Y", "height": "POSITION_Z", "angle": "ANGLE"}
GAME_VARIABLES["ammo"] = "SELECTED_WEAPON_AMMO"


def wad() -> bytes:
    return courtyard.wad(ACTORS, "Marksman", [(EDITOR_NUMBER, *place) for place in BARRELS.values()])


def is_free(x: float, y: float, margin: float) -> bool:
    reach = BARREL_RADIUS + courtyard.PLAYER_RADIUS + margin
    return courtyard.is_free(x, y, margin) and all(max(abs(x - a), abs(y - b)) > reach for a, b in BARRELS.values())


def variables(game: Any, state: Any) -> dict[str, float]:
    standing = {(each.position_x, each.position_y) for each in state.objects if each.name == "Keg"}
    known = {name: game.get_game_variable(getattr(vizdoom.GameVariable, its)) for name, its in GAME_VARIABLES.items()}
    return known | {name: float(place in standing) for name, place in BARRELS.items()}


def bearing(known: dict[str, Any], barrel: str) -> Any:
    """In degrees, from where the player looks to that barrel. Left is above zero."""
    x, y = BARRELS[barrel]
    return (np.arctan2(y - known["y"], x - known["x"]) * 180 / math.pi - known["angle"] + 180) % 360 - 180
