"""Fine-tuning by LoRA. An adapted matrix has no gradient, optimiser state or EMA, and is in no checkpoint."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import PRNGKeyArray

from parallel.mesh import DeviceMesh
from worldmodel.core.parameters import Matrix, is_variable, variables
from worldmodel.core.part import Batch, Metrics
from worldmodel.layers.lora import Adapted, Frozen
from worldmodel.training.objective import Objective

Arrays = Mapping[str, np.ndarray]


class Adapters:
    """`objective` and `given`, with each given matrix adapted, if that makes it smaller. The rest train as ever.

    With a rank of 0, both stay as they are. To plan, `given` need have only shapes.
    """

    def __init__(self, objective: Objective, given: Arrays, rank: int, seed: int) -> None:
        self._whole, self._rank, self._seed = objective, rank, seed
        self._variables = variables(objective.abstract) if rank else {}
        self._bases = {
            name: given[name]
            for name, each in self._variables.items()
            if isinstance(each, Matrix) and name in given and rank * sum(given[name].shape) < given[name].size
        }
        self.objective, self.given = objective, {name: each for name, each in given.items() if name not in self._bases}
        if self._bases:
            bases = {name: _holding(self._variables[name], base) for name, base in self._bases.items()}
            frozen = {"bases": bases, "others": objective.frozen}
            self.objective = dataclasses.replace(objective, build=self._build, loss=self._loss, frozen=frozen)

    def describe(self) -> str:
        trained, whole = (sum(w.size for w in jax.tree.leaves(each.abstract)) for each in (self.objective, self._whole))
        return f"LoRA trains {trained:,} weights, in place of {whole:,}."

    def merged(self, trained: Arrays) -> dict[str, np.ndarray]:
        """The network's own weights, so that the model is like any other."""
        rest = dict(trained)
        adapted = {
            name: np.asarray(base) + rest.pop(f"{name}.down") @ rest.pop(f"{name}.up")
            for name, base in self._bases.items()
        }
        return rest | adapted

    def _build(self) -> dict[str, Any]:
        trained, ends = variables(self._whole.build()), np.cumsum([base.shape[0] for base in self._bases.values()])
        # In one draw, as each takes long to compile. Adam moves each number by about the rate, and at this size their
        # product moves as a matrix would, at any rank.
        downs = jax.random.normal(jax.random.key(self._seed + 5), (ends[-1], self._rank)) / self._rank**0.5
        for (name, base), down in zip(self._bases.items(), jnp.split(downs, ends[:-1]), strict=True):
            del trained[name]
            trained[f"{name}.down"] = nnx.Param(down)
            trained[f"{name}.up"] = nnx.Param(jnp.zeros((self._rank, base.shape[1])))
        return trained

    def _loss(self, trained: Any, frozen: Any, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
        def variable(name: str) -> Any:
            if name not in self._bases:
                return trained[name]
            base = Frozen(frozen["bases"][name].get_raw_value())
            adapted = Adapted(base, trained[f"{name}.down"][...], trained[f"{name}.up"][...])
            return _holding(self._variables[name], adapted)

        network = jax.tree.structure(self._whole.abstract, is_leaf=is_variable).unflatten(
            map(variable, self._variables)
        )
        return self._whole.loss(network, frozen["others"], batch, keys, mesh)


def _holding(like: Any, value: Any) -> Any:
    return jax.tree.structure(like).unflatten([value])
