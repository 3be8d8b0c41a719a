"""The reward model and the agent, on an engine's chips. They read the state, so the step pays nothing for them."""

from typing import Any

import jax
from jaxtyping import Array, Bool

from parallel.axis import Axis
from parallel.mesh import BY_DATA, WHOLE, DeviceMesh
from worldmodel.core.family import Action
from worldmodel.engine.model import Model
from worldmodel.engine.packing import Packing, Weights
from worldmodel.engine.state import Rows, suggesting_keys
from worldmodel.heads.observation import Observation
from worldmodel.heads.reward_model import Rewards
from worldmodel.kernels.backend import Backend, use_backend


def _observed(rows: Rows) -> Observation:
    # A model that has either head keeps its last step.
    assert rows.recent is not None
    return Observation(rows.recent, rows.variables)


class Heads:
    def __init__(self, model: Model, mesh: DeviceMesh) -> None:
        heads = {name: model.parts[name] for name in ("scorekeeper", "agent") if name in model.parts}
        self._mesh, self._packing = mesh, Packing(heads, "float32", mesh, Axis())
        self._weights, self._backend = self._packing.packed(heads), Backend(mesh.platform)
        self._score = jax.jit(mesh.shard_map(self._score_per_device, (WHOLE, BY_DATA), WHOLE))
        self._act = jax.jit(mesh.shard_map(self._act_per_device, (WHOLE, BY_DATA, BY_DATA), WHOLE))

    def score(self, rows: Rows) -> tuple[Rewards, Bool[Array, " worlds"]]:
        return self._score(self._weights, _observed(rows))

    def act(self, rows: Rows) -> Action:
        return self._act(self._weights, _observed(rows), rows.keys)

    def _score_per_device(self, weights: Weights, seen: Observation) -> Any:
        reward_model = self._packing.unpacked(weights)["scorekeeper"]
        with use_backend(self._backend):
            rewards, odds = reward_model(seen)
        return self._whole(rewards * reward_model.scale), self._whole(odds) > 0

    def _act_per_device(self, weights: Weights, seen: Observation, keys: Array) -> Action:
        with use_backend(self._backend):
            return self._whole(self._packing.unpacked(weights)["agent"].act(seen, suggesting_keys(keys)))

    def _whole(self, own: Array) -> Array:
        return self._mesh.data.gather(own, along=0, total=len(own) * self._mesh.data.size)
