"""What an engine takes and gives as variables, and how a world comes by its first ones."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from worldmodel.core.errors import UserError
from worldmodel.core.family import Actions, Latents
from worldmodel.core.spec import Spec
from worldmodel.core.tracking import ROWS, VALUE, Tracked, Tracker, Values
from worldmodel.core.variables import Variable
from worldmodel.engine.actions import as_array
from worldmodel.engine.config import Parts
from worldmodel.heads.encoder import Transition


def by_name(spec: Spec, values: Values) -> dict[str, Any]:
    named = zip(spec.variable_details, values.__array_namespace__().moveaxis(values, -1, 0), strict=True)
    return {each.name: column.astype(np.int32) if each.is_whole else column for each, column in named}


def as_values(spec: Spec, given: Mapping[str, ArrayLike] | None, leading: tuple[int, ...]) -> Values:
    """`leading` is the worlds, and any frames. Those that aren't `given` are NaN."""
    if not isinstance(given := {} if given is None else given, Mapping):
        raise UserError(f"variables must be a dictionary, such as {{'lives': 3}}, not {given!r:.40}.")
    if unknown := [name for name in given if name not in spec.variables]:
        has = f"This model has: {', '.join(spec.variables)}." if spec.variables else "This model was trained with none."
        raise UserError(f"There is no variable {unknown[0]!r:.40}. {has}")
    shape = (*leading, spec.players)
    columns = [
        _checked(each, given[each.name], shape) if each.name in given else np.full(shape, np.nan, np.float32)
        for each in spec.variable_details
    ]
    return (jnp if any(isinstance(each, jax.Array) for each in columns) else np).stack(columns, axis=-1)


def _checked(variable: Variable, given: ArrayLike, shape: tuple[int, ...]) -> Any:
    """A JAX array's values are only brought into range, later: reading them would wait."""
    array, about = as_array(given), f"The {variable.kind} {variable.name!r}"
    # Worlds and players, with no frames between them.
    lined_up = array[:, None] if array.ndim == 2 and len(shape) == 3 else array
    sizes = zip(lined_up.shape[::-1], shape[::-1], strict=False)
    if array.dtype.kind not in "biuf" or array.ndim > len(shape) or any(have not in (1, n) for have, n in sizes):
        raise UserError(
            f"{about} must be numbers that broadcast to [worlds, players], which is {[shape[0], shape[-1]]}. "
            f"Got {'text' if array.dtype.kind == 'U' else array.dtype} {list(array.shape)}."
        )
    values = array.__array_namespace__().broadcast_to(lined_up.astype(np.float32), shape)
    if isinstance(values, np.ndarray):
        variable.require_plausible(values)
    return values


def assigned(tracker: Tracker, tracked: Tracked, values: Values) -> Tracked:
    """It is no event of the game, so the last change stays as it was. NaN leaves a variable alone."""
    return tracked.at[..., VALUE, :].set(_or_else(tracker, values, tracked[..., VALUE, :]))


def adjusted(tracker: Tracker, tracked: Tracked, factors_and_sums: Values) -> Tracked:
    return assigned(tracker, tracked, tracked[..., VALUE, :] * factors_and_sums[0] + factors_and_sums[1])


def _or_else(tracker: Tracker, values: Values, others: Values) -> Values:
    values = jnp.where(tracker.shared, values[..., :1, :], values)
    return jnp.where(jnp.isfinite(values), tracker.within_range(values), others)


def with_starts(known: Values, frames: Any, starts: np.ndarray, start_values: Values | None) -> Values:
    """A clip that is all one of the stored starts needs no guess."""
    if start_values is None:
        return known
    xp: Any = jnp if isinstance(known, jax.Array) or isinstance(frames, jax.Array) else np
    for start, values in zip(starts, start_values, strict=True):
        is_it = (frames == start).reshape(len(frames), -1).all(axis=1)
        known = xp.where(is_it[:, None, None, None] & xp.isnan(known), values, known)
    return known


def over_context(parts: Parts, latents: Latents, actions: Actions, keys: PRNGKeyArray, known: Values | None) -> Tracked:
    """The variables in each frame. Those that aren't `known` are read from the pictures.

    Two readings differ by their errors, which would pass for speed or for an event. So a count or a flag is read in
    the last frame alone, and a position in the first, from where the actions move it on.
    """
    model, tracker = parts["variables"], parts["variables"].tracker
    given: Any = jnp.full((*latents.shape[:3], len(tracker)), jnp.nan) if known is None else known
    is_whole = tracker.are("count", "flag")
    read = jnp.where(is_whole, parts["reader"](latents[:, -1]), parts["reader"](latents[:, 0]))

    def follow(carry: tuple[Tracked, Transition], frame: Any) -> tuple[Any, Tracked]:
        (tracked, recent), (action, latent, values) = carry, frame
        moved = model(tracked, action, recent, keys)
        guess = jnp.where(is_whole, read, moved[..., VALUE, :])
        tracked = moved.at[..., :ROWS, :].set(tracker.then(tracked, _or_else(tracker, values, guess)))
        return (tracked, recent.then(action, latent)), tracked

    first = model.as_held(tracker.first(_or_else(tracker, given[:, 0], read)))
    if not actions.shape[1]:
        return first[:, None]
    by_frame = jax.tree.map(lambda array: array.swapaxes(0, 1), (actions, latents[:, 1:], given[:, 1:]))
    _, later = jax.lax.scan(follow, (first, Transition.of(latents[:, :1], actions[:, :0])), by_frame)
    return jnp.concatenate([first[:, None], later.swapaxes(0, 1)], axis=1)
