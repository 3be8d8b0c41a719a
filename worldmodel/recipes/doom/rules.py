"""The rules of the level `barrels`, as `eval` reads them from the frames of a clip."""

import numpy as np
from jaxtyping import Bool, Float32, Int, UInt8

from worldmodel.core.event import Event
from worldmodel.recipes.doom import hud
from worldmodel.recipes.doom.spec import BARRELS_SPEC, SHELLS

Views = UInt8[np.ndarray, "time height width 3"]
ILLEGIBLE = -1
# A count is legible if the panel is at most this share as far from it as from any other.
CLEARLY = 0.7
RELOAD_FRAMES = 6
# Rows in which neither the sky nor the muzzle's flash can pass for a barrel, and columns either side of the middle.
ROWS, SIGHTS, NEAR_MISS = np.s_[36:60], 3, 24
# Of a barrel's pixels in those: so many in a column show one, and it has gone when this share is left.
FEWEST_PIXELS, LEFT_OF_IT = 3, 0.3
SIDEWAYS = [name.endswith(("left", "right")) for name in BARRELS_SPEC.controls]
MOVES = [name != "fire" for name in BARRELS_SPEC.controls]


def shells_shown(views: Views) -> Int[np.ndarray, " time"]:
    panels = views[:, None, -hud.PANEL_HEIGHT :, : hud.PANEL_WIDTH, 1].astype(np.float32)
    distances = np.square(panels - [hud.panel(count)[..., 1] for count in range(SHELLS + 1)]).sum(axis=(2, 3))
    nearest, second = np.sort(distances, axis=1)[:, :2].T
    return np.where(nearest < CLEARLY * second, distances.argmin(axis=1), ILLEGIBLE)


def is_barrel(views: np.ndarray) -> Bool[np.ndarray, "..."]:
    """By its yellow, which the count of shells has too."""
    red, green, blue = np.moveaxis(views.astype(np.int16), -1, 0)
    is_yellow = (red > 130) & (green > 0.7 * red) & (blue < 0.35 * green)
    is_yellow[..., -hud.PANEL_HEIGHT :, : hud.PANEL_WIDTH] = False
    return is_yellow


def rules(
    frames: UInt8[np.ndarray, "time 1 height width 3"], actions: Float32[np.ndarray, "time-1 1 controls"]
) -> dict[str, np.ndarray | Event]:
    views, keys = frames[:, 0], actions[:, 0] > 0.5
    shells, fires = shells_shown(views), keys[:, BARRELS_SPEC.controls.index("fire")]
    is_legible = (shells[1:] != ILLEGIBLE) & (shells[:-1] != ILLEGIBLE)
    shots = is_legible & (np.diff(shells) == -1)
    # A shot from before the clip may still be reloading.
    is_reloading = np.convolve(shots, np.arange(RELOAD_FRAMES) > 0)[: len(shots)] | (
        np.arange(len(shots)) < RELOAD_FRAMES
    )
    may_shoot = fires & (shells[:-1] > 0)

    columns, middle = is_barrel(views)[:, ROWS].sum(axis=1), views.shape[2] // 2
    sights, near = (columns[:, middle - reach : middle + reach] for reach in (SIGHTS, NEAR_MISS))
    is_still = ~keys[:, MOVES].any(axis=1)
    is_steady = ~keys[:, SIDEWAYS].any(axis=1)
    is_aimed = (sights[:-1] >= FEWEST_PIXELS).all(axis=1)
    has_gone = (sights[1:].sum(axis=1) < LEFT_OF_IT * sights[:-1].sum(axis=1)) & (sights[:-1] >= FEWEST_PIXELS).any(
        axis=1
    )
    return {
        "shells are counted legally": is_legible & np.isin(np.diff(shells), (0, -1)),
        "shots": Event(may_shoot & ~is_reloading, shots, may_shoot & (np.arange(len(shots)) < RELOAD_FRAMES)),
        # Whoever moves also loses sight of barrels. After a shot the gun hides them, and a blast is yellow too.
        "barrels burst": Event(
            shots & is_aimed & is_steady, has_gone & ~is_reloading, ~is_still | (shots & near[:-1].any(axis=1))
        ),
    }
