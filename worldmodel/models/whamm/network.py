"""One pass of the backbone or of the refiner, over any number of frames, with the tokens shared among `seq`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from parallel.sequence import Seq
from worldmodel.core.codec import LatentShape
from worldmodel.core.parameters import Table
from worldmodel.core.spec import Spec
from worldmodel.layers.conditioning import Conditioning
from worldmodel.layers.dense import Dense
from worldmodel.layers.kv_cache import AttentionInputs, Cache, Tokens
from worldmodel.layers.rotary import rotary_angles
from worldmodel.layers.transformer import Transformer, empty_cache
from worldmodel.models.cached import Pairs
from worldmodel.models.tokens.reading import Digits, Head, Logits, Reader, places
from worldmodel.models.whamm.config import WHAMMSettings
from worldmodel.models.whamm.sketch import TokenSketch


class Draft(NamedTuple):
    logits: Logits
    hidden: Tokens
    previous: Digits
    """This chip's share of what the backbone read."""


class Network(nnx.Module):
    def __init__(self, config: WHAMMSettings, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> None:
        self.config, self.latent, self.tokens, width = config, latent, places(latent).shape[1], config.width
        self.conditioning = Conditioning(spec, moments=2, levels=0, width=config.condition_width, rngs=rngs)
        self.modulation = Dense(config.condition_width, (2 * config.layers + 1) * 3 * width, rngs, gain=0.3)
        self.position = Table(0.3 * jax.random.normal(rngs.params(), (self.tokens * width,)), axes=("token_embed",))
        self.read, self.backbone = Reader(config, latent, width, rngs), Transformer(config, True, rngs)
        if config.refiner_layers:
            self.read_kept, self.refiner = Reader(config, latent, width, rngs), Transformer(config.refiner, False, rngs)
        self.drafting = Head(width, latent, rngs)
        if config.refiner_layers:
            self.redrawing = Head(width, latent, rngs)
        self.has_sketch, digits = config.sketches(spec), latent.shape[-1]
        if self.has_sketch:
            self.sketch = TokenSketch(config, spec, latent, rngs)
            self.read_sketch = Dense(digits * (latent.levels + 1), width, rngs)
            self.trust = Dense(width, digits, rngs, gain=0.1)

    def empty_cache(self, worlds: int, seq: Seq) -> Cache:
        return empty_cache(self.backbone.blocks, worlds, (self.config.window + 1) * self.tokens, seq)

    def _surroundings(self, frames: Array, kept: Array, seq: Seq) -> AttentionInputs:
        rows, columns = seq.attending(jnp.asarray(places(self.latent)), 1, self.config.kv_heads)
        angles = rotary_angles(frames.ravel(), rows, columns, self.backbone.head_size)
        return AttentionInputs.of(seq, self.tokens, self.config.window + 1, angles, kept)

    @jax.named_scope("backbone")
    def draft(
        self, previous: Digits, actions: Pairs, frames: Int[Array, "worlds frames"], cache: Cache | None, seq: Seq
    ) -> tuple[Draft, Cache]:
        """Of the frame after each. Takes one frame and the `cache`, or a clip from its start and none."""
        kept = jnp.broadcast_to(jnp.arange(frames.shape[1]), frames.shape) if cache is None else cache.kept[:, None]
        stream = self.read(previous, seq)
        stream += seq.share(self.position[...], along=0, size=stream[0, 0].size).reshape(stream.shape[2:])
        own = seq.share(previous, along=2)
        # It is trained beforehand.
        prior = (
            seq.share(jax.lax.stop_gradient(self.sketch.logits(actions[:, :, 1])), along=2) if self.has_sketch else None
        )
        if prior is not None:
            # How likely it finds what is there now tells where the picture must change.
            staying = jnp.sum(prior * (own[..., None] == jnp.arange(prior.shape[-1])), axis=-1, keepdims=True)
            stream += self.read_sketch(
                jnp.concatenate([2 * jnp.exp(prior), staying / 4], -1).reshape(*own.shape[:-1], -1)
            )
        modulation = self.modulation(self.conditioning(actions, jnp.zeros((*frames.shape, 0))))
        hidden, rings = self.backbone(
            stream, self._surroundings(frames, kept, seq), cache.layers if cache else (), modulation
        )
        logits = self.drafting(hidden, own)
        if prior is not None:
            logits += (1 + self.trust(hidden))[..., None] * prior
        return Draft(logits, hidden, own), Cache(rings, kept[:, -1] + 1)

    @jax.named_scope("refiner")
    def refine(self, draft: Draft, kept: Digits, seq: Seq) -> Float[Array, "*frames share digits levels"]:
        """`kept` is the whole frame, with the tokens to redraw hidden. Only a correction to the draft is learned."""
        zeros = jnp.zeros(kept.shape[:2], jnp.int32)
        hidden, _ = self.refiner(draft.hidden + self.read_kept(kept, seq), self._surroundings(zeros, zeros, seq))
        return jax.lax.stop_gradient(draft.logits) + self.redrawing(hidden, draft.previous)
