"""What makes a folder one run and no other: its header, which a resume must match."""

import json
from typing import Any

from etils import epath

from worldmodel.core.errors import UserError
from worldmodel.core.parameters import named_weights
from worldmodel.core.spec import Spec
from worldmodel.data.identity import identity_of_store
from worldmodel.data.sequences import SequenceReader, finished_parts
from worldmodel.data.store import Episodes
from worldmodel.engine import distributed
from worldmodel.engine.config import ModelConfig
from worldmodel.files import read_header, write_header
from worldmodel.training.folder import (
    CODEC_HEADER,
    CODEC_WEIGHTS,
    FORMAT_VERSION,
    HEADER,
    LATENTS,
    RECIPE,
    WAY_OUT,
    has_begun,
    is_run,
    with_checkpoints,
)
from worldmodel.training.stages import SKETCH, stages_of

# What the latents, and a codec that is not trained, follow from.
MADE_BEFORE_TRAINING = ("spec", "codec", "prompts", "store_identity")
# A run of release 0.1 has no digest of its store. So many episodes' actions are compared with its latents' instead.
COMPARED_EPISODES = 256


def claim(
    run: epath.Path, model_config: ModelConfig, store: Episodes, origins: dict[str, Any], held_out: float
) -> float:
    """Makes `run` a run of these networks, this store and this seed and so on, or checks that it is one.

    Returns the share of episodes that it holds out, which stays as it was at the first step.
    """

    about = {"packages": model_config.packages(), "held_out": held_out}

    def begin() -> None:
        header = _header(run) if is_run(run) else {}
        wanted = json.loads(json.dumps(model_config.to_json() | origins | about))
        is_settled = has_begun(run)
        updated = (
            header | {part: wanted[part] for part in _free_parts(run, header, model_config)} if is_settled else wanted
        )
        _require_same(run, updated, model_config, origins)
        updated["store_identity"] = identity = identity_of_store(store.reader, header.get("store_identity", {}))
        if is_settled and not _is_same_store(run, header, store, identity):
            raise UserError(
                f"{run} was begun with another store, with other frames, actions or extras than {store.path}. "
                "Use that one, or choose a new --out."
            )
        if not is_settled and any(header.get(name) != updated.get(name) for name in (*origins, *MADE_BEFORE_TRAINING)):
            _clear(run)
        if updated != header:
            write_header(run / HEADER, FORMAT_VERSION, updated)

    def check() -> float:
        if not is_run(run):
            raise UserError(
                f"{run} is not the folder that host 0 writes to. Give a shared one, or a gs:// path, as --out."
            )
        _require_same(run, header := _header(run), model_config, origins)
        return header.get("held_out", 0.0)

    distributed.on_host_0(begin)
    return distributed.on_each_host(check)


def begun_spec(run: epath.Path) -> Spec | None:
    return Spec.from_json(_header(run)["spec"]) if is_run(run) and has_begun(run) else None


def _header(run: epath.Path) -> dict[str, Any]:
    with read_header(run / HEADER, FORMAT_VERSION, WAY_OUT) as header:
        ModelConfig.from_json(header)
        return {name: value for name, value in header.items() if name != "format_version"}


def _free_parts(run: epath.Path, header: dict[str, Any], config: ModelConfig) -> list[str]:
    """A part's settings are free until its first stage has a checkpoint. The codec's never are."""
    firsts = {part: [stage.name for stage in stages[:1]] for part, stages in stages_of(config).items()}
    # Given a teacher, distillation may be the world model's first stage.
    firsts["dynamics"] = ["dynamics", *["distillation"] * bool(header.get("teacher"))]
    if _sketch_shapes(ModelConfig.from_json(header)) != _sketch_shapes(config):
        firsts["dynamics"].append(SKETCH)
    return [part for part, names in firsts.items() if part != "codec" and names and not with_checkpoints(run, *names)]


def _sketch_shapes(config: ModelConfig) -> dict[str, Any]:
    path = config.dynamics.sketch_path
    weights = named_weights(config.abstract()["dynamics"]) if path else {}
    return {name: each.shape for name, each in weights.items() if name.startswith(f"{path}.")}


def _clear(run: epath.Path) -> None:
    """What was made before the first step, for other settings or data."""
    if (run / LATENTS).exists():
        (run / LATENTS).rmtree()
    for name in (CODEC_HEADER, CODEC_WEIGHTS):
        (run / name).unlink(missing_ok=True)


def _is_same_store(run: epath.Path, header: dict[str, Any], store: Episodes, identity: dict[str, str]) -> bool:
    if "store_identity" in header:
        return header["store_identity"].get("digest") == identity["digest"]
    if (parts := finished_parts(run / LATENTS)) != set(range(len(parts))):
        return True
    latents = SequenceReader(run / LATENTS)
    episodes = range(0, len(latents.lengths), len(latents.lengths) // COMPARED_EPISODES + 1)
    return all(latents.checksums_of(n)["actions"] == store.reader.checksums_of(n)["actions"] for n in episodes)


def _require_same(run: epath.Path, header: dict[str, Any], model_config: ModelConfig, origins: dict[str, Any]) -> None:
    identity = model_config.identity()
    # Through the classes, so that a setting newer than the run counts as its default.
    begun = ModelConfig.from_json(header)
    before: dict[str, Any] = identity | begun.to_json()
    if begun.spec != model_config.spec:
        raise UserError(
            f"{run} was begun with another spec: {begun.spec}. Use its store and its settings, or choose a new --out."
        )
    for name, origin in origins.items():
        if header.get(name) != origin:
            was = header.get(name)
            was = f"one of {was['frames']:,} frames, which {RECIPE} may name" if name == "store" and was else was
            raise UserError(f"{run} was begun with another {name}: {was}. Use that, or choose a new --out.")
    if ("prompts" in begun.heads) != ("prompts" in model_config.heads):
        numbers = begun.channels.prompt + begun.channels.style
        raise UserError(f"{run} was begun with --prompting.numbers {numbers}. Give that, or choose a new --out.")
    # Prompts that pick a look are no input of any network.
    picks_looks = begun.channels.style and model_config.channels.style
    for part in (name for name in model_config.parts if not (name == "prompts" and picks_looks)):
        for name, value in identity[part].items():
            if before[part][name] != value:
                raise UserError(
                    f"{run} was begun with {part}.{name} = {before[part][name]}, not {value}. Give the same "
                    "settings to resume it, or choose a new --out."
                )
