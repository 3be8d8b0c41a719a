"""Plays recorded actions in a model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float32, UInt8

from worldmodel.engine.engine import Engine
from worldmodel.engine.state import State


def replay(
    engine: Engine,
    context: UInt8[np.ndarray, "clips given players height width 3"],
    actions: Float32[np.ndarray, "clips time-1 players controls"],
    watch: Callable[[State], Any] = lambda state: None,
    variables: Mapping[str, np.ndarray] | None = None,
    seed: int = 0,
) -> UInt8[np.ndarray, "clips time-given+1 players height width 3"]:
    """The last frame of `context`, then a generated frame for each action after it. `watch` sees each state.

    `variables` are the recorded ones. Only those of the context are used, and as far as the model knows them.
    """
    given = context.shape[1] - 1
    known = {name: np.atleast_3d(each)[:, : given + 1] for name, each in (variables or {}).items()}
    for each in (each for each in engine.spec.variable_details if each.name in known and each.kind != "angle"):
        known[each.name] = known[each.name].clip(each.measured.low, each.measured.high)
    state, frames = engine.reset(context, actions[:, :given], known, seed=seed), [context[:, -1]]
    for time in range(given, actions.shape[1]):
        state, frame = engine.step(state, actions[:, time])
        frames.append(np.asarray(frame))
        watch(state)
    return np.stack(frames, axis=1)
