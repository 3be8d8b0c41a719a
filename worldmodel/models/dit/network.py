"""One pass of the DiT over any number of frames, with the tokens shared among the chips of `seq`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from parallel.axis import Axis
from parallel.sequence import Seq
from worldmodel.core.parameters import Table
from worldmodel.core.spec import Spec
from worldmodel.kernels.residual_norm import residual_norm
from worldmodel.layers.conditioning import Conditioning
from worldmodel.layers.dense import Dense
from worldmodel.layers.kv_cache import AttentionInputs, Cache
from worldmodel.layers.remat import repeated
from worldmodel.layers.resample import blurred
from worldmodel.layers.rotary import rotary_angles
from worldmodel.layers.transformer import Block, Prefetcher, empty_cache
from worldmodel.models.cached import Pairs
from worldmodel.models.corruption import Corruption
from worldmodel.models.dit.config import DiTSettings
from worldmodel.models.dit.distances import root_mean_square
from worldmodel.models.dit.grid import Flow, Grid, Patches, Whole
from worldmodel.models.dit.sketch import LatentSketch, Sketches

# The blur that tells a latent's shapes from its fine detail.
SOFTENING = 0.75

Clip = Float[Array, "worlds time players rows columns channels"]
Modulation = Float[Array, "worlds frames modulations"]


class Inputs(NamedTuple):
    noisy: Patches
    previous: Whole
    actions: Float[Array, "worlds frames 2 players controls"]
    """The action before, which tells of momentum, and the one that leads to this frame."""
    signal: Float[Array, "worlds frames"]
    """0 where `noisy` is pure noise, and 1 where it is clean."""
    context_noise: Float[Array, "worlds frames"]
    """How much noise `previous` holds."""
    step_size: Float[Array, "worlds frames"]
    """With 0 the answer is the best guess at the clean latent. With 1 it is where many such steps would end."""
    frames: Int[Array, "worlds frames"]
    guide: Flow | None = None
    """Moves the last latent in place of the network's own flow."""
    corruption: Corruption | None = None
    """What training does to `previous`."""
    sketches: Sketches | None = None
    max_gain: float | None = None
    """Of the copy of `previous`. Training has none, since the gates begin at the bound and would have no gradient."""


class Outputs(NamedTuple):
    clean: Patches
    flow: Flow
    stillness: Float[Array, "worlds frames share"]
    """The logit that a token is exactly what it was a frame ago."""
    cache: Cache
    """With the last frame written, but not yet kept."""
    sketched_change: Float[Array, "worlds frames share"] | float = 0.0
    """How much each token's sketch differs from the last."""


def noise_like(keys: PRNGKeyArray, like: Float[Array, "worlds *shape"]) -> Float[Array, "worlds *shape"]:
    """Every chip draws the whole frame's noise and takes its share, so the noise doesn't depend on the layout."""
    return jax.vmap(lambda key: jax.random.normal(key, like.shape[1:]))(keys)


def blend(start: Array, end: Array, share: Float[Array, "worlds frames"]) -> Array:
    return start + share.reshape(share.shape + (1,) * (start.ndim - 2)) * (end - start)


def _bounded(keep: Array, sharpen: Array, most: float) -> tuple[Array, Array]:
    """The nearest gates under which neither shapes nor fine detail have a gain above `most`."""
    shapes, detail = (jnp.clip(gain, -most, most) for gain in (1 + keep, 1 + keep + sharpen))
    return shapes - 1, detail - shapes


