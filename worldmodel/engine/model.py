"""A playable model: its networks and some starting frames, and the folder that holds them."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from etils import epath
from jaxtyping import UInt8

from parallel.mesh import host_device
from worldmodel.core.codec import Codec
from worldmodel.core.errors import UserError
from worldmodel.core.family import Family
from worldmodel.core.parameters import Buffer, filled, named_weights, variables
from worldmodel.core.tracking import Values
from worldmodel.engine.config import ModelConfig, Parts
from worldmodel.engine.weights_file import digest_of, packed, read_arrays
from worldmodel.files import make_folder, reachable, read_header, write_header, write_whole

FORMAT_VERSION = 1
HEADER = "model.json"
BUNDLED = epath.Path(__file__).parent.parent / "pretrained"
WAY_OUT = "Restore it from a copy. A run writes its model again when its train command is repeated."


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    config: ModelConfig
    parts: Parts
    starts: UInt8[np.ndarray, "starts players height width 3"]
    trained_on: Mapping[str, Any]
    """The fingerprint of the training store, so that `eval` can tell which episodes are unseen."""
    start_values: Values | None = None
    """The variables in each of the starts, if the game has any."""

    @classmethod
    def untrained(cls, config: ModelConfig, seed: int) -> Self:
        starts = np.random.default_rng(seed).integers(0, 256, (1, *config.spec.frame_shape), np.uint8)
        # On the host, like weights from a file. One chip may be too small for them.
        with jax.default_device(host_device()):
            return cls(config, jax.device_get(config.build(seed)), starts, {})

    @property
    def codec(self) -> Codec:
        return self.parts["codec"]

    @property
    def dynamics(self) -> Family:
        return self.parts["dynamics"]

    def digest(self) -> str:
        """Of the weights, exactly."""
        return digest_of(_as_stored(self.parts))

    def save(self, folder: epath.Path) -> None:
        """The weights' file is named after its digest and the header is written last, so a reader never gets a mix."""
        tree = _as_stored(self.parts)
        exact = {name for name, variable in variables(tree).items() if isinstance(variable, Buffer)}
        arrays = {
            name: np.asarray(weight, np.float32 if name in exact else np.float16)
            for name, weight in named_weights(tree).items()
        }
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise UserError("The weights are not finite, so training has diverged. Train with a lower learning rate.")
        starts = {"starts": self.starts, "start_values": self.start_values}
        content, digest = packed(
            arrays | {name: np.ascontiguousarray(each) for name, each in starts.items() if each is not None}
        )
        make_folder(folder)
        write_whole(_weights_file(folder, digest), content)
        about = {"packages": self.config.packages(), "trained_on": dict(self.trained_on), "sha256": digest}
        write_header(folder / HEADER, FORMAT_VERSION, self.config.to_json() | about)
        for file in folder.glob("weights-*"):
            if file != _weights_file(folder, digest):
                file.unlink()

    @classmethod
    def open(cls, name: str | os.PathLike[str]) -> Self:
        """`name` is a bundled model, a run folder or a model folder."""
        folder = _find(name)
        with read_header(folder / HEADER, FORMAT_VERSION, WAY_OUT) as header:
            config, digest = ModelConfig.from_json(header), header["sha256"]
            arrays = read_arrays(_weights_file(folder, digest), digest, WAY_OUT)
            starts, values, abstract = arrays.pop("starts"), arrays.pop("start_values", None), config.abstract()
            weights = jax.tree.leaves(filled(_as_stored(abstract), arrays))
            return cls(config, jax.tree.structure(abstract).unflatten(weights), starts, header["trained_on"], values)


def _as_stored(parts: Parts) -> Parts:
    """In the file of a model that takes prompts, the world model's names begin with `dynamics.family`."""
    return parts | {"dynamics": {"family": parts["dynamics"]}} if "prompts" in parts and "dynamics" in parts else parts


def bundled_names() -> list[str]:
    return sorted(header.parent.name for header in BUNDLED.glob(f"*/{HEADER}"))


def _weights_file(folder: epath.Path, digest: str) -> epath.Path:
    return folder / f"weights-{int(digest[:8], 16):08x}.safetensors"


def model_in(path: epath.Path) -> epath.Path | None:
    """Its own folder, if `path` is that or a run's."""
    return next((folder for folder in (path, path / "model") if path.is_dir() and (folder / HEADER).exists()), None)


def _find(name: str | os.PathLike[str]) -> epath.Path:
    if not isinstance(name, str | os.PathLike):
        raise UserError(f"A model is a bundled name or a folder, not {name!r:.40}.")
    own = model_in(reachable(name))
    if name in bundled_names() and own and own.resolve() != (BUNDLED / name).resolve():
        raise UserError(
            f"{name} is both a bundled model and a folder here. Give ./{name} for yours, or {BUNDLED / name} for the "
            "bundled one."
        )
    if folder := BUNDLED / name if name in bundled_names() else own:
        return folder
    raise UserError(
        f"There is no model at {name}. Give a bundled name ({', '.join(bundled_names())}), or the folder of a run "
        "that has saved its first dynamics checkpoint."
    )
