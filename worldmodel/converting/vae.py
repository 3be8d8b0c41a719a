"""Stable Diffusion's VAE and TAESD, from diffusers' folders, and TAESD from its author's pairs of files."""

import functools
import itertools
import json
import os
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import nnx

from worldmodel.codecs.sd_vae import SDVAEConfig
from worldmodel.codecs.taesd import TAESDConfig
from worldmodel.converting.tensors import Tensors, converted, read_tensors, renamed, shape_of
from worldmodel.core.codec import CodecConfig
from worldmodel.core.errors import UserError
from worldmodel.core.settings import from_plain
from worldmodel.core.spec import Spec
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import HEADER, Model, bundled_names
from worldmodel.files import as_path
from worldmodel.hub import Folder, folder_at, is_on_hub
from worldmodel.models.dit.diffusion import DiTConfig

CONFIG = "config.json"
WEIGHTS = [f"diffusion_pytorch_model.{end}" for end in ("safetensors", "fp16.safetensors", "bin")]
HALF = re.compile(r"(.*)(?:en|de)coder(\.pth|\.safetensors)")
# These codecs take any size, and have no game. A run takes neither this nor the world model from their `Model`.
ANY_GAME = Spec(256, 256, 1, 30, ["any"])
MAX_LEVELS, MAX_BLOCKS = 8, 64

# diffusers' settings that we run only one value of.
FIXED = {
    "AutoencoderKL": {"in_channels": 3, "out_channels": 3, "act_fn": "silu"},
    "AutoencoderTiny": {
        "in_channels": 3,
        "out_channels": 3,
        "act_fn": "relu",
        "upsample_fn": "nearest",
        "upsampling_scaling_factor": 2,
    },
}
SD_NAMES = (
    (r"^\w+\.((post_)?quant_conv)", r"\1"),
    (r"(down|up)samplers\.(\d+)", r"\1_blocks.\2.\1samplers.0.conv"),
    (r"mid_block\.(attention\.|(?=group_norm))", "mid_block.attentions.0."),
)
# Of queries, keys, values and the output: before diffusers 0.17, and since.
OLD_ATTENTION, NEW_ATTENTION = ("query", "key", "value", "proj_attn"), ("to_q", "to_k", "to_v", "to_out.0")
TAESD_NAMES = (
    (r"^conv\.(\d)", lambda found: f"conv.{2 * int(found[1])}"),
    *((rf"pool\.{name}", f"pool.{at}") for name, at in (("widen", 0), ("norm", 1), ("narrow", 3))),
)


def open_codec(source: str | os.PathLike[str]) -> Model:
    """A model with no part but its codec, from one of ours or from a published VAE."""
    if not isinstance(source, str | os.PathLike) or source in bundled_names():
        return Model.open(source).with_codec_alone()
    if not is_on_hub(source) and (half := HALF.fullmatch((file := as_path(source)).name)):
        return _from_halves(Folder(file.parent), half[1], half[2])
    folder = folder_at(source)
    if (found := folder.find(HEADER, CONFIG)) and found.name == CONFIG:
        return _from_diffusers(folder, found)
    if not found and not folder.find(f"model/{HEADER}"):
        raise UserError(
            f"There is no codec at {source}. Give a model, a folder with diffusers' {CONFIG}, such as a pipeline's "
            f"vae, TAESD's NAME_decoder.pth, or hf://OWNER/NAME. The bundled models are {', '.join(bundled_names())}."
        )
    return Model.open(source).with_codec_alone()


def _from_diffusers(folder: Folder, file: epath.Path) -> Model:
    try:
        settings = dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{file} is damaged ({error}). Get it again.") from error
    if (kind := str(settings.get("_class_name"))) not in FIXED:
        raise UserError(f"{folder} is a {kind:.60}. The codecs that run here are {' and '.join(FIXED)}.")
    for name, value in FIXED[kind].items():
        if settings.get(name, value) != value:
            raise UserError(f"{folder} has {name} = {settings[name]!r:.40}, and only {value!r} runs here.")
    (tensors,), digest = read_tensors(folder.file(*WEIGHTS))
    config, naming = _sd_vae(settings, tensors) if kind == "AutoencoderKL" else _taesd(settings, tensors, "layers.")
    return _model(config, tensors, naming, folder, folder.origin(digest))


