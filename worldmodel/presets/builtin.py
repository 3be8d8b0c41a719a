"""The presets that suit any game: a quick trial, and full sizes for experiments with speed."""

import dataclasses
from typing import Any

from worldmodel.codecs.autoencoder import AutoencoderConfig
from worldmodel.codecs.identity import PixelsConfig
from worldmodel.codecs.sd_vae import SDVAEConfig
from worldmodel.codecs.tokeniser import TokeniserConfig
from worldmodel.core.registry import register
from worldmodel.core.schedule import Schedule
from worldmodel.heads.predictor import PredictorConfig
from worldmodel.models.diamond.family import DiamondConfig
from worldmodel.models.dit.diffusion import DiTConfig
from worldmodel.models.wham.decoding import WHAMConfig
from worldmodel.models.whamm.refinement import WHAMMConfig
from worldmodel.training.preset import Preset, Screen


def _at_scale(screen: Screen, codec: Any, dynamics: Any) -> Preset:
    schedule = Schedule(100_000, 256, 1e-3, precision="bfloat16", save_every=500, rematerialise=True)
    slower = dataclasses.replace(schedule, learning_rate=5e-4)
    return Preset(screen=screen, codec=codec, codec_training=schedule, dynamics=dynamics, dynamics_training=slower)


def _full_size(
    screen: Screen, layers: int, width: int, decoder_widths: tuple[int, ...], blocks: int, head_size: int = 64
) -> Preset:
    """An 8× codec, and a plain DiT whose every layer attends to four past frames, in two passes."""
    heads = width // head_size
    return _at_scale(
        screen,
        AutoencoderConfig(16, 1, tuple(each // 2 for each in decoder_widths), decoder_widths, 1, blocks),
        DiTConfig(
            layers,
            width,
            heads,
            kv_heads=heads,
            condition_width=256,
            patch=2,
            window=4,
            time_every=1,
            flow_after=0,
            sampling_steps=2,
            clip_frames=8,
            # Frame by frame, `fsdp` would gather every matrix for each frame, where a parallel pass does so once.
            own_output_share=0.0,
        ),
    )


def _published_tokens(patch: int) -> TokeniserConfig:
    return TokeniserConfig(patch, width=768, heads=6, encoder_layers=12, decoder_layers=12, codes=16_384)


_RACE = Screen(720, 480, 60, ("forward", "back", "left", "right"))
_GAMEPAD = Screen(300, 180, 10, (*(f"button_{n}" for n in range(12)), "move_x", "move_y", "look_x", "look_y"))
_SHOOTER = Screen(640, 360, 10, ("forward", "back", "strafe_left", "strafe_right", "left", "right", "jump", "fire"))
_PLATFORM = Screen(256, 256, 60, ("left", "right", "jump"))

# Every stage in two or three minutes on two cores. It learns colours and little else.
register("tiny")(
    Preset(
        game="doom",
        frames=4096,
        codec=AutoencoderConfig(patch=8, encoder_widths=(32,), decoder_widths=(32,), decoder_blocks=1, crop=8),
        codec_training=Schedule(steps=200, batch=8, learning_rate=1e-2, save_every=50),
        # With less training, or a loss on edges, it sharpens a resting picture until that is noise.
        dynamics=DiTConfig(
            2, 64, heads=2, kv_heads=1, patch=2, flow_after=1, own_output_share=0.9, worn_share=0.1, edge_weight=0.0
        ),
        dynamics_training=Schedule(steps=400, batch=8, learning_rate=6e-3, save_every=50),
        distillation=Schedule(steps=20, batch=8, save_every=50),
        predictor=PredictorConfig(layers=1, width=32),
        predictor_training=Schedule(steps=20, batch=8, learning_rate=6e-3, save_every=50),
        guesser_training=Schedule(steps=50, batch=32, learning_rate=1e-2, save_every=50),
        scorekeeper_training=Schedule(steps=100, batch=32, learning_rate=6e-3, save_every=50),
        variables_training=Schedule(steps=800, batch=16, learning_rate=6e-3, save_every=1000),
        reader_training=Schedule(steps=200, batch=16, learning_rate=6e-3, save_every=1000),
    )
)
# DIAMOND's Atari network, for frames of about 64×64. With --init it fine-tunes whatever `convert` has made.
register("diamond")(
    Preset(
        screen=Screen(64, 64, 15, ("left", "right", "fire")),
        codec=PixelsConfig(),
        codec_training=Schedule(),
        dynamics=DiamondConfig(),
        dynamics_training=Schedule(steps=20_000, batch=8, learning_rate=5e-4, weight_decay=0.01),
        variables_training=Schedule(),
    )
)
# Shapes for experiments with speed. Their schedules are a starting point, and have not been run.
_RACE_720 = _full_size(_RACE, layers=30, width=1920, decoder_widths=(128, 256, 512, 512), blocks=4)
register("race-720")(_RACE_720)
# With the decoder that the paper has. --codec-from hf://stabilityai/sd-vae-ft-mse gives it its weights.
register("race-720-sdvae")(dataclasses.replace(_RACE_720, codec=SDVAEConfig()))
# As many weights and tokens, in heads that fill a matrix unit.
_H128 = _full_size(_RACE, 26, 2048, (128, 256, 512, 512), blocks=4, head_size=128)
register("race-720-h128")(
    dataclasses.replace(_H128, dynamics_training=dataclasses.replace(_H128.dynamics_training, keep="attention,qkv"))
)
register("platform-256")(_full_size(_PLATFORM, layers=12, width=768, decoder_widths=(128, 256, 512, 512), blocks=4))
register("mid")(_full_size(_PLATFORM, layers=12, width=512, decoder_widths=(16, 48, 96, 192), blocks=1))
register("wham-1.6b")(
    _at_scale(
        _GAMEPAD,
        _published_tokens(patch=10),
        WHAMConfig(32, 2048, 16, 16, window=9, reach=1, code_width=256, clip_frames=11),
    )
)
register("whamm-640")(
    _at_scale(
        _SHOOTER,
        _published_tokens(patch=20),
        WHAMMConfig(
            20,
            1536,
            12,
            4,
            window=8,
            reach=1,
            code_width=256,
            clip_frames=10,
            refiner_layers=10,
            condition_width=128,
            sampling_steps=5,
            own_output_share=0.0,
        ),
    )
)
