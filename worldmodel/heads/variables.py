"""The network that moves a game's variables on. It runs before the world model, which then draws what it decided."""

import dataclasses
import functools
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray

from parallel.mesh import DeviceMesh
from worldmodel.core.codec import LatentShape
from worldmodel.core.errors import require_positive, require_shares, require_whole_number
from worldmodel.core.family import Action
from worldmodel.core.head import HeadConfig
from worldmodel.core.part import Batch, Metrics, RunContext, Stage, Task
from worldmodel.core.poses import has_poses, within_outlines
from worldmodel.core.registry import register
from worldmodel.core.spec import Spec
from worldmodel.core.tracking import AGE, CHANGE, VALUE, VARIABLES, Tracked, Tracker, Values
from worldmodel.data.clips import Clips, Held
from worldmodel.data.events import variable_events
from worldmodel.data.variables import FURTHEST_GLIDE, MAX_MEASURED_STEPS
from worldmodel.heads.census import COUNTS, Traces, census, compared
from worldmodel.heads.encoder import Transition, TransitionEncoder
from worldmodel.heads.mistakes import with_mistakes
from worldmodel.heads.surroundings import Surroundings
from worldmodel.layers.conditioning import feature_count, from_rest, own_first
from worldmodel.layers.dense import Dense
from worldmodel.layers.straight_through import straight_through

# With the picture, most of a step's time goes into reading it, so clips are short.
CLIP_FRAMES, CLIP_FRAMES_WITH_PICTURE = 10, 5
EVENT_SHARE = 0.3
# The log odds that a variable stays as it is, before any training.
FIRST_STAY = 3.0
# Half of the samples have a gliding value, and its last change, off by about so many usual changes. The network then
# learns to leave a wall that its own errors have led into.
OFF_VALUE, OFF_CHANGE = 0.1, 0.02
# Errors above this many usual changes count linearly.
SMALL_ERROR = 0.01
# Waves in a variable's age, which time a pause to the frame.
CLOCKS = np.pi / 2.0 ** np.arange(1, 6, dtype=np.float32)[:, None]
# By trunk: the weight of a group lasso on its inputs, and the kinds that it moves. With every input, it would learn a
# rare event's examples by heart.
SPARSITY = {"events": 1e-3, "motion": 3e-4}
TRUNKS = {"events": ("count", "flag"), "motion": ("position", "angle")}
STAY = 0
# Of the counts of a census in training, and in pixels.
SMUDGED_SHARE, MOST_SMUDGED = 0.02, 12


