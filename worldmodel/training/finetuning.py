"""What a run takes from the model that `--init` or `--codec-from` names."""

import dataclasses
import math

import numpy as np

from worldmodel.codecs.palette import LEAST_PSNR
from worldmodel.core.codec import CodecConfig
from worldmodel.core.errors import UserError
from worldmodel.core.parameters import named_weights
from worldmodel.data.clips import Clips
from worldmodel.data.store import Episodes
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import Model
from worldmodel.evaluation.round_trip import round_trip
from worldmodel.evaluation.scores import psnr
from worldmodel.heads.predictor import why_not_extrapolated
from worldmodel.progress import say
from worldmodel.training.preset import Preset

# Of the preset's learning rates, which are meant for random weights.
RATE_SHARE = 0.2
COMPARED_FRAMES = 16
CODEC_FIELDS = ("codec", "codec_training", "painting")


def _gentler(preset: Preset, name: str, most: float = math.inf, **changes: int) -> Preset:
    schedule = getattr(preset, name)
    rate = schedule.learning_rate if name in preset.lowered_rates else min(RATE_SHARE * schedule.learning_rate, most)
    lowered = tuple(sorted({*preset.lowered_rates, name}))
    return dataclasses.replace(
        preset, lowered_rates=lowered, **{name: dataclasses.replace(schedule, learning_rate=rate, **changes)}
    )


def on_codec(preset: Preset, codec: CodecConfig) -> Preset:
    """It has no steps, since it may well serve as it is."""
    most = codec.base.most_tuning_rate
    preset = _gentler(dataclasses.replace(preset, codec=codec.base), "codec_training", most, steps=0)
    return _gentler(preset, "painting", steps=0, looks=codec.styles) if codec.styles else preset


def for_finetuning(preset: Preset, init: ModelConfig) -> Preset:
    """With the networks of `init` and gentler rates."""
    abstract = init.abstract()
    if not hasattr(abstract["dynamics"], "distillation_loss"):
        preset = _gentler(preset, "distillation", steps=0)
    preset = dataclasses.replace(on_codec(preset, init.codec), dynamics=init.dynamics.undistilled())
    preset = _gentler(preset, "dynamics_training")
    if init.dynamics.sketch_path:
        preset = _gentler(preset, "sketch_training")
    for name, head in init.heads.items():
        if head.is_inherited and hasattr(preset, name):
            preset = _gentler(dataclasses.replace(preset, **{name: head}), head.stages()[0].schedule)
    return _gentler(preset, "predictor_training", steps=0) if why_not_extrapolated(abstract) else preset


def inherited(init: Model, config: ModelConfig, preset: Preset) -> dict[str, dict[str, np.ndarray]]:
    """Each part's weights, by name. Those that another frame size, other controls or looks reshape are left out."""
    source, is_wrapped_now = init.config, bool(config.codec.base_path and not init.config.codec.base_path)
    as_source = config.with_parts(
        codec=config.codec.base if is_wrapped_now else config.codec,
        prompts=source.heads.get("prompts"),
        **{name: None for name, head in config.heads.items() if head.for_variables and name not in source.heads},
    )
    on_own_game, wanted = dataclasses.replace(as_source, spec=source.spec).abstract(), config.abstract()
    given, fresh = {}, []
    for part in (name for name, each in config.parts.items() if each.is_inherited and name in init.parts):
        if _shapes(on_own_game[part]) != _shapes(init.parts[part]):
            raise UserError(f"The weights of --init or --codec-from don't fit these --{part} flags. Leave those out.")
        prefix = f"{config.codec.base_path}." * (is_wrapped_now and part == "codec")
        weights, shapes = (
            {prefix + name: each for name, each in named_weights(init.parts[part]).items()},
            _shapes(wanted[part]),
        )
        given[part] = {name: weight for name, weight in weights.items() if weight.shape == shapes.get(name)}
        fresh += [f"{part}.{name}" for name in weights if name in shapes.keys() - given[part].keys()]
    if not preset.codec_training.steps and any(name.startswith("codec.") for name in fresh):
        raise UserError("That model's codec is made for frames of another size. Give --codec-training.steps too.")
    if fresh:
        say(f"Its controls, size, looks, prompts or variables differ, so these begin at random: {', '.join(fresh)}")
    return given


def require_its_colours(init: Model, store: Episodes) -> None:
    """A palette is never trained, so it would draw another game in the wrong colours for good."""
    if init.codec.latent.is_picture:
        real = Clips(store.reader, "frames", 1).spread(COMPARED_FRAMES)["frames"]
        if (kept := psnr(round_trip(init.codec, real, store.spec), real)) < LEAST_PSNR:
            raise UserError(
                f"{store.path} has other colours than that model's palette, which keeps only {kept:.0f} dB of them. "
                "Learn this game afresh, by train auto."
            )


def _shapes(network: object) -> dict[str, tuple[int, ...]]:
    return {name: weight.shape for name, weight in named_weights(network).items()}
