"""The room's picture, rate and controls."""

from worldmodel.core.spec import Spec

SPEC = Spec(256, 256, players=1, fps=15, controls=("up", "down", "left", "right", "jump"))
