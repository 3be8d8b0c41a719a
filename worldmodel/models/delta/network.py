"""A small convolutional gate says which cells may change, and a transformer over the likeliest draws their pixels."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from parallel.axis import Axis
from parallel.sequence import Seq
from parallel.spatial import Strips
from worldmodel.core.family import Action
from worldmodel.core.parameters import Table
from worldmodel.core.spec import Spec
from worldmodel.layers.conditioning import Conditioning
from worldmodel.layers.convolution import Convolution
from worldmodel.layers.dense import Dense
from worldmodel.layers.kv_cache import AttentionInputs
from worldmodel.layers.rotary import rotary_angles
from worldmodel.layers.transformer import Transformer
from worldmodel.models.delta.canvas import CELL, Canvas, Sheet, put, taken
from worldmodel.models.delta.config import MAX_SCROLL, DeltaSettings
from worldmodel.models.delta.level_map import LevelMap
from worldmodel.models.delta.memory import (
    AGE,
    BEFORE,
    CHANGES,
    COLOUR,
    HINT,
    MOMENTS,
    OFF_MAP,
    RECENT,
    Memory,
    colour_bits,
    field,
    plane_count,
    planes,
)

# The pixels around a cell that its token sees.
HALO = 4
GATE_WIDTH, PIXEL_WIDTH, CONDITION_WIDTH = 16, 12, 64
# Log odds before any training: that a cell changes, that one beside a change does, and that a pixel keeps its colour.
FIRST_CHANGE, FIRST_NEARBY, FIRST_KEEP = -3.0, 2.0, 5.0
WAVES = 0.7 * np.pi * 0.5 ** np.arange(8, dtype=np.float32)

Places = Int[Array, "worlds chosen"]
# Colours come first, so that a CPU's vectors run along the pixels.
Logits = Float[Array, "colours worlds chosen pixels"]
Hints = Bool[Array, "worlds chosen pixels"]


class Scene(NamedTuple):
    """All that the passes of one frame share."""

    words: Sheet
    condition: Float[Array, "worlds condition"]
    features: Float[Array, "worlds cells gate"]
    odds: Float[Array, "worlds cells"]
    """The log odds that each cell changes."""


class Outputs(NamedTuple):
    logits: Logits
    scroll: list[Float[Array, "worlds players moves"]]
    """Logits for each way in which a camera may move down, and then right. It is empty if they never do."""


class Gate(nnx.Module):
    def __init__(self, canvas: Canvas, colours: int, oldest: int, has_map: bool, rngs: nnx.Rngs) -> None:
        self.canvas, self.bits, self.oldest, self.has_map = canvas, colour_bits(colours), oldest, has_map
        self.enter = Convolution(2 * RECENT + 3 + self.bits + 2 * has_map, GATE_WIDTH, rngs, gain=2.0)
        self.position = Table(jnp.zeros((*canvas.grid, GATE_WIDTH)), axes=("players", "rows", "columns", "embed"))
        self.of_row, self.of_column = (Dense(GATE_WIDTH, GATE_WIDTH, rngs, gain=0.5, bias=False) for _ in range(2))
        self.of_whole = Dense(GATE_WIDTH + CONDITION_WIDTH, GATE_WIDTH, rngs, gain=0.5)
        self.mix = Convolution(GATE_WIDTH, GATE_WIDTH, rngs)
        self.leave = nnx.Param(0.03 * jax.random.normal(rngs.params(), (GATE_WIDTH,)))

    def __call__(self, words: Sheet, condition: Array) -> Scene:
        (_, rows, _), summary = self.canvas.grid, self._summary(words)

        def convolved(layer: Convolution, grid: Array) -> Array:
            return layer(jax.lax.collapse(grid, 0, 2), Strips(Axis(), rows)).reshape(*grid.shape[:-1], -1)

        features = convolved(self.enter, summary) + self.position[...]
        found = jax.nn.relu(features)
        by_row, by_column = found.max(axis=3, keepdims=True), found.max(axis=2, keepdims=True)
        whole = self.of_whole(jnp.concatenate([by_row.max(axis=(1, 2, 3)), condition], axis=-1))
        features += self.of_row(by_row) + self.of_column(by_column) + whole[:, None, None, None]
        features = (features + convolved(self.mix, jax.nn.relu(features))).reshape(len(words), -1, GATE_WIDTH)
        nearby = jax.lax.reduce_window(summary[..., RECENT], 0.0, jax.lax.max, (1, 1, 3, 3), (1, 1, 1, 1), "SAME")
        prior = FIRST_CHANGE + FIRST_NEARBY * nearby.reshape(len(words), -1)
        return Scene(words, condition, features, prior + jax.nn.relu(features) @ self.leave[...])

    def _summary(self, words: Sheet) -> Float[Array, "worlds players rows columns features"]:
        """Of each cell: how much of it changed lately and when, how much detail it has, and its rarest colour."""
        cells = self.canvas.cells(words).reshape(len(words), *self.canvas.grid, -1)
        colours = field(cells, COLOUR)
        flags = [*(field(cells, CHANGES + ago, 1) for ago in range(RECENT)), colours != colours[..., :1]]
        # A count fits a byte, so one sum makes all four.
        packed = jnp.sum(sum(flag.astype(jnp.int32) << 8 * at for at, flag in enumerate(flags)), -1, dtype=jnp.int32)
        counts = [field(packed, 8 * at) for at in range(len(flags))]
        age, rarest = field(cells.min(axis=-1), AGE), colours.max(axis=-1)
        features = [
            *(jnp.sqrt(count) / 3 for count in counts[:RECENT]),
            *(count > 0 for count in counts[:RECENT]),
            jnp.sqrt(counts[-1]) / 4,
            1 - age / self.oldest,
            jnp.exp(-age / 6),
            *(field(rarest, bit, 1) for bit in range(self.bits)),
        ]
        if self.has_map:
            off_map = field(cells, OFF_MAP, 1).sum(axis=-1, dtype=jnp.int32)
            features += [jnp.sqrt(off_map) / 4, off_map > 0]
        return jnp.stack([each.astype(jnp.float32) for each in features], axis=-1)


class Network(nnx.Module):
    def __init__(self, config: DeltaSettings, spec: Spec, canvas: Canvas, colours: int, rngs: nnx.Rngs) -> None:
        self.config, self.canvas, self.colours, self.oldest = config, canvas, colours, config.context_frames - 1
        width, cells, count = config.width, math.prod(canvas.grid), plane_count(colours)
        self.chosen = min(config.cells, cells)
        self.conditioning = Conditioning(spec, MOMENTS, 2 * (MOMENTS - 1) * spec.players, CONDITION_WIDTH, rngs)
        self.gate = Gate(canvas, colours, self.oldest, config.map_width > 0, rngs)
        if config.map_width:
            self.map = LevelMap(canvas, config.map_width)
        self.embed = Dense(count * (CELL + 2 * HALO) ** 2, width, rngs, gain=2.0)
        self.position = Table(0.1 * jax.random.normal(rngs.params(), (cells, width)), axes=("cells", "embed"))
        self.embed_rest = Dense(4 * len(WAVES) + GATE_WIDTH + CONDITION_WIDTH, width, rngs)
        self.modulation = Dense(CONDITION_WIDTH, (2 * config.layers + 1) * 3 * width, rngs, gain=0.3, bias=False)
        self.transformer = Transformer(config, False, rngs)
        self.to_pixels = Dense(width, PIXEL_WIDTH * CELL**2, rngs, gain=0.5)
        # These are too small for Muon, or to be worth rounding.
        self.of_pixel = nnx.Param(jax.random.normal(rngs.params(), (PIXEL_WIDTH, count)) / count**0.5)
        self.to_colours = nnx.Param(0.1 * jax.random.normal(rngs.params(), (colours + 2, PIXEL_WIDTH)))
        self.first_odds = nnx.Param(jnp.zeros(colours + 2).at[colours].set(FIRST_KEEP))
        if canvas.scrolls:
            # What comes into view depends on where in the level the camera is, and only the whole picture tells.
            self.landmarks, self.whereabouts = Dense(GATE_WIDTH, 2, rngs), Dense(2 * cells, width, rngs, gain=0.5)
            self.to_scroll = Dense(width, spec.players * sum(2 * each + 1 for each in canvas.reach), rngs, gain=0.1)

    def scene(self, memory: Memory, action: Action) -> Scene:
        actions = jnp.concatenate([memory.actions, action[:, None]], axis=1)
        condition = self.conditioning(actions, memory.scrolls.reshape(len(action), -1) / MAX_SCROLL)
        words = self.canvas.spread(memory.words)
        return self.gate(self.map.laid_under(words, self.oldest) if self.config.map_width else words, condition)

    def likeliest(self, odds: Float[Array, "worlds cells"]) -> Places:
        return jax.lax.top_k(jax.lax.stop_gradient(odds), self.chosen)[1]

    def __call__(self, scene: Scene, places: Places, hints: Hints) -> Outputs:
        """`hints` marks the pixels that are known to change."""
        canvas, worlds = self.canvas, len(places)
        player, row, column = jnp.unravel_index(places, canvas.grid)
        hinted = canvas.joined(put(jnp.zeros((*scene.odds.shape, CELL**2), bool), places, hints))
        around = jnp.pad(scene.words | hinted.astype(jnp.int32) << HINT, [(0, 0)] * 2 + [(HALO, HALO)] * 2)
        windows = _windows(around, jnp.stack([player, row * CELL, column * CELL], axis=-1))

        seen = planes(windows.reshape(*places.shape, -1), self.colours, self.oldest, axis=2)
        phases = jnp.concatenate([row[..., None] * WAVES, column[..., None] * WAVES], axis=-1)
        condition = jnp.broadcast_to(scene.condition[:, None], (*places.shape, CONDITION_WIDTH))
        rest = jnp.concatenate([jnp.sin(phases), jnp.cos(phases), taken(scene.features, places), condition], axis=-1)
        tokens = self.embed(seen.reshape(*places.shape, -1)) + self.embed_rest(rest) + self.position[...][places]
        if canvas.scrolls:
            tokens += self.whereabouts(self.landmarks(scene.features).reshape(worlds, 1, -1))

        head_size, first = self.config.width // self.config.heads, jnp.zeros((worlds, 1), jnp.int32)
        angles = jax.vmap(functools.partial(rotary_angles, head_size=head_size))(first[:, 0], row, column)
        among = AttentionInputs.of(Seq(), self.chosen, 1, angles, first)
        tokens = self.transformer(tokens[:, None], among, (), self.modulation(scene.condition)[:, None])[0][:, 0]

        own = windows[..., HALO:-HALO, HALO:-HALO].reshape(hints.shape)
        return Outputs(self._logits(tokens, own), self._scroll(tokens) if canvas.scrolls else [])

    def _logits(self, tokens: Array, words: Int[Array, "worlds chosen pixels"]) -> Logits:
        """Two more logits go to the pixel's present colour and the one before, whichever those are."""
        hidden = jnp.moveaxis(self.to_pixels(tokens).reshape(*words.shape[:2], PIXEL_WIDTH, -1), 2, 0)
        hidden += jnp.tensordot(self.of_pixel[...], planes(words, self.colours, self.oldest, axis=0), 1)
        logits = 2 * jnp.tensordot(self.to_colours[...], jax.nn.relu(hidden), 1)
        logits += self.first_odds[...][:, None, None, None]
        each, colour, before = every_colour(self.colours), field(words, COLOUR), field(words, BEFORE)
        return logits[:-2] + jnp.where(each == colour, logits[-2], jnp.where(each == before, logits[-1], 0))

    def _scroll(self, tokens: Array) -> list[Array]:
        logits = self.to_scroll(tokens.max(axis=1)).reshape(len(tokens), self.canvas.shape[0], -1)
        return jnp.split(logits, [2 * self.canvas.reach[0] + 1], axis=-1)


def every_colour(colours: int) -> Array:
    """To compare with pixels, for a result like `Logits`."""
    return jnp.arange(colours, dtype=jnp.int32)[:, None, None, None]


def _windows(sheet: Array, corners: Int[Array, "worlds chosen 3"]) -> Array:
    def one(views: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(views, corner, (1, CELL + 2 * HALO, CELL + 2 * HALO))[0]

    return jax.vmap(jax.vmap(one, (None, 0)))(sheet, corners)
