"""A matrix that stays as it is, plus a product of two thin ones (LoRA; Hu et al., 2021)."""

import dataclasses
from typing import Any

import jax
from jaxtyping import Array, Float


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Frozen:
    """Marks a weight that no gradient is wanted for."""

    value: Any


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Adapted:
    """Stands in for a matrix in a module, as a `Shard` does, which its base may be. The sum is made as it is read."""

    base: Frozen
    down: Any
    up: Any

    def _change(self) -> Float[Array, "inputs outputs"]:
        return self.down @ self.up

    def __getitem__(self, index: Any) -> Array:
        base = self.base.value[...]
        return (base + self._change()).astype(base.dtype)[index]

    def own_part(self) -> Array:
        base, split = self.base.value.own_part(), self.base.value.split
        return (base + split.tensor.share(self._change(), split.along, split.part)).astype(base.dtype)
