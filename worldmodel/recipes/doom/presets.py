"""How the three bundled Doom models are trained. docs/reference/bundled-models.md has their times and scores."""

import dataclasses

from worldmodel.codecs.autoencoder import AutoencoderConfig
from worldmodel.codecs.tokeniser import TokeniserConfig
from worldmodel.core.registry import register
from worldmodel.core.schedule import Schedule
from worldmodel.heads.variables import VariablesConfig
from worldmodel.models.dit.diffusion import DiTConfig
from worldmodel.models.wham.decoding import WHAMConfig
from worldmodel.models.whamm.refinement import WHAMMConfig
from worldmodel.recipes.doom.spec import BARRELS_SPEC
from worldmodel.training.preset import Preset, Screen

_IN_TOKENS = Preset(
    game="doom",
    level="courtyard",
    frames=81_920,
    codec=TokeniserConfig(quantiser="fsq"),
    codec_training=Schedule(steps=3000, batch=8, learning_rate=6e-3, weight_decay=0.01, save_every=1000),
    # Any cooler, it keeps drawing the wall that it faces. With no top_p, a resting picture melts.
    dynamics=WHAMConfig(temperature=1.0, top_p=0.9),
    dynamics_training=Schedule(steps=4000, batch=8, learning_rate=6e-3),
)
# A DiT that needs no variables, and so suits other games too.
_COURTYARD = Preset(
    game="doom",
    level="courtyard",
    frames=122_880,
    codec=AutoencoderConfig(),
    codec_training=Schedule(steps=4000, batch=8, learning_rate=4e-3, weight_decay=0.01, save_every=1000),
    dynamics=DiTConfig(),
    dynamics_training=Schedule(steps=4000, batch=16, learning_rate=5e-3),
    distillation=Schedule(steps=600, batch=16, learning_rate=1e-3, average_decay=0.98, save_every=200),
    predictor_training=Schedule(steps=3000, batch=16, learning_rate=8e-3, save_every=500),
    # With more steps it learns the recording by heart, and then does worse than repeating the last action.
    guesser_training=Schedule(steps=300, batch=64, learning_rate=1e-2, save_every=500),
    scorekeeper_training=Schedule(steps=1000, batch=32, learning_rate=4e-3, save_every=500),
)
register("doom-courtyard")(_COURTYARD)
_BARRELS = dataclasses.replace(
    _COURTYARD,
    level=None,
    frames=204_800,
    screen=Screen(BARRELS_SPEC.width, BARRELS_SPEC.height, BARRELS_SPEC.fps, BARRELS_SPEC.controls),
    codec_training=dataclasses.replace(_COURTYARD.codec_training, steps=7000),
    variables=VariablesConfig(width=96, picture_width=0),
    variables_training=Schedule(steps=24_000, batch=64, learning_rate=3e-3, save_every=8000),
    reader_training=Schedule(steps=12_000, batch=32, learning_rate=5e-3, save_every=4000),
    dynamics=DiTConfig(
        layers=4, width=160, context_noise=0.5, worn_share=0.25, sketch_width=224, sketch_layers=7, sketch_depths=0
    ),
    sketch_training=Schedule(14_000, 64, 8e-3, weight_decay=0.02, precision="bfloat16", save_every=4000),
    dynamics_training=Schedule(steps=4000, batch=8, learning_rate=6e-3, save_every=1000),
    rare_share=0.1,
    distillation=Schedule(steps=300, batch=8, learning_rate=1e-3, average_decay=0.98),
    predictor_training=Schedule(steps=2000, batch=8, learning_rate=8e-3, save_every=500),
    guesser_training=dataclasses.replace(_COURTYARD.guesser_training, steps=1000),
)
register("doom")(_BARRELS)
register("doom-whamm")(
    Preset(
        game="doom",
        frames=_BARRELS.frames,
        screen=_BARRELS.screen,
        codec=_IN_TOKENS.codec,
        codec_training=dataclasses.replace(_IN_TOKENS.codec_training, steps=4000),
        variables=_BARRELS.variables,
        variables_training=_BARRELS.variables_training,
        reader_training=dataclasses.replace(_BARRELS.reader_training, steps=10_000),
        dynamics=WHAMMConfig(sketch_width=192, sketch_layers=4),
        sketch_training=dataclasses.replace(_BARRELS.sketch_training, steps=12_000, batch=32),
        dynamics_training=Schedule(steps=2000, batch=8, learning_rate=6e-3, save_every=1000),
        rare_share=0.1,
    )
)
# The same backbone, tokens and training, drawn one token at a time and all at once.
register("doom-wham")(_IN_TOKENS)
register("doom-whamm-courtyard")(dataclasses.replace(_IN_TOKENS, dynamics=WHAMMConfig()))
