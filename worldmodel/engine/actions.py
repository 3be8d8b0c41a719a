"""What an engine takes as an action. One wild number would stay in a world's state, and spoil every later frame."""

import functools
import itertools
from typing import Any, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float32

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Spec
from worldmodel.engine.config import ModelConfig

# A mouse can always be moved further than it was in the recordings, but a model is shown this many times that at most.
FURTHEST_MOVEMENT = 64

Values = TypeVar("Values", np.ndarray, jax.Array)


def checked(spec: Spec, actions: ArrayLike, leading: tuple[int, ...]) -> Any:
    """As float32 `[*leading, players, controls]`. A JAX array's values are left to `tamed`: reading them would wait."""
    array, shape = as_array(actions), (*leading, spec.players, len(spec.controls))
    is_zero = isinstance(array, np.ndarray) and array.ndim == 0 and array.item() == 0
    if (
        array.dtype.kind not in "biuf"
        or array.ndim > len(shape)
        # One number for several controls would press them all. 0 presses none.
        or ((array.shape[-1:] or (1,)) != shape[-1:] and not is_zero)
        or any(given not in (1, wanted) for given, wanted in zip(array.shape[::-1], shape[::-1], strict=False))
    ):
        raise UserError(
            f"Actions must be numbers that broadcast to {list(shape)}, with one for each control. Got {array.dtype} "
            f"{list(array.shape)}. The controls are {', '.join(spec.controls)}, and spec.action(...) makes an action "
            "by name."
        )
    if isinstance(array, np.ndarray):
        _require_plausible(spec, np.broadcast_to(array, shape).reshape(-1, shape[-1]))
    return array.__array_namespace__().broadcast_to(array.astype(np.float32), shape)


def _require_plausible(spec: Spec, actions: np.ndarray) -> None:
    """A range is only what was seen in play, so a value just past it is no mistake."""
    if not np.isfinite(actions).all():
        raise UserError("An action is not a finite number, and would spoil every later frame.")
    low, high = _limits(spec)
    for row, column in np.argwhere((actions < 2 * low - high) | (actions > 2 * high - low))[:1]:
        control = spec.control_details[column]
        raise UserError(
            f"Control {control.name!r} goes from {control.low:g} to {control.high:g}, not to {actions[row, column]:g}."
        )


def clipped(spec: Spec, actions: Values) -> Values:
    """Each control within its limits, and at rest if it is NaN. What was within them keeps its gradient."""
    xp: Any = actions.__array_namespace__()
    low, high = _limits(spec)
    held = xp.where(actions < low, low, xp.where(actions > high, high, actions))
    return xp.where(xp.isnan(actions), spec.action(), held)


def as_trained(config: ModelConfig, actions: jax.Array) -> jax.Array:
    """`clipped`, and without the chords that the networks never saw."""
    actions, controls = clipped(config.spec, actions), config.spec.controls
    for first, pairs in itertools.groupby(config.exclusive, key=lambda pair: pair[0]):
        at, yields = controls.index(first), np.isin(controls, [second for _, second in pairs])
        actions *= 1 - actions[..., at : at + 1] * yields.astype(np.float32)
    return actions


@functools.cache
def _limits(spec: Spec) -> Float32[np.ndarray, "2 controls"]:
    low, high = np.array([(control.low, control.high) for control in spec.control_details], np.float32).T
    furthest = FURTHEST_MOVEMENT * (high - low)
    return np.where(spec.is_movement, [low - furthest, high + furthest], [low, high])


def as_array(values: ArrayLike) -> Any:
    """Device arrays and tracers stay as they are, so that the engine can run inside a caller's `jit`."""
    try:
        return values if isinstance(values, jax.Array) else np.asarray(values)
    except ValueError as error:
        raise UserError(f"That is not an array of one shape: {error}") from error
