"""How the bundled platformer is trained: as `train auto` chose for its recordings, with a map and a reward model."""

from worldmodel.codecs.palette import PaletteConfig
from worldmodel.core.registry import register
from worldmodel.core.schedule import Schedule
from worldmodel.heads.reward_model import RewardModelConfig
from worldmodel.heads.variables import VariablesConfig
from worldmodel.models.delta.family import DeltaConfig
from worldmodel.recipes.platformer.level import SPEC, WIDTH
from worldmodel.training.preset import Preset, Screen

register("platformer")(
    Preset(
        screen=Screen(SPEC.width, SPEC.height, SPEC.fps, SPEC.controls),
        game="platformer",
        frames=102_400,
        rare_share=0.25,
        codec=PaletteConfig(13),
        codec_training=Schedule(),
        variables=VariablesConfig(memory=0),
        variables_training=Schedule(steps=6000, batch=64, learning_rate=3e-3, save_every=2000),
        dynamics=DeltaConfig(
            4, 160, heads=5, kv_heads=5, cells=32, context_frames=8, scroll_columns=4, hud_top=22, map_width=WIDTH
        ),
        dynamics_training=Schedule(steps=12_000, batch=7, learning_rate=8e-3, save_every=500),
        scorekeeper=RewardModelConfig(width=32),
        scorekeeper_training=Schedule(steps=600, batch=32, learning_rate=5e-3, save_every=1000),
    )
)