def _from_halves(folder: Folder, stem: str, suffix: str) -> Model:
    halves, digest = read_tensors(*(folder.file(f"{stem}{half}{suffix}") for half in ("encoder", "decoder")))
    pairs = zip(("encoder", "decoder"), halves, strict=True)
    tensors = {f"{half}.{name}": tensor for half, its in pairs for name, tensor in its.items()}
    source = f"{folder}/{stem}*{suffix}"
    config, naming = _taesd({"latent_channels": shape_of(tensors, "decoder.1.weight", 4, source)[1]}, tensors, "")
    return _model(config, tensors, naming, source, {"source": stem.rstrip("_"), "sha256": digest})


def _model(config: CodecConfig, tensors: Tensors, naming: Any, source: object, origin: dict[str, str]) -> Model:
    abstract = jax.eval_shape(lambda: config.build(ANY_GAME, nnx.Rngs(0)))
    unscaled = {"latent_mean": np.zeros(abstract.latent.shape[-1]), "latent_scale": np.ones(1)}
    parts = {"codec": converted(abstract, tensors, naming, source, unscaled)}
    starts = np.zeros((1, *ANY_GAME.frame_shape), np.uint8)
    return Model(ModelConfig(ANY_GAME, config, DiTConfig()), parts, starts, {}, origin=origin)


def _settings(cls: Any, fields: dict[str, Any]) -> Any:
    """None leaves a default, which is diffusers' too."""
    return from_plain(cls, {name: value for name, value in fields.items() if value is not None}, CONFIG, cls())


def _require_modest(levels: int, blocks: int) -> None:
    if levels > MAX_LEVELS or blocks > MAX_BLOCKS:
        raise UserError(f"A codec may have up to {MAX_LEVELS} levels of {MAX_BLOCKS} blocks.")


def _sd_vae(settings: dict[str, Any], tensors: Tensors) -> tuple[SDVAEConfig, Any]:
    fields = {
        "channels": settings.get("latent_channels"),
        "widths": settings.get("block_out_channels", [64]),
        "blocks": settings.get("layers_per_block", 1),
        "groups": settings.get("norm_num_groups"),
        "has_attention": settings.get("mid_block_add_attention"),
        "has_quant_conv": settings.get("use_quant_conv"),
        "has_post_quant_conv": settings.get("use_post_quant_conv"),
    }
    config = _settings(SDVAEConfig, fields)
    _require_modest(len(config.widths), config.blocks)
    *projections, output = OLD_ATTENTION if any(".proj_attn." in name for name in tensors) else NEW_ATTENTION

    def naming(name: str) -> list[str]:
        name = renamed(name, SD_NAMES).replace("out_proj", output)
        return [name.replace("qkv_proj", each) for each in projections] if "qkv_proj" in name else [name]

    return config, naming


def _taesd(settings: dict[str, Any], tensors: Tensors, inner: str) -> tuple[TAESDConfig, Any]:
    """Its layers are numbered in a row, those with no weights too. Its author's decoder has one more at the start."""
    widths = [settings.get(f"{half}_block_out_channels") or [64] for half in ("encoder", "decoder")]
    if not all(isinstance(each, list) for each in widths) or len({*map(str, itertools.chain(*widths))}) > 1:
        raise UserError(f"This TAESD's levels have the widths {widths!r:.80}, and only equal ones run here.")
    fields = {f"{half}_blocks": settings.get(f"num_{half}_blocks") for half in ("encoder", "decoder")}
    fields |= {"channels": settings.get("latent_channels"), "width": widths[0][0]}
    config = _settings(TAESDConfig, fields | {"has_pools": any(".pool." in name for name in tensors)})
    _require_modest(len(config.encoder_blocks), max(*config.encoder_blocks, *config.decoder_blocks))
    places = {}
    for half, blocks in (("encoder", config.encoder_blocks), ("decoder", config.decoder_blocks)):
        is_decoder = half == "decoder"
        layers: list[str | None] = [None] * (is_decoder and not inner)
        for at, count in enumerate(blocks):
            # A doubling comes before each later level's convolution, and a ReLU after the first's.
            layers += [None] * (is_decoder and at > 0) + [f"levels.{at}.enter"] + [None] * (is_decoder and not at)
            layers += [f"levels.{at}.blocks.{number}" for number in range(count)]
        places |= {f"{half}.{ours}.": f"{half}.{inner}{at}." for at, ours in enumerate([*layers, "leave"]) if ours}
    return config, functools.partial(_taesd_name, places)


def _taesd_name(places: dict[str, str], name: str) -> Sequence[str]:
    if re.search(r"levels\.[1-9]\.enter\.bias", name):
        return []
    ours = next(each for each in places if name.startswith(each))
    return [places[ours] + renamed(name.removeprefix(ours), TAESD_NAMES)]
