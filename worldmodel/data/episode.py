"""An episode, and what a store asks of one."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float32, UInt8

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Spec
from worldmodel.data.variables import require_values

# A value may pass its control's range by this share of it, as -32768 / 32767 does, and is stored as the range's end.
ROUNDING = 0.005
# The last is safetensors' own.
TAKEN_NAMES = ("frames", "actions", "__metadata__")


@dataclasses.dataclass(frozen=True, eq=False)
class Episode:
    """`actions[t]` is what the players did on seeing `frames[t]`, and it leads to `frames[t + 1]`.

    An extra is text, such as a caption, or an array with a row for each frame or each action, such as rewards.
    """

    frames: UInt8[np.ndarray, "time players height width 3"]
    actions: Float32[np.ndarray, "time-1 players controls"]
    extras: Mapping[str, np.ndarray | str] = dataclasses.field(default_factory=dict)


def checked(episode: Episode, spec: Spec, name: str) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Its arrays and its texts, as they are stored. `name` is for the messages."""
    try:
        frames, actions = np.asarray(episode.frames), np.asarray(episode.actions, np.float32)
        notes = {key: extra for key, extra in episode.extras.items() if isinstance(extra, str)}
        extras = {key: np.asarray(extra) for key, extra in episode.extras.items() if key not in notes}
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{name} must be an Episode, of arrays and a dictionary of extras ({error}).") from error
    if frames.dtype != np.uint8 or frames.shape[1:] != spec.frame_shape or not len(frames):
        raise UserError(
            f"{name} has {frames.dtype} frames of shape {list(frames.shape)}. "
            f"The spec asks for uint8 {['time', *spec.frame_shape]}, with at least one frame."
        )
    expected = (len(frames) - 1, spec.players, len(spec.controls))
    if actions.shape != expected:
        raise UserError(
            f"{name} has {len(frames)} frames and actions of shape {list(actions.shape)}. "
            f"One action leads from each frame to the next, so the shape must be {list(expected)}."
        )
    for key in episode.extras:
        if not isinstance(key, str) or key in TAKEN_NAMES:
            raise UserError(f"{name} has an extra named {key!r}. Give it another name.")
    for key, extra in extras.items():
        is_storable = extra.dtype.kind in "biuf" and extra.itemsize <= 8
        if not is_storable or extra.shape[:1] not in ((len(frames),), (len(actions),)):
            raise UserError(f"{name}: extra {key!r} must be text, or numbers with a row for each frame or action.")
    for variable in spec.variable_details:
        require_values(extras, variable, len(frames), spec.players, name)
    return {"frames": frames, "actions": _in_range(actions, spec, name), **extras}, notes


def _in_range(actions: np.ndarray, spec: Spec, name: str) -> np.ndarray:
    if not np.isfinite(actions).all():
        raise UserError(f"{name} has an action that is not a finite number. Use the control's rest value for a gap.")
    low, high = np.array([(control.low, control.high) for control in spec.control_details]).T
    # A mouse can always be moved further.
    kept = np.where(spec.is_movement, actions, np.clip(actions, low, high)).astype(np.float32)
    for step, player, index in np.argwhere(np.abs(actions - kept) > ROUNDING * (high - low))[:1]:
        control = spec.control_details[index]
        raise UserError(
            f"{name} has {actions[step, player, index]:g} for {control.name!r} in action {step}, and that "
            f"{control.kind} goes from {control.low:g} to {control.high:g}. Scale the values, or give their range, "
            f"as in Control({control.name!r}, 'stick', low, high, rest)."
        )
    return kept
