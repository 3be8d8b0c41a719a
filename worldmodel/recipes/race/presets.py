"""How the race is learned. docs/reference/bundled-models.md has the times and scores."""

import dataclasses

from worldmodel.codecs.upsampler import UpsamplerConfig
from worldmodel.core.registry import register
from worldmodel.core.schedule import Imagination, Painting, Schedule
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
# The bundled two-player model.
register("race-varied")(
    dataclasses.replace(
        _PLAIN_RACE,
        level="varied",
        painting=Painting(steps=3000, batch=32, learning_rate=1e-2, weight_decay=0.0, save_every=2500, looks=27),
        prompting=Prompting(menu=_RACE_MENU, traits=traits(), fillers=FILLERS),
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
