"""Doom's picture, rate and controls, for code that must not load ViZDoom."""

from worldmodel.core.spec import Spec
from worldmodel.core.variables import Variable

TICS_PER_SECOND = 35
TICS_PER_FRAME = 2

SPEC = Spec(
    height=96,
    width=128,
    players=1,
    fps=TICS_PER_SECOND / TICS_PER_FRAME,
    controls=("forward", "back", "left", "right", "strafe_left", "strafe_right", "fire"),
)

# The level `barrels`, and where each stands: in every second corner, out of the way.
BARRELS = {"barrel_1": (120, 290), "barrel_2": (-290, 120), "barrel_3": (-120, -290), "barrel_4": (290, -120)}
SHELLS = 15
BARRELS_SPEC = Spec(
    SPEC.height,
    SPEC.width,
    SPEC.players,
    SPEC.fps,
    (*SPEC.controls, "jump"),
    [
        *(Variable(name, "position") for name in ("x", "y", "height")),
        Variable("angle", "angle"),
        Variable("ammo"),
        *(Variable(name, "flag", shared=True) for name in BARRELS),
    ],
)
