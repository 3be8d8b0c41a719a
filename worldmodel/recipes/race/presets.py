"""How the race is learned. docs/reference/bundled-models.md has the times and scores."""

import dataclasses

from worldmodel.codecs.autoencoder import AutoencoderConfig
from worldmodel.codecs.upsampler import UpsamplerConfig
from worldmodel.core.registry import register
from worldmodel.core.schedule import Imagination, Painting, Schedule
from worldmodel.heads.agent import AgentConfig
from worldmodel.heads.reward_model import RewardModelConfig
from worldmodel.heads.variables import VariablesConfig
from worldmodel.models.dit.diffusion import DiTConfig
from worldmodel.models.multiverse.family import MultiverseConfig
from worldmodel.recipes.race.scene_codec import SceneConfig
from worldmodel.recipes.race.wording import FILLERS, traits
from worldmodel.training.preset import Preset, Screen
from worldmodel.training.prompting import Prompting

_TWO_CARS = Screen(192, 128, 15, ("throttle", "brake", "steer"), players=2)
_RACE_MENU = (
    "snowy night",
    "green fields",
    "green fields at sunset",
    "moonlit meadows",
    "foggy fields",
    "a storm",
    "a stormy night",
    "deep snow",
    "snow at sunset",
    "the desert",
    "the desert at sunset",
    "the desert at night",
)
_PLAIN_RACE = Preset(
    screen=_TWO_CARS,
    game="race",
    frames=81_920,
    codec=SceneConfig(sprites=("red", "blue", "yellow")),
    codec_training=Schedule(steps=3000, batch=16, learning_rate=6e-3, weight_decay=0.01, save_every=1000),
    # With more noise on its past, or more of its own output, it doubts when cars meet and draws no burst.
    dynamics=DiTConfig(
        4,
        192,
        patch=1,
        flow_after=0,
        sampling_steps=4,
        clip_frames=8,
        own_output_share=0.5,
        context_noise=0.25,
        worn_share=0.05,
        pure_noise_share=0.5,
        edge_weight=0.0,
    ),
    dynamics_training=Schedule(steps=4000, batch=64, learning_rate=4e-3, save_every=1000),
    scorekeeper_training=Schedule(steps=1500, batch=128, learning_rate=4e-3, save_every=1000),
    imitation=Schedule(steps=1000, batch=128, learning_rate=4e-3, save_every=1000),
    practice=Imagination(steps=400, batch=32, learning_rate=2e-3, average_decay=0.95),
)

register("race")(_PLAIN_RACE)
_PAINTING = Painting(steps=3000, batch=32, learning_rate=1e-2, weight_decay=0.0, save_every=2500, looks=27)
_PROMPTING = Prompting(menu=_RACE_MENU, traits=traits(), fillers=FILLERS)
register("race-varied")(dataclasses.replace(_PLAIN_RACE, level="varied", painting=_PAINTING, prompting=_PROMPTING))

_GRAND_PRIX = Preset(
    screen=_TWO_CARS,
    game="race",
    level="drills",
    frames=143_360,
    codec=AutoencoderConfig(encoder_widths=(32,), decoder_widths=(64,), decoder_blocks=2),
    codec_training=Schedule(steps=7000, batch=8, learning_rate=5e-3, weight_decay=0.01, save_every=2000),
    variables=VariablesConfig(width=128, picture_width=0, reads_plan=True, min_p=1.0, mistaken_share=0.5),
    variables_training=Schedule(steps=9000, batch=48, learning_rate=3e-3, weight_decay=0.2, save_every=4000),
    reader_training=Schedule(steps=8000, batch=16, learning_rate=5e-3, save_every=4000),
    # The variables say all that there is to see, so the sketch does nearly everything.
    dynamics=DiTConfig(
        layers=2,
        width=96,
        heads=2,
        kv_heads=1,
        window=0,
        flow_after=0,
        sampling_steps=1,
        clip_frames=3,
        context_noise=0.5,
        worn_share=0.25,
        pure_noise_share=1.0,
        sketch_width=192,
        sketch_layers=3,
        sketch_depths=40,
    ),
    sketch_training=Schedule(15_000, 12, 8e-3, weight_decay=0.02, precision="bfloat16", save_every=4000),
    dynamics_training=Schedule(steps=1500, batch=8, learning_rate=6e-3, save_every=500),
    rare_share=0.1,
    scorekeeper=RewardModelConfig(reads_variables=True),
    scorekeeper_training=Schedule(steps=3000, batch=64, learning_rate=4e-3, save_every=3000),
    agent=AgentConfig(reads_variables=True),
    imitation=Schedule(steps=1000, batch=64, learning_rate=4e-3, save_every=1000),
    practice=Imagination(steps=1500, batch=64, learning_rate=2e-3, average_decay=0.95, save_every=500),
)
register("grand-prix")(_GRAND_PRIX)
# The bundled model. It adds the looks to its --init, keeps that world, and learns rewards and an agent anew.
_UNCHANGED = Schedule(steps=1, batch=8, learning_rate=1e-9)
register("grand-prix-varied")(
    dataclasses.replace(
        _GRAND_PRIX,
        init="race",
        level="varied-grand-prix",
        frames=25_600,
        painting=_PAINTING,
        prompting=_PROMPTING,
        variables_training=_UNCHANGED,
        reader_training=_UNCHANGED,
        sketch_training=_UNCHANGED,
        dynamics_training=_UNCHANGED,
    )
)
# The published design, in pixels.
register("multiverse")(
    Preset(
        screen=_TWO_CARS,
        game="race",
        frames=81_920,
        codec=UpsamplerConfig(),
        codec_training=Schedule(steps=1000, batch=8, learning_rate=1e-2, weight_decay=0.01, save_every=1000),
        dynamics=MultiverseConfig(),
        dynamics_training=Schedule(steps=8000, batch=8, learning_rate=6e-3, save_every=500),
    )
)
