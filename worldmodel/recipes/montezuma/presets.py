"""How a model of the room is trained. Its art is not ours, so none is bundled."""

from worldmodel.core.registry import register
from worldmodel.core.schedule import Schedule
from worldmodel.heads.reward_model import RewardModelConfig
from worldmodel.models.whamm.refinement import WHAMMConfig
from worldmodel.recipes.montezuma.sprite_codec import SpriteCodecConfig
from worldmodel.training.preset import Preset, Screen

_ONE_ROOM = Screen(256, 256, 15, ("up", "down", "left", "right", "jump"))

# The game leaves nothing to chance, so the likeliest token is taken. A lone token has nothing to be refined from.
register("montezuma")(
    Preset(
        screen=_ONE_ROOM,
        game="montezuma",
        frames=245_760,
        codec=SpriteCodecConfig(sprites=("ececec", "c84848"), hud_rows=60, pages=48),
        codec_training=Schedule(),
        dynamics=WHAMMConfig(
            3,
            192,
            heads=4,
            kv_heads=2,
            # A death takes twelve frames that look alike. A model that can't count them never gets up again.
            window=16,
            reach=0,
            code_width=128,
            clip_frames=32,
            wear=0.0,
            temperature=0.0,
            refiner_layers=0,
            sampling_steps=1,
            own_output_share=0.0,
        ),
        dynamics_training=Schedule(steps=5000, batch=24, learning_rate=5e-3, save_every=1000),
        scorekeeper=RewardModelConfig(width=32),
        # Points and ends come once in hundreds of frames.
        scorekeeper_training=Schedule(steps=2000, batch=256, learning_rate=2e-2, save_every=1000),
    )
)
