"""A game's controls, as the rows of a checkpoint's table of actions."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from worldmodel.core.parameters import Table
from worldmodel.core.spec import Spec
from worldmodel.layers.conditioning import feature_count, from_rest
from worldmodel.layers.straight_through import straight_through
from worldmodel.models.diamond.config import DiamondSettings, Input


class ActionEmbedding(nnx.Module):
    """Controls are found by name. One that the game lacks is 0, and one that the table lacks has rows of its own."""

    def __init__(self, config: DiamondSettings, spec: Spec, rngs: nnx.Rngs) -> None:
        self.inputs, self.spec = config.inputs, spec
        known, width = sum(each.rows for each in config.inputs), config.denoiser.condition_width // len(config.context)
        named = {name for each in config.inputs for name in each.controls}
        self.others = tuple(at for at, name in enumerate(spec.controls) if name not in named)
        axes = "actions", "embed"
        self.table = Table(jax.random.normal(rngs.params(), (known, width)), axes=axes) if known else None
        rows = spec.players * feature_count(self._other_spec()) if self.others else 0
        # Beside a trained table they begin by changing nothing.
        self.own = Table(jax.random.normal(rngs.params(), (rows, width)) * (not known) / 2, axes=axes) if rows else None
        self.feature_count = known + rows

    def _other_spec(self) -> Spec:
        return Spec(1, 1, 1, 1, [self.spec.control_details[at] for at in self.others])

    def features(self, actions: Float[Array, "*moments players controls"]) -> Float[Array, "*moments features"]:
        parts = [self._rows(each, actions) for each in self.inputs]
        if self.own is not None:
            parts.append(jax.lax.collapse(from_rest(self._other_spec(), actions[..., np.array(self.others)]), -2))
        return jnp.concatenate(parts, axis=-1)

    def _rows(self, wanted: Input, actions: Array) -> Array:
        def value(name: str) -> Array:
            if name not in self.spec.controls or not 0 <= wanted.player < self.spec.players:
                return jnp.zeros(actions.shape[:-2])
            return actions[..., wanted.player, self.spec.controls.index(name)]

        values = jnp.stack([value(name) for name in wanted.controls], axis=-1)
        if not wanted.options:
            return values
        distances = jnp.abs(values[..., None, :] - np.array(wanted.options, np.float32)).sum(axis=-1)
        return straight_through(jax.nn.one_hot(distances.argmin(axis=-1), wanted.rows), jax.nn.softmax(-distances))

    def __call__(self, features: Float[Array, "worlds moments features"]) -> Float[Array, "worlds width"]:
        table = jnp.concatenate([each[...] for each in (self.table, self.own) if each is not None])
        return (features @ table).reshape(len(features), -1)
