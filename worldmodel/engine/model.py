"""A playable model: its networks and some starting frames, and the folder that holds them."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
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
from worldmodel.core.settings import from_plain, to_plain
from worldmodel.core.tracking import Values
from worldmodel.engine.config import ModelConfig, Parts
from worldmodel.engine.model_card import write_card
from worldmodel.engine.weights_file import digest_of, packed, read_arrays
from worldmodel.files import make_folder, reachable, read_header, write_header, write_whole
from worldmodel.hub import Folder, Repository, is_on_hub

FORMAT_VERSION = 1
HEADER = "model.json"
BUNDLED = epath.Path(__file__).parent.parent / "pretrained"
WAY_OUT = "Restore it from a copy. A run writes its model again when its train command is repeated."


@dataclasses.dataclass(frozen=True)
class About:
    """What the page tells a player."""

    goal: str = ""
    """A sentence or two on what to do in the game."""
    shown: tuple[str, ...] = ()
    """The counts and flags that it shows. By default, all."""


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    config: ModelConfig
    parts: Parts
    starts: UInt8[np.ndarray, "starts players height width 3"]
    trained_on: Mapping[str, Any]
    """The fingerprint of the training store, so that `eval` can tell which episodes are unseen."""
    start_values: Values | None = None
    """The variables in each of the starts, if the game has any."""
    built_on: Sequence[Mapping[str, str]] = ()
    """The `origin` of each model or codec that it took weights from."""
    origin: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Where it was opened: the source, any revision, and the digest of the weights' file."""
    about: About = About()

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

    def with_codec_alone(self) -> Self:
        return dataclasses.replace(self, parts={"codec": self.codec})

    def digest(self) -> str:
        """Of the weights, exactly."""
        return digest_of(_as_stored(self.parts))

    def save(self, folder: epath.Path, dtype: type = np.float16) -> None:
        """The weights' file is named after its digest and the header is written last, so a reader never gets a mix."""
        tree = _as_stored(self.parts)
        exact = {name for name, variable in variables(tree).items() if isinstance(variable, Buffer)}
        arrays = {
            name: np.asarray(weight, np.float32 if name in exact else dtype)
            for name, weight in named_weights(tree).items()
        }
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise UserError("The weights are not finite, so training has diverged. Train with a lower learning rate.")
        starts = {"starts": self.starts, "start_values": self.start_values}
        content, digest = packed(arrays | {name: np.asarray(each) for name, each in starts.items() if each is not None})
        make_folder(folder)
        write_whole(folder / _weights_name(digest), content)
        about = {"packages": self.config.packages(), "trained_on": dict(self.trained_on), "sha256": digest}
        about |= {"built_on": [*map(dict, self.built_on)]} if self.built_on else {}
        about |= {"about": to_plain(self.about)} if self.about != About() else {}
        write_header(folder / HEADER, FORMAT_VERSION, self.config.to_json() | about)
        write_card(folder, self.config, self.trained_on.get("frames", 0), self.built_on)
        for file in folder.glob("weights-*"):
            if file.name != _weights_name(digest):
                file.unlink()

    @classmethod
    def open(cls, name: str | os.PathLike[str]) -> Self:
        """`name` is a bundled model, a run folder, a model folder or `hf://OWNER/NAME`."""
        folder = Repository(str(name)) if is_on_hub(name) else Folder(_find(name))
        way_out = "Delete it from the cache, and it is downloaded again." if is_on_hub(name) else WAY_OUT
        if is_on_hub(name) and not folder.find(HEADER) and folder.find(f"model/{HEADER}"):
            # A whole run was uploaded.
            return cls.open(f"{str(name).rstrip('/')}/model")
        with read_header(folder.file(HEADER), FORMAT_VERSION, way_out) as header:
            config, digest = ModelConfig.from_json(header), header["sha256"]
            file = folder.file(_weights_name(digest)) if is_on_hub(name) else folder.path / _weights_name(digest)
            arrays = read_arrays(file, digest, way_out)
            starts, values, abstract = arrays.pop("starts"), arrays.pop("start_values", None), config.abstract()
            parts = jax.tree.structure(abstract).unflatten(jax.tree.leaves(filled(_as_stored(abstract), arrays)))
            built_on = [{str(key): str(each[key]) for key in ("source", *each)} for each in header.get("built_on", ())]
            about = from_plain(About, header.get("about", {}), "about")
            return cls(config, parts, starts, header["trained_on"], values, built_on, folder.origin(digest), about)


def _as_stored(parts: Parts) -> Parts:
    """In the file of a model that takes prompts, the world model's names begin with `dynamics.family`."""
    return parts | {"dynamics": {"family": parts["dynamics"]}} if "prompts" in parts and "dynamics" in parts else parts


def bundled_names() -> list[str]:
    return sorted(header.parent.name for header in BUNDLED.glob(f"*/{HEADER}"))


def _weights_name(digest: str) -> str:
    return f"weights-{int(digest[:8], 16):08x}.safetensors"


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
        f"There is no model at {name}. Give a bundled name ({', '.join(bundled_names())}), the folder of a run "
        "that has saved its first dynamics checkpoint, or hf://OWNER/NAME."
    )
