"""The preconditioning, sampler and loss of EDM (Karras et al., 2022), in the form that DIAMOND's weights expect."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from parallel.axis import Axis
from worldmodel.layers.convolution import Image, Output
from worldmodel.layers.straight_through import straight_through
from worldmodel.models.diamond.config import Diffusion
from worldmodel.models.diamond.network import Condition, InnerModel

SIGMA_DATA, RHO = 0.5, 7
LOG_SIGMA_SPREAD, TRAINED_SIGMAS = 1.2, (2e-3, 20.0)
# Which of a pass's draws of noise.
FIRST, CHURN, CONTEXT = range(3)


def noise(keys: PRNGKeyArray, step: Any, purpose: int, shape: tuple[int, ...]) -> Array:
    """Whole on every chip, so that no layout changes it."""
    return jax.vmap(lambda key: jax.random.normal(jax.random.fold_in(key, 3 * step + purpose), shape[1:]))(keys)


def quantised(pixels: Array) -> Array:
    """Down to the grey level below, as in training."""
    pixels = jnp.clip(pixels, -1, 1)
    return straight_through(jnp.floor((pixels + 1) / 2 * 255) / 255 * 2 - 1, pixels)


class Denoiser(nnx.Module):
    def __init__(self, config: Diffusion, channels: int, frames: int, rngs: nnx.Rngs) -> None:
        self.config, self.channels = config, channels
        self.inner_model = InnerModel(config, channels, frames, rngs)

    def _denoised(
        self, noisy: Image, sigma: Array, context: Array, context_sigma: Any, actions: Condition | float, axis: Axis
    ) -> tuple[Image, Array]:
        """And what brings its error to the scale of the network's own output."""
        sigma = jnp.sqrt(jnp.broadcast_to(sigma, len(noisy)) ** 2 + self.config.offset_noise**2)
        context_level = jnp.log(context_sigma) / 4 if self.config.context_sigma else 0.0
        levels = jnp.log(sigma) / 4, jnp.broadcast_to(context_level, len(noisy))
        sigma = sigma[:, None, None, None]
        c_in = jax.lax.rsqrt(sigma**2 + SIGMA_DATA**2)
        c_skip, c_out = (SIGMA_DATA * c_in) ** 2, sigma * SIGMA_DATA * c_in
        answer = self.inner_model(jnp.concatenate([context / SIGMA_DATA, c_in * noisy], -1), levels, actions, axis)
        return c_skip * noisy + c_out * answer, 1 / c_out

    def sample(self, context: Image, actions: Condition | float, keys: PRNGKeyArray, steps: int, axis: Axis) -> Output:
        config = self.config
        ends = config.sigma_max ** (1 / RHO), config.sigma_min ** (1 / RHO)
        sigmas = np.append(np.linspace(*ends, steps) ** RHO, 0).astype(np.float32)
        gamma = min(config.churn / steps, 2**0.5 - 1)

        def one_pass(carry: tuple[Array, Array], given: Any, is_corrected: bool) -> tuple[Any, None]:
            (noisy, context), (step, sigma, later) = carry, given
            raised = sigma * (1 + gamma)
            if gamma:
                noisy += config.churn_noise * jnp.sqrt(raised**2 - sigma**2) * noise(keys, step, CHURN, noisy.shape)
            if config.context_sigma:
                context += config.context_sigma * noise(keys, step, CONTEXT, context.shape)

            def error(noisy: Array, sigma: Array) -> Array:
                return noisy - quantised(self._denoised(noisy, sigma, context, config.context_sigma, actions, axis)[0])

            # The network is told the sigma from before the churn.
            slope = error(noisy, sigma) / raised
            if is_corrected:
                slope = (slope + error(noisy + slope * (later - raised), later) / later) / 2
            return (noisy + slope * (later - raised), context), None

        # The first noise has a sigma of 1, whatever sigma_max says.
        carry = noise(keys, 0, FIRST, (*context.shape[:3], self.channels)), context
        passes, corrected = (
            (np.arange(steps, dtype=np.int32), sigmas[:-1], sigmas[1:]),
            (config.order - 1) * (steps - 1),
        )
        for some, is_corrected in ((slice(corrected), True), (slice(corrected, None), False)):
            if len(passes[0][some]):
                given = [each[some] for each in passes]
                carry = jax.lax.scan(functools.partial(one_pass, is_corrected=is_corrected), carry, given)[0]
        return carry[0]

    def loss(
        self, target: Image, context: Array, actions: Condition | float, keys: PRNGKeyArray, mean: float, axis: Axis
    ) -> tuple[Float[Array, ""], Image]:
        """And the denoised picture. `mean` is that of the noise's log sigma."""

        def noised(image: Array, step: int) -> tuple[Array, Array]:
            sigma = jnp.exp(mean + LOG_SIGMA_SPREAD * noise(keys, step, 0, (1,))).clip(*TRAINED_SIGMAS)
            offset = self.config.offset_noise * noise(keys, step, 1, (1, 1, 1, image.shape[-1]))
            return image + offset + sigma[:, None, None, None] * noise(keys, step, 2, image.shape), sigma

        seen = noised(context, 1) if self.config.context_sigma else (context, None)
        denoised, weight = self._denoised(*noised(target, 0), *seen, actions, axis)
        return jnp.mean(jnp.square(weight * (denoised - target))), quantised(denoised)
