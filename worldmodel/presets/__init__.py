"""Named recipes. Each is a whole experiment: the game, the networks and their training."""

import dataclasses

from worldmodel.codecs.autoencoder import AutoencoderConfig
from worldmodel.engine.engine import Engine, place
from worldmodel.engine.model import Blueprint, Model
from worldmodel.engine.program import Program
from worldmodel.errors import UserError
from worldmodel.games.recording import find_game
from worldmodel.layers.dense import Precision
from worldmodel.models.dit.config import DiTConfig
from worldmodel.training.recipe import Recipe
from worldmodel.training.update import Schedule


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preset(Recipe):
    # The flags are made from these types.
    codec: AutoencoderConfig
    dynamics: DiTConfig
    game: str = "doom"
    """What is recorded when no data is given."""
    frames: int
    """How many frames are recorded then."""

    def untrained(self, seed: int) -> Model:
        return Model.untrained(Blueprint(find_game(self.game).SPEC, self.codec, self.dynamics), seed)


PRESETS = {
    # The bundled model. docs/doom.md has its command, time and scores.
    "doom": Preset(
        frames=122_880,
        codec=AutoencoderConfig(),
        codec_training=Schedule(steps=4000, batch=8, learning_rate=4e-3, weight_decay=0.01, save_every=1000),
        dynamics=DiTConfig(),
        dynamics_training=Schedule(steps=4000, batch=16, learning_rate=5e-3),
    ),
    # Every stage in a minute or two on two cores. It learns colours and little else.
    "tiny": Preset(
        frames=2048,
        codec=AutoencoderConfig(patch=8, encoder_widths=(32,), decoder_widths=(32,), decoder_blocks=1, crop=8),
        codec_training=Schedule(steps=200, batch=8, learning_rate=1e-2, save_every=50),
        dynamics=DiTConfig(layers=2, width=64, heads=2, kv_heads=1, patch=2, flow_after=1, clip_frames=4),
        dynamics_training=Schedule(steps=200, batch=8, learning_rate=6e-3, save_every=50),
    ),
}


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise UserError(f"There is no preset called {name!r}. Choose from: {', '.join(PRESETS)}.")
    return PRESETS[name]


def create(
    preset: str, layout: str | None = None, seed: int = 0, *, steps: int | None = None, precision: Precision = "float32"
) -> Engine:
    """An engine with random weights, for experiments with layouts and speed. The options are those of `load`."""
    chips, model = place(layout), find_preset(preset).untrained(seed)
    return Engine(model, Program(model.blueprint, chips, steps, precision))
