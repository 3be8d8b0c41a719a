"""A checkpoint of DIAMOND's or Multiverse's, as a model. Its networks' sizes are read from its tensors."""

import collections
import dataclasses
import re

import jax.numpy as jnp
import numpy as np
from etils import epath

from worldmodel.codecs.identity import PixelsConfig
from worldmodel.converting import releases
from worldmodel.converting.releases import Release, Sampler
from worldmodel.converting.tensors import Tensors, converted, read_tensors, renamed, shape_of
from worldmodel.core.errors import UserError
from worldmodel.engine.config import ModelConfig
from worldmodel.engine.model import Model
from worldmodel.files import absolute, reachable
from worldmodel.hub import Repository, is_on_hub
from worldmodel.models.diamond.config import MAX_LEVELS, Diffusion
from worldmodel.models.diamond.family import stacked
from worldmodel.models.diamond.sizes import shrunk
from worldmodel.progress import say

# An Atari checkpoint's other networks. We train our own for rewards and agents.
LEFT_OUT = ("rew_end_model.", "actor_critic.")
ACTIONS, LAST = "denoiser.inner_model.act_emb.0.weight", "denoiser.inner_model.conv_out.weight"
NAMES = (
    (r"^act_emb\.table", ACTIONS),
    (r"attn_norm", "attn.norm.norm"),
    (r"norm_out", "norm_out.norm"),
    (r"cond_proj\.1", "cond_proj.2"),
    # Each list begins with a layer that does nothing.
    (r"(down|up)samples\.(\d+)", lambda found: f"{found[1]}samples.{int(found[2]) + 1}.conv"),
)
SPAWNS = ("spawn", "../spawn", "game/spawn")


def from_checkpoint(
    source: str, game: str | None = None, starts: str | None = None, sampler: Sampler | None = None
) -> Model:
    """`source` is a file. `game` is an Atari game's name, and `starts` is the others' spawn folder."""
    repository = Repository(source) if is_on_hub(source) else None
    if not source.endswith((".pt", ".pth", ".safetensors")):
        raise UserError(f"Give a checkpoint's file, such as Breakout.pt, not {source}. A VAE needs no converting.")
    file = repository.file("") if repository else reachable(source)
    if not file.exists() or file.is_dir():
        raise UserError(f"There is no file at {source}.")
    (tensors,), digest = read_tensors(file)
    # Training on several GPUs, and `torch.compile`, each wrap a module in another.
    tensors = {re.sub(r"\b(module|_orig_mod)\.", "", name): each for name, each in tensors.items()}
    if not any(name.startswith("denoiser.") for name in tensors):
        raise UserError(f"{source} has no tensor called denoiser.…, so it is neither DIAMOND's nor Multiverse's.")
    if others := sorted({name.partition(".")[0] for name in tensors if name.startswith(LEFT_OUT)}):
        say(f"Left out, since they don't draw the game: {', '.join(others)}.")
    tensors = {name: each for name, each in tensors.items() if not name.startswith(LEFT_OUT)}

    if repository and not starts and any(name.startswith("upsampler.") for name in tensors):
        repository.fetch_beside(*(f"{each}/*.npy" for each in SPAWNS))
    release = _release(tensors, file, game, starts, sampler)
    settings = release.config
    sizes = {name: _sized(getattr(settings, name), tensors, name, source) for name in ("denoiser", "upsampler")}
    config = ModelConfig(release.spec, PixelsConfig(), dataclasses.replace(settings, **sizes))
    given = {f"starts.{name}": each for name, each in release.past.items()}
    if given:
        given["starts.shrunk"] = np.asarray(shrunk(settings, stacked(jnp.asarray(release.starts) / 127.5 - 1)))
    parts = config.abstract()
    parts["dynamics"] = converted(parts["dynamics"], tensors, lambda name: [renamed(name, NAMES)], source, given)
    origin = repository.origin(digest) if repository else {"source": file.name, "sha256": digest}
    return Model(config, parts, release.starts, {}, built_on=[origin])


def _release(
    tensors: Tensors, file: epath.Path, game: str | None, starts: str | None, sampler: Sampler | None
) -> Release:
    if not any(name.startswith("upsampler.") or ".noise_cond_emb." in name for name in tensors):
        if starts or sampler:
            raise UserError("An Atari checkpoint starts from its game, and has one sampler. Leave those flags out.")
        try:
            return releases.atari(game or file.stem)
        except UserError as error:
            raise UserError(f"An Atari checkpoint needs its game's name, as in --game Breakout. {error}") from error
    if game:
        raise UserError("--game is for an Atari checkpoint, and this has an upsampler. Leave it out.")
    beside = [absolute(file.parent / each) for each in SPAWNS]
    spawn = reachable(starts) if starts else next((each for each in beside if each.exists()), beside[0])
    is_for_two = shape_of(tensors, LAST, 4, file)[0] == 6
    return (releases.racing if is_for_two else releases.counter_strike)(spawn, sampler or "fast")


def _sized(settings: Diffusion, tensors: Tensors, network: str, source: str) -> Diffusion:
    """By what most of the tensors say, so that the one that is wrong is the one that is named."""
    if not settings.widths:
        return settings
    sides, blocks, attends = collections.defaultdict(list), collections.Counter[tuple[int, int]](), []
    for name, tensor in tensors.items():
        if found := re.match(
            rf"{network}\.inner_model\.unet\.d_blocks\.(\d{{1,2}})\.resblocks\.(\d{{1,2}})\.(\w+)", name
        ):
            level = int(found[1])
            blocks[level, int(found[2])] += 1
            attends += [level] * (found[3] == "attn")
            sides[level] += tensor.shape[:1] * found[3].startswith("conv")
            sides["condition"] += tensor.shape[1:] * found[3].startswith("norm")
    depths = collections.Counter(level for (level, _), count in blocks.items() if count > 1)
    levels = next(
        level for level in range(MAX_LEVELS + 1) if level == MAX_LEVELS or not (depths[level] and sides[level])
    )
    if not levels or not sides["condition"]:
        raise UserError(f"In {source}, the tensors {network}.inner_model.unet.d_blocks.0.… are missing.")

    def commonest(key: int | str) -> int:
        return collections.Counter(sides[key]).most_common(1)[0][0]

    return dataclasses.replace(
        settings,
        widths=tuple(map(commonest, range(levels))),
        depths=tuple(depths[level] for level in range(levels)),
        attends_at=tuple(level for level in range(levels) if attends.count(level) > 1),
        condition_width=commonest("condition"),
    )
