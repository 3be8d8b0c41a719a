"""The README.md of a model's folder, in the form that Hugging Face shows as a model card."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from etils import epath

from worldmodel.core import registry
from worldmodel.engine.config import ModelConfig
from worldmodel.files import write_whole
from worldmodel.hub import ADDRESS

CARD = "README.md"
MARK = b"<!-- Written by worldmodel, which leaves this file alone once you have edited it. "


def write_card(folder: epath.Path, config: ModelConfig, frames: int, built_on: Sequence[Mapping[str, str]]) -> None:
    """`frames` is how many it was trained on."""
    file = folder / CARD
    if not file.exists() or (old := file.read_bytes()) == _signed(old.rpartition(MARK)[0]):
        write_whole(file, _signed(_card(config, frames, built_on).encode(errors="replace")))


def _signed(text: bytes) -> bytes:
    return text + MARK + hashlib.sha256(text).hexdigest()[:16].encode() + b" -->\n"


def _code(text: Any) -> str:
    """Names are users' text, and must not end the span, the cell or the line."""
    return "`" + re.sub(r"[`|\s]+", " ", str(text)) + "`"


def _card(config: ModelConfig, frames: int, built_on: Sequence[Mapping[str, str]]) -> str:
    spec, weights = config.spec, sum(math.prod(each.shape) for each in jax.tree.leaves(config.abstract()))
    bases = [found["name"] for each in built_on if (found := ADDRESS.fullmatch(each["source"]))]
    front = {"library_name": "worldmodel", "tags": ["world-model", "jax"], "base_model": bases}
    facts = {
        "Picture": f"{spec.width}×{spec.height} at {spec.fps:g} fps",
        "Players": spec.players,
        "Controls": ", ".join(map(_code, spec.controls)),
        "Variables": ", ".join(map(_code, spec.variables)),
        "Parts": ", ".join(_code(registry.name_of(type(part))) for part in config.parts.values()),
        "Weights": f"{weights:,}",
        "Needs": ", ".join(map(_code, sorted(set(config.packages().values())))),
        "Trained on": f"{frames:,} frames" * bool(frames),
        "Built on": "; ".join(", ".join(f"{key} {_code(value)}" for key, value in each.items()) for each in built_on),
    }
    lines = [
        "---",
        # JSON is YAML too.
        *(f"{name}: {json.dumps(value)}" for name, value in front.items() if value),
        "---",
        "",
        "# A playable world model",
        "",
        "It draws a game frame by frame, as you play. With worldmodel and its `hub` extra:",
        "",
        "```sh\nworldmodel serve hf://OWNER/NAME\n```",
        "",
        "| | |\n|---|---|",
        *(f"| {name} | {value} |" for name, value in facts.items() if value),
        "",
        "The weights' file also holds the frames that play begins from. The licences of the game's art, and of any",
        "weights that this was built on, apply.",
    ]
    return "\n".join(lines) + "\n\n"