@register("variables")
@dataclasses.dataclass(frozen=True)
class VariablesConfig(HeadConfig):
    """The network that moves the game's variables on. It is trained if the store declares any."""

    reads_transition: ClassVar = True
    is_inherited: ClassVar = True
    for_variables: ClassVar = True

    layers: int = 3
    width: int = 64
    picture_width: int = 16
    """Of what it reads of the latents, unless those are pixels. With 0 it reads none, and learns far sooner."""
    reads_plan: bool = False
    """If the variables give poses, it learns a plan of the level, and is told where the other players are. That suits
    walls, lines and collisions. It may learn a rare event's places by heart."""
    memory: int = 12
    """If the latents are pixels, it knows what changed in so many of the last frames, since an event may come late."""
    min_p: float = 0.2
    """A change is left to chance only if it is at least this share as likely as the likeliest. With 1, none is."""
    mistaken_share: float = 0.0
    """The share of its clips in which a count or a flag is wrong, so that it learns to catch up. It suits those that
    follow from where the players are, such as laps."""
    edited_share: float = 0.1
    """The share of the world model's clips in which variables are set midway, so that it learns to show that."""

    def __post_init__(self) -> None:
        require_positive(self, "layers", "width")
        require_whole_number("picture_width", self.picture_width, 0, 2**16)
        require_whole_number("memory", self.memory, 0, 256)
        require_shares(self, "min_p", "mistaken_share", "edited_share")

    def build(self, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> "VariableModel":
        return VariableModel(self, spec, latent, rngs)

    def stages(self) -> tuple[Stage, ...]:
        return (Stage("variables", "variables_training", self._task),)

    def _task(self, context: RunContext) -> Task:
        def loss(model: VariableModel, _: None, batch: Batch, keys: PRNGKeyArray, mesh: DeviceMesh) -> Metrics:
            return model.loss(batch[VARIABLES], batch["actions"], batch.get("latents"), keys)

        if self.picture_width and context.parts["codec"].latent.is_picture:
            reader = Held(context.latents, ("actions", VARIABLES, "latents"), summarised=_with_census)
            length, beside, episodes = CLIP_FRAMES + self.memory, ["latents"], reader.episodes
        elif self.picture_width:
            reader, length, beside, episodes = context.latents, CLIP_FRAMES_WITH_PICTURE, ["latents"], None
        else:
            reader = Held(context.latents, ("actions", VARIABLES), MAX_MEASURED_STEPS)
            length, beside, episodes = CLIP_FRAMES, [], reader.episodes
        # So that short episodes aren't left out for a few long ones.
        length = int(np.clip(np.median(reader.lengths), 2, length))
        clips = Clips(reader, VARIABLES, length, episodes=episodes, beside=beside)
        events = variable_events(reader, context.config.tracker)
        return Task(loss, clips.favouring(events, EVENT_SHARE))


def _with_census(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """In place of the pictures. Nothing is learnt in taking it, so that is done once."""
    count, pictures = jax.jit(census), arrays["latents"]
    return arrays | {"latents": np.stack([np.asarray(count(each)) for each in pictures])}


def _smudges(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """A world model's pictures have stray pixels, and a rare pattern alone must not pass for an event."""
    draws = jax.random.uniform(jax.random.fold_in(key, 1), shape)
    return jnp.floor(MOST_SMUDGED * jnp.maximum(0, 1 - draws / SMUDGED_SHARE))


class Moves(NamedTuple):
    """What each variable may do in a frame, by rows that begin with staying, and then gliding."""

    exists: np.ndarray
    kept: np.ndarray
    """1 if the amount is added to the value, and 0 if it takes its place."""
    amounts: np.ndarray
    glides: np.ndarray

    @classmethod
    @functools.cache
    def of(cls, tracker: Tracker) -> "Moves":
        rows = [
            [(1, 1, 0, 0), *[(1, 1, 0, 1)] * seen.glides]
            + [(1, 1, step, 0) for step in seen.steps]
            + [(1, 0, landing, 0) for landing in seen.landings]
            for seen in (each.measured for each in tracker.variables)
        ]
        most = max(map(len, rows))
        table = np.array([row + [(0, 1, 0, 0)] * (most - len(row)) for row in rows], np.float32)
        return cls(table[..., 0] > 0, table[..., 1], table[..., 2], table[..., 3] > 0)


class Trunk(nnx.Module):
    """A gated MLP, since products make a speed from a heading and a key."""

    def __init__(self, config: VariablesConfig, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        width = config.width
        # Not a matrix for Muon, which would keep every input in use.
        self.enter = nnx.Param(jax.random.normal(rngs.params(), (inputs, width)) / inputs**0.5)
        self.offset = nnx.Param(jnp.zeros(width))
        self.gated = nnx.List(Dense(width, 2 * width, rngs) for _ in range(config.layers))
        self.mixed = nnx.List(Dense(width, width, rngs, gain=0.5) for _ in range(config.layers))
        self.leave = Dense(width, outputs, rngs, gain=0.1)

    def __call__(self, features: Array) -> Array:
        stream = features @ self.enter[...] + self.offset[...]
        for gated, mixed in zip(self.gated, self.mixed, strict=True):
            gate, value = jnp.split(gated(stream), 2, axis=-1)
            stream += mixed(jnp.tanh(gate) * value)
        return self.leave(stream)


def _inputs_in_use(layer: Trunk | Traces) -> Array:
    return jnp.sqrt(jnp.square(layer.enter[...]).sum(axis=1) + 1e-8).sum()


class VariableModel(nnx.Module):
    """One network serves every player, and is given that player's part of everything first."""

    def __init__(self, config: VariablesConfig, spec: Spec, latent: LatentShape, rngs: nnx.Rngs) -> None:
        self.config, self.spec, self.tracker = config, spec, Tracker(spec.variable_details)
        own = self.tracker.feature_count + 2 * (len(CLOCKS) * len(self.tracker) + feature_count(spec))
        self.takes_census = bool(config.picture_width and latent.is_picture)
        if config.picture_width and not self.takes_census:
            self.glance = TransitionEncoder(latent, config.picture_width, rngs)
        self.traces = Traces(config.memory, rngs) if self.takes_census and config.memory else None
        own += self.traces.size if self.traces else 0
        self.surroundings = (
            Surroundings(self.tracker, spec.players, rngs) if config.reads_plan and has_poses(self.tracker) else None
        )
        own += self.surroundings.feature_count if self.surroundings else 0
        inputs = spec.players * (own + (2 * COUNTS if self.takes_census else config.picture_width) + 1)
        outputs = int(Moves.of(self.tracker).exists.sum()) + len(self.tracker)
        # Events are rare, and would be learnt by heart through all that a position needs to know.
        kinds = {name: self.tracker.are(*its).any() for name, its in TRUNKS.items()}
        self.trunks = nnx.Dict({name: Trunk(config, inputs, outputs, rngs) for name in TRUNKS if kinds[name]})

    def __call__(self, tracked: Tracked, action: Action, recent: Transition, keys: PRNGKeyArray) -> Tracked:
        """After `action`."""
        if self.takes_census:
            recent = recent._replace(before=census(recent.before), last=census(recent.last))
        traces = self.traces and self.traces.after(tracked, recent.before, recent.last)
        logits, glides = self._outputs(tracked, action, recent, traces)
        chances = jnp.exp(logits - logits.max(axis=-1, keepdims=True))
        totals = jnp.cumsum(chances * (chances >= self.config.min_p), axis=-1)
        # One draw for the whole world, so that what happens together in the recordings happens together here.
        draws = jax.vmap(jax.random.uniform)(keys)[:, None, None, None]
        chosen = jnp.argmax(totals > draws * totals[..., -1:], axis=-1, keepdims=True)
        results = self._results(tracked[..., VALUE, :], glides)
        values = within_outlines(self.tracker, jnp.take_along_axis(results, chosen, axis=-1)[..., 0])
        values = self.tracker.within_range(values)
        # A choice has no gradient for the action, so a search that starts at rest could never leave it.
        values = straight_through(values, jnp.sum(jax.nn.softmax(logits) * results, axis=-1))
        return self.as_held(self.tracker.then(tracked, values), traces)

    def as_held(self, tracked: Tracked, traces: Array | None = None) -> Tracked:
        """With all the rows that a world has."""
        return self.traces.kept_in(tracked, traces) if self.traces else tracked

    def _results(self, values: Values, glides: Values) -> Float[Array, "worlds players variables options"]:
        options, furthest = Moves.of(self.tracker), FURTHEST_GLIDE * self.tracker.seen("usual")
        glided = options.glides * jnp.clip(glides, -furthest, furthest)[..., None]
        return options.kept * values[..., None] + options.amounts + glided

    def _outputs(
        self, tracked: Tracked, action: Action, recent: Transition, traces: Array | None
    ) -> tuple[Array, Values]:
        """The logits of each variable's options, and how far it would glide."""
        tracker, options, (worlds, players) = self.tracker, Moves.of(self.tracker), action.shape[:2]
        phases = (tracker.ages(tracked)[..., None, :] * CLOCKS).reshape(worlds, players, -1)
        parts = [tracker.features(tracked) * tracker.simplicity, jnp.sin(phases) / 2, jnp.cos(phases) / 2]
        parts += [from_rest(self.spec, each) for each in (action, recent.action)]
        if traces is not None:
            parts.append(traces)
        if self.surroundings:
            parts.append(self.surroundings(tracked))
        if self.config.picture_width:
            parts.append(compared(recent.before, recent.last) if self.takes_census else self.glance(recent))
        own = jnp.concatenate([*parts, jnp.zeros((worlds, players, 1)).at[:, 0].set(1)], axis=-1)
        everyone = own_first(own)
        # Each variable's logits in turn, and then all their glides.
        owners = np.concatenate([np.nonzero(options.exists)[0], np.arange(len(tracker))])
        outputs = sum(trunk(everyone) * tracker.are(*TRUNKS[name])[owners] for name, trunk in self.trunks.items())
        # A picture that has diverged must not take the counts with it.
        outputs = jnp.nan_to_num(outputs).clip(-1e6, 1e6)
        places = np.cumsum(options.exists).reshape(options.exists.shape) - 1
        is_stay = np.arange(len(options.exists[0])) == STAY
        logits = 4 * outputs[..., places] + FIRST_STAY * is_stay
        # A step past the end of the range is none that the recordings show.
        results = options.kept * tracked[..., VALUE, :, None] + options.amounts
        is_inside = (tracker.seen("low")[:, None] <= results) & (results <= tracker.seen("high")[:, None])
        is_free = (tracker.are("angle") | (tracker.seen("glides") > 0))[:, None]
        is_allowed = options.exists & (is_inside | is_free | is_stay)
        glides = tracker.agreed(outputs[..., -len(tracker) :]) * tracker.seen("usual")
        return jnp.where(is_allowed, tracker.agreed(logits), -1e9), glides

    def loss(self, clips: Tracked, actions: Array, latents: Array | None, keys: PRNGKeyArray) -> Metrics:
        """A change that is none of a variable's options teaches nothing."""
        tracker, options = self.tracker, Moves.of(self.tracker)
        usual, is_gliding = tracker.seen("usual"), tracker.seen("glides") > 0
        # A clip's first step has no frame before it, and is left out unless it is the only one.
        moves = np.arange(min(1, actions.shape[1] - 1), actions.shape[1])
        # Later ones lack some of their traces, unless the clip begins with its episode, as a world would.
        has_traces = moves >= min(self.traces.frames if self.traces else 0, moves[-1])
        is_scored = has_traces | ~clips[:, :1, :, CHANGE:].any(axis=(2, 3, 4))
        earlier = np.maximum(moves - 1, 0)

        def at(array: Array | None, times: np.ndarray) -> Array:
            return None if array is None else jax.lax.collapse(array[:, times], 0, 2)  # pyright: ignore

        mistaken, teaches = with_mistakes(tracker, clips, self.config.mistaken_share, keys)
        tracked, after = at(mistaken, moves), at(clips, moves + 1)[..., VALUE, :]
        before = tracked[..., VALUE, :]
        noise = jax.vmap(lambda key: jax.random.normal(key, (len(moves), *clips.shape[2:])))(keys)
        noise = jax.lax.collapse(noise, 0, 2) * usual * is_gliding
        noise *= noise[..., AGE, None, :] > 0
        given = tracked.at[..., VALUE, :].add(OFF_VALUE * noise[..., VALUE, :])
        given = given.at[..., CHANGE, :].add(OFF_CHANGE * noise[..., CHANGE, :] * (tracked[..., CHANGE, :] != 0))
        if latents is not None and self.takes_census:
            latents += jax.vmap(functools.partial(_smudges, shape=latents.shape[1:]))(keys)
        recent = Transition(at(latents, earlier), at(latents, moves), at(actions, earlier))
        traces = (
            None if latents is None or not self.traces else jax.lax.collapse(self.traces.in_clips(latents, moves), 0, 2)
        )
        logits, glides = self._outputs(given, at(actions, moves), recent, traces)

        change = tracker.between(before, after)
        has_glided = is_gliding & (change != 0) & (jnp.abs(change) <= FURTHEST_GLIDE * usual)
        results = jnp.moveaxis(self._results(before, jnp.zeros_like(before)), -1, 0)
        fits = jnp.moveaxis(tracker.between(results, after[None]) == 0, 0, -1)
        is_right = jnp.where(options.glides, has_glided[..., None], fits & ~has_glided[..., None]) & (logits > -1e8)
        likelihood = jax.nn.logsumexp(jnp.where(is_right, jax.nn.log_softmax(logits), -1e9), axis=-1)
        error = (glides - tracker.between(given[..., VALUE, :], after)) / usual
        is_hit = jnp.take_along_axis(is_right, logits.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
        weights = jax.lax.collapse(is_scored[..., None, None] * teaches[:, None, None], 0, 2) / is_scored.mean()

        def mean(each: Array) -> Array:
            return (weights * each).sum(axis=-1).mean()

        choosing = mean(-jnp.where(is_right.any(axis=-1), likelihood, 0))
        gliding = mean(has_glided * (jnp.sqrt(error**2 + SMALL_ERROR**2) - SMALL_ERROR))
        lasso = sum(SPARSITY[name] * _inputs_in_use(trunk) for name, trunk in self.trunks.items())
        lasso += SPARSITY["events"] * _inputs_in_use(self.traces) if self.traces else 0
        return {"loss": choosing + gliding + lasso, "choosing": choosing, "gliding": gliding, "missed": mean(~is_hit)}
