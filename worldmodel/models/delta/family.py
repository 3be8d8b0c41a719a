"""The delta network as a family: how it is trained, and its passes for a frame. It does not split over `seq`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from parallel.sequence import Seq
from worldmodel.core.codec import LatentShape
from worldmodel.core.errors import UserError
from worldmodel.core.family import Action, Actions, Family, Latent, Latents, choose
from worldmodel.core.part import Metrics
from worldmodel.core.registry import register
from worldmodel.core.sampler import has_variables
from worldmodel.core.spec import Spec
from worldmodel.core.tracking import Tracker
from worldmodel.models.delta.canvas import CELL, Cells, Pictures, put, taken
from worldmodel.models.delta.config import DeltaSettings
from worldmodel.models.delta.displays import Displays, found_displays
from worldmodel.models.delta.level_map import stitched
from worldmodel.models.delta.memory import COLOUR, Memory, field
from worldmodel.models.delta.network import Hints, Network, Places, Scene, every_colour
from worldmodel.models.delta.sampling import chance_change, drawn, one_of, with_rare_event
from worldmodel.models.rollout import rollout_loss

# The share of training clips whose context is cut short, as it is after a reset.
CUT_SHARE = 0.15
# The shares of training frames that are told of at least one pixel that changes, and of two.
HINTED_SHARES = (0.3, 0.15)
# Past this many nats, a frame's loss grows as its root. A new screen would otherwise drown a hundred other frames.
KNEE = 50
# The shares of training at which clips begin to follow the model's own frames, and do so in full.
OWN_FROM, OWN_BY = 0.2, 0.5
GOLDEN = (5**0.5 - 1) / 2


class Delta(Family):
    def __init__(self, config: DeltaSettings, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> None:
        self.config, self.spec, self.canvas = config, spec, config.canvas(latent)
        self.network = Network(config, spec, self.canvas, latent.levels, rngs)
        if has_variables(spec):
            self.displays = Displays()

    def begin(self, latents: Latents, actions: Actions, keys: PRNGKeyArray, seq: Seq, steps: int) -> Memory:
        times = jnp.broadcast_to(jnp.arange(latents.shape[1]), latents.shape[:2])
        return self._remembered(latents[..., 0].astype(jnp.uint8), times, actions)

    def _remembered(self, clips: Array, times: Int[Array, "worlds time"], actions: Actions) -> Memory:
        """After the frames at those `times` of each clip."""

        def follow(carry: tuple[Memory, Pictures], given: tuple[Action, Array]) -> tuple[Any, None]:
            (memory, before), (action, time) = carry, given
            after = taken(clips, time)
            return (self._then(memory, action, self.canvas.scroll_between(before, after), after), after), None

        first = taken(clips, times[:, 0])
        start = Memory.at_rest(first, self.spec.action(), self.network.oldest), first
        return jax.lax.scan(follow, start, (actions.swapaxes(0, 1), times[:, 1:].T))[0][0]

    def advance(self, state: Memory, action: Action, keys: PRNGKeyArray, seq: Seq, steps: int) -> tuple[Memory, Latent]:
        scene = self.network.scene(state, action)
        cells, places = self._colours(scene), self.network.likeliest(scene.odds)
        new, scroll_logits = self._sampled(scene, places, taken(cells, places), keys, steps)
        cells = self._with_the_rest(scene, put(cells, places, new), places)
        scroll = jnp.zeros_like(state.scrolls[:, 0])
        if scroll_logits:
            moves = jnp.stack([jnp.argmax(logits, axis=-1) for logits in scroll_logits], axis=-1)
            scroll = (moves - jnp.array(self.canvas.reach)).astype(jnp.int32)
        pictures = self.canvas.seen(self.canvas.joined(cells), scroll)
        pictures = self.displays.drawn_on(pictures, action) if has_variables(self.spec) else pictures
        return self._then(state, action, scroll, pictures), pictures[..., None]

    def _sampled(
        self, scene: Scene, places: Places, last: Cells, keys: PRNGKeyArray, steps: int
    ) -> tuple[Cells, list[Array]]:
        """The chosen cells, and the camera's logits. The passes end as soon as chance adds nothing to any world."""

        def one_pass(carry: tuple[Array, Array, Hints, Any]) -> Any:
            number, goes_on, hints, _ = carry
            logits, scroll_logits = self.network(scene, places, hints)
            probabilities = jax.nn.softmax(logits, 0)
            new = drawn(probabilities, (taken(scene.odds, places) > 0) | hints.any(axis=-1))
            its_keys = jax.vmap(lambda key: jax.random.fold_in(key, number))(keys)
            pixel, happens = chance_change(probabilities, new, last, hints, its_keys)
            goes_on &= happens
            new = with_rare_event(probabilities, new, last, keys) if steps > 1 else new
            return number + 1, goes_on, hints | pixel & goes_on[:, None, None], (new, scroll_logits)

        hints = jnp.zeros(last.shape, bool)
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(self.network, scene, places, hints).scroll)
        first = jnp.int32(0), jnp.ones(len(keys), bool), hints, (last, blank)
        return jax.lax.while_loop(lambda carry: (carry[0] < steps) & carry[1].any(), one_pass, first)[-1]

    def _with_the_rest(self, scene: Scene, cells: Cells, done: Places) -> Cells:
        """A new screen changes more cells than a pass holds. Those that are likely to change are drawn in turn."""

        def without(odds: Array, places: Places) -> Array:
            return put(odds, places, jnp.full(places.shape, -jnp.inf))

        def one_pass(carry: tuple[Cells, Array]) -> tuple[Cells, Array]:
            cells, odds = carry
            # From all over the screen, as in training.
            places = self.network.likeliest(jnp.minimum(odds, (1 + jnp.arange(odds.shape[1])) * GOLDEN % 1))
            logits = self.network(scene, places, jnp.zeros((*places.shape, CELL**2), bool)).logits
            new = jnp.where(
                taken(odds, places)[..., None] > 0, jax.lax.argmax(logits, 0, jnp.int32), taken(cells, places)
            )
            return put(cells, places, new), without(odds, places)

        return jax.lax.while_loop(lambda carry: (carry[1] > 0).any(), one_pass, (cells, without(scene.odds, done)))[0]

    def loss(
        self, latents: Latents, actions: Actions, keys: PRNGKeyArray, seq: Seq, progress: Array | float = 1.0
    ) -> Metrics:
        context, scored = self.config.context_frames, self.config.scored_frames
        draws = jax.vmap(lambda key: jax.random.uniform(key, (1 + scored, 4)), out_axes=2)(keys)
        (is_cut, length, is_own, _), frame_draws = draws[0], draws[1:]
        # A short context is the clip's beginning, so a game's first frames are learnt too.
        missing = jnp.where(is_cut < CUT_SHARE, context - jnp.floor(context**length).astype(jnp.int32), 0)
        times = jnp.arange(context + scored) - missing[:, None]
        actions = jnp.where(times[:, :-1, None, None] < 0, self.spec.action(), taken(actions, times[:, :-1]))
        clips, times = latents[..., 0].astype(jnp.uint8), jnp.maximum(times, 0)
        ramp = jnp.clip((progress - OWN_FROM) / (OWN_BY - OWN_FROM), 0, 1)
        follows_own = is_own < ramp * self.config.own_output_share

        def one_frame(family: Delta, memory: Memory, given: Any) -> tuple[Metrics, Memory]:
            action, before, after, draws = given
            return family._scored(memory, action, taken(clips, before), taken(clips, after), draws, follows_own)

        memory = self._remembered(clips, times[:, :context], actions[:, : context - 1])
        given = actions[:, context - 1 :].swapaxes(0, 1), times[:, context - 1 : -1].T, times[:, context:].T
        return rollout_loss(one_frame, self, memory, (*given, frame_draws))

    def _scored(
        self,
        memory: Memory,
        action: Action,
        before: Pictures,
        after: Pictures,
        draws: Array,
        follows_own: Bool[Array, " worlds"],
    ) -> tuple[Metrics, Memory]:
        canvas, network = self.canvas, self.network
        scene, scroll = network.scene(memory, action), canvas.scroll_between(before, after)
        last = self._colours(scene)
        real = canvas.cells(canvas.placed(after.astype(jnp.int32), field(scene.words, COLOUR), scroll))
        # A new screen has more cells than a pass. They take turns, and those with rare colours get the most.
        rarest = jnp.maximum(last, real).max(axis=-1)
        turn = (jnp.arange(rarest.shape[1]) * draws[3][:, None] % 1) ** (1 / (1 + rarest**2))
        places = network.likeliest(jnp.minimum(scene.odds, turn))
        wanted, has_changed = taken(real, places), (real != last).any(axis=-1)
        changes = wanted != taken(last, places)
        # Every cell is as likely as another to be hinted at, so a ball is as often as a paddle's edge.
        weights = changes / jnp.maximum(changes.sum(axis=-1, keepdims=True), 1)
        first, second = (one_of(weights, draws[1 + n]) & (draws[0] < HINTED_SHARES[n])[:, None, None] for n in (0, 1))
        logits, scroll_logits = network(scene, places, first | second)

        likelihoods = jax.nn.log_softmax(logits, 0)
        pixels = -jnp.sum(likelihoods * (every_colour(len(logits)) == wanted), axis=(0, 2, 3))
        gate = optax.sigmoid_binary_cross_entropy(scene.odds, has_changed).sum(axis=1)
        camera = jnp.zeros(len(pixels))
        for at, each in enumerate(scroll_logits):
            moves = scroll[..., at] + canvas.reach[at]
            camera += optax.softmax_cross_entropy_with_integer_labels(each, moves).sum(axis=1)
        loss = 2 * (jnp.sqrt(1 + pixels / KNEE) - 1) + (gate + 10 * camera) / KNEE

        # Its own faults are left in, so that it learns to mend them. Hints keep it near the recorded future.
        own = drawn(jnp.exp(jax.lax.stop_gradient(likelihoods)), taken(scene.odds, places) > 0)
        pictures = canvas.seen(canvas.joined(put(real, places, choose(follows_own, own, wanted))), scroll)
        missed = has_changed.sum(axis=1) - changes.any(axis=-1).sum(axis=1)
        metrics = {"loss": loss, "pixels": pixels, "gate": gate, "camera": camera, "missed_cells": missed}
        return jax.tree.map(jnp.mean, metrics), self._then(memory, action, scroll, pictures)

    def _colours(self, scene: Scene) -> Cells:
        return self.canvas.cells(field(scene.words, COLOUR))

    def _then(
        self, memory: Memory, action: Action, scroll: Int[Array, "worlds players 2"], pictures: Pictures
    ) -> Memory:
        return memory.then(action, scroll, pictures, self.canvas, self.network.oldest)


@register("delta")
@dataclasses.dataclass(frozen=True)
class DeltaConfig(DeltaSettings):
    __doc__ = DeltaSettings.__doc__

    def build(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> Delta:
        if not latent.is_picture:
            raise UserError("This world model takes a picture's own pixels. Choose the codec palette.")
        if 0 < self.map_width < spec.width:
            raise UserError(f"map_width must be at least the picture's width, {spec.width}.")
        return Delta(self, spec, latent, rngs)

    def initial(self, latent: LatentShape, latents: Any, tracker: Tracker) -> dict[str, np.ndarray]:
        found = stitched(latents, self.canvas(latent), self.map_width) if self.map_width else {}
        parts = {"network.map": found, "displays": found_displays(latents, tracker) if tracker else {}}
        return {f"{path}.{name}": each for path, weights in parts.items() for name, each in weights.items()}