class Network(nnx.Module):
    def __init__(self, config: DiTSettings, spec: Spec, latent_shape: tuple[int, ...], rngs: nnx.Rngs) -> None:
        self.config, self.grid = config, Grid(latent_shape, config.patch)
        cells, channels, width = config.patch**2, latent_shape[-1], config.width
        self.conditioning = Conditioning(spec, moments=2, levels=3, width=config.condition_width, rngs=rngs)
        # Every gate, scale and shift in the network comes from this one product.
        self.modulation = Dense(config.condition_width, (2 * config.layers + 1) * 3 * width, rngs, gain=0.3)
        self.embed = Dense(2 * cells * channels, width, rngs)
        # Flat, or a TPU would lay all of it out anew for each frame, to read one chip's share.
        self.position = Table(
            0.3 * jax.random.normal(rngs.params(), (self.grid.tokens * width,)), axes=("token_embed",)
        )
        self.blocks = nnx.List(Block(config, config.looks_back(layer), rngs) for layer in range(config.layers))
        if config.flow_after:
            self.flow = Dense(width, 2 * cells, rngs, gain=0.01)
            self.embed_moved = Dense(cells * channels, width, rngs)
        self.head = Dense(width, cells * (channels + 3) + 1, rngs, gain=0.01)
        self.has_sketch = config.sketches(spec)
        if self.has_sketch:
            self.sketch = LatentSketch(config, spec, self.grid, rngs)
            self.embed_sketch = Dense(cells * channels, width, rngs)

    def empty_cache(self, worlds: int, seq: Seq) -> Cache:
        return empty_cache(self.blocks, worlds, (self.config.window + 1) * self.grid.tokens, seq)

    def _surroundings(self, frames: Int[Array, "worlds frames"], cache: Cache | None, seq: Seq) -> AttentionInputs:
        config = self.config
        _, rows, columns = seq.attending(self.grid.places(Axis()), 1, config.kv_heads)
        angles = rotary_angles(frames.ravel(), rows, columns, config.width // config.heads)
        kept = jnp.broadcast_to(jnp.arange(frames.shape[1]), frames.shape) if cache is None else cache.kept[:, None]
        return AttentionInputs.of(seq, self.grid.tokens, config.window + 1, angles, kept)

    def noised(
        self, latents: Clip, actions: Pairs, signal: Array, keys: PRNGKeyArray, seq: Seq, step_size: float = 0.0
    ) -> Inputs:
        """The inputs for every frame of a known clip but its first."""
        noisy = self.grid.split(blend(noise_like(keys, latents[:, 1:]), latents[:, 1:], signal), seq)
        zeros, frames = jnp.zeros_like(signal), jnp.broadcast_to(jnp.arange(signal.shape[1]), signal.shape)
        sketches = self.sketch.of_clip(actions[:, :, 1]) if self.has_sketch else None
        return Inputs(noisy, latents[:, :-1], actions, signal, zeros, zeros + step_size, frames, sketches=sketches)

    def modulate(self, inputs: Inputs) -> Modulation:
        """`inputs.signal` may hold the levels of several passes over one frame. The weights are then read once."""
        levels = jnp.stack(jnp.broadcast_arrays(inputs.signal, inputs.context_noise / 2, inputs.step_size), axis=-1)
        actions = jnp.broadcast_to(inputs.actions, (*inputs.signal.shape, *inputs.actions.shape[2:]))
        return self.modulation(self.conditioning(actions, levels))

    def __call__(self, inputs: Inputs, cache: Cache | None, seq: Seq, modulation: Modulation | None = None) -> Outputs:
        """Takes one frame and the `cache` of those before it, or a clip from its start and no cache."""
        config, grid = self.config, self.grid
        *tokens, cells, channels = inputs.noisy.shape
        around = self._surroundings(inputs.frames, cache, seq)
        modulation = self.modulate(inputs) if modulation is None else modulation
        modulations = iter(jnp.unstack(modulation.reshape(*tokens[:2], -1, 3, config.width), axis=2))

        noisy, previous, sketch = inputs.noisy, inputs.previous, None
        if inputs.sketches:
            # Only what the sketch leaves out is moved and drawn. So a variable that is set shows at once.
            sketch, previous = grid.split(inputs.sketches.now, seq), previous - inputs.sketches.before
            noisy -= inputs.signal[..., None, None, None] * sketch
        previous = inputs.corruption.apply(previous) if inputs.corruption else previous
        # Pure noise says nothing, so the network isn't made to learn to ignore it. But it does choose the sample.
        evidence = noisy * jnp.minimum(4 * inputs.signal + inputs.step_size / 4, 1.0)[..., None, None, None]
        sharp_and_soft = jnp.concatenate([previous, blurred(previous, SOFTENING)], axis=-1)
        (moved, soft), flow = jnp.split(grid.split(sharp_and_soft, seq), 2, axis=-1), jnp.zeros((*tokens, 2 * cells))
        stream = self.embed(jnp.concatenate([evidence, moved], axis=-2).reshape(*tokens, -1))
        stream += seq.share(self.position[...], along=0, size=tokens[2] * config.width).reshape(tokens[2], -1)
        if sketch is not None:
            stream += self.embed_sketch(sketch.reshape(*tokens, -1))

        def layer(block: Block, stream: Array, update: Array, past: Any, modulations: Any, steer: Any) -> Any:
            stream, normed = residual_norm(stream, update, modulations[0])
            with jax.named_scope("attention"):
                update, rings = block.attention(normed, past, around)
            steered = None
            if steer:
                # The flow has a loss of its own, on the unworn latent.
                flow = steer[0](normed)
                used = jax.lax.stop_gradient(flow if inputs.guide is None else inputs.guide)
                moved, soft = jnp.split(grid.moved(sharp_and_soft, used, seq), 2, axis=-1)
                stream, steered = stream + steer[1](moved.reshape(*tokens, -1)), (flow, moved, soft)
            stream, normed = residual_norm(stream, update, modulations[1])
            return stream, block.mlp(normed, seq), rings, steered

        update, through = jnp.zeros(stream.shape, self.embed.weights[...].dtype), repeated(layer)
        pasts, written = iter(cache.layers if cache else ()), []
        blocks = Prefetcher(self.blocks, stream)
        for number in range(config.layers):
            block, update = blocks.take(update)
            past = next(pasts, None) if config.looks_back(number) else None
            steer = (self.flow, self.embed_moved) if 0 < config.flow_after == number else None
            pair = next(modulations), next(modulations)
            stream, update, rings, steered = through(block, stream, update, past, pair, steer)
            flow, moved, soft = steered or (flow, moved, soft)
            if rings:
                written.append(rings)

        answer = self.head(residual_norm(stream, update, next(modulations))[1])
        drawn, gates = jnp.split(answer[..., 1:].reshape(*tokens, cells, -1), [channels], axis=-1)
        keep, sharpen, trust = jnp.split(gates, 3, axis=-1)
        if inputs.max_gain is not None:
            keep, sharpen = _bounded(keep, sharpen, inputs.max_gain)
        # The picture is the moved copy with corrections, so fine detail need not squeeze through the stream.
        # That detail has a gate of its own, since resampling wears it down faster than the shapes under it.
        clean = drawn + (1 + keep) * moved + sharpen * (moved - soft) + trust * evidence
        outputs = Outputs(clean, flow, answer[..., 0], Cache(tuple(written), around.kept[:, -1]))
        if sketch is None or not inputs.sketches:
            return outputs
        change = root_mean_square(grid.split(inputs.sketches.now - inputs.sketches.before, seq))
        return outputs._replace(clean=clean + sketch, sketched_change=change)
