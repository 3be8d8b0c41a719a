"""WHAMM's sketch, which gives each digit its odds."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from worldmodel.core.codec import LatentShape
from worldmodel.core.family import Actions, Latents
from worldmodel.core.part import Metrics
from worldmodel.core.spec import Spec
from worldmodel.models.sketch import Sketch, SketchSettings
from worldmodel.models.tokens.reading import Logits, errors, in_order


class TokenSketch(Sketch):
    def __init__(self, config: SketchSettings, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> None:
        # Several digits are rounded numbers, which a mean and a spread describe. A lone one is a name.
        self.levels, self.is_rounded = latent.levels, latent.shape[-1] > 1
        super().__init__(
            config, spec, (*latent.shape[:3], 2 * latent.shape[-1] if self.is_rounded else self.levels), rngs
        )

    def logits(self, actions: Actions, progress: Array | float = 1.0) -> Logits:
        drawn = jax.lax.collapse(self.drawn(actions, self.sights(actions, progress)), 2, 5)
        if not self.is_rounded:
            return jax.nn.log_softmax(drawn[..., None, :])
        mean, log_spread = jnp.split(drawn[..., None], 2, axis=-2)
        off = (np.linspace(-2, 2, self.levels, dtype=np.float32) - mean) * jnp.exp(-log_spread.clip(-4, 4))
        # Long tails, or a level that it has ruled out could never be drawn.
        return jax.nn.log_softmax(-3 * jnp.log1p(off**2 / 2))

    def loss(self, latents: Latents, actions: Actions, progress: Array | float = 1.0) -> Metrics:
        """Each of the `actions` leads to the latent at its own time."""
        target = in_order(latents)
        return errors(self.logits(actions, progress), target, jnp.full(target.shape[-2], 1 / target.shape[-2]))
