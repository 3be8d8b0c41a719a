"""Minari's HDF5 datasets: a group for each episode, with one more observation than actions."""

import functools
import json
import math
import pathlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.registry import register
from worldmodel.core.spec import Control
from worldmodel.core.variables import Variable
from worldmodel.data.importing import hdf5
from worldmodel.data.importing.arrays import array_rows, names_for
from worldmodel.data.importing.importer import Importer
from worldmodel.data.importing.logs.states import read_series, reading_of
from worldmodel.data.importing.recording import Log, Recording, Series, Track, natural_order, require_readable
from worldmodel.data.importing.settings import MAX_CONTROLS
from worldmodel.data.importing.source import Source, has_suffix
from worldmodel.data.importing.stacks import newest_frame
from worldmodel.data.importing.stills import decoded, stills
from worldmodel.data.outcomes import ENDS, REWARDS

OUTCOMES = {REWARDS: "rewards", ENDS: "terminations"}


@register("minari")
class Minari(Importer):
    title = "Minari"
    reads_variables = True

    def recognises(self, path: pathlib.Path, source: Source) -> bool:
        return has_suffix(path, hdf5.SUFFIXES) and "episode_0/observations" in source.cached(hdf5.open_hdf5, path)

    def recordings(self, path: pathlib.Path, source: Source) -> Iterator[Recording]:
        file, beside = source.cached(hdf5.open_hdf5, path), path.with_name("metadata.json")
        # Early releases kept the metadata in the file itself.
        metadata = json.loads(beside.read_bytes()) if beside.exists() else file.attrs
        declared = tuple(_controls("", json.loads(metadata.get("action_space", "{}"))))
        leaves = _leaves("", file["episode_0/observations"])
        # Depth maps and segmentations come after colour.
        cameras = sorted(
            (name for name in leaves if _is_pictures(leaves[name])), key=lambda name: leaves[name].ndim == 3
        )
        camera, note = source.settings.camera_among(cameras)
        variables = source.settings.logged_variables

        def tracks(episode: str) -> list[Track]:
            group = source.cached(hdf5.open_hdf5, path)[episode]
            pictures, actions = _leaves("", group["observations"])[camera], _leaves("", group["actions"])
            if pictures.ndim > 2:
                require_readable((max(pictures.shape[1:]),) * 2)
            log = Log(
                "Its log",
                functools.partial(array_rows, {_named(key): actions[key] for key in actions}),
                declared,
                reading=reading_of(variables),
                states=lambda: ((), _series(group, len(pictures), variables) if variables else {}),
            )
            newest, stacked = newest_frame(len(pictures), functools.partial(_observation, pictures))
            footage = stills(len(pictures), lambda number: newest(_observation(pictures, number)))
            return [Track(footage, log, f"{note} {stacked}".strip(), outcomes=functools.partial(_outcomes, group))]

        for episode in sorted((key for key in file if key.startswith("episode_")), key=natural_order):
            yield Recording(episode, functools.partial(tracks, episode))


def _outcomes(group: Any) -> dict[str, np.ndarray]:
    return {name: np.asarray(group[key], float).ravel() for name, key in OUTCOMES.items() if key in group}


def _series(group: Any, frames: int, variables: Sequence[Variable]) -> Series:
    """An info that lacks the reset's entry is left out, since its values could be a frame early or late."""
    arrays = {
        name: leaf
        for part in ("observations", "infos")
        for name, leaf in _leaves("", group.get(part, {})).items()
        if name and leaf.shape[:1] == (frames,) and leaf.dtype.kind in "biuf" and leaf.size <= frames * MAX_CONTROLS
    }
    if not arrays:
        raise UserError("--variables needs infos or observations with a number for each frame, and it has none.")
    return read_series("It", enumerate((values for _, values in array_rows(arrays)), 1), variables)


def _leaves(path: str, node: Any) -> dict[str, Any]:
    """The arrays of a Dict or a Tuple space, by their paths."""
    if hasattr(node, "shape"):
        return {path: node}
    return {name: leaf for key in node for name, leaf in _leaves(f"{path}/{key}".lstrip("/"), node[key]).items()}


def _named(path: str) -> str:
    return re.sub(r"^(?=\d|$)", "action ", path.replace("_index_", "")) if "_index_" in path or not path else path


def _is_pictures(array: Any) -> bool:
    if array.ndim > 2:
        return array.dtype == np.uint8 and array.ndim <= 5
    # JPEGs are rows of bytes, which form a matrix if they all happen to be equally long.
    return array.ndim > 0 and len(array) > 0 and np.asarray(array[0]).tobytes().startswith(b"\xff\xd8\xff")


def _observation(pictures: Any, number: int) -> np.ndarray:
    picture = pictures[number]
    return np.asarray(decoded(picture.tobytes(), number)) if picture.ndim == 1 else picture


def _controls(path: str, space: dict[str, Any]) -> Iterator[Control]:
    """Those whose kind and range the action space gives."""
    kind = space.get("type")
    if kind in ("Dict", "Tuple"):
        inner = space["subspaces"]
        for key, each in inner.items() if kind == "Dict" else ((f"_index_{i}", each) for i, each in enumerate(inner)):
            yield from _controls(f"{path}/{key}".lstrip("/"), each)
    elif kind in ("Discrete", "MultiDiscrete"):
        counts = np.ravel(space["n" if kind == "Discrete" else "nvec"])
        starts = np.broadcast_to(np.ravel(space.get("start", 0)), counts.shape)
        for name, start, count in zip(names_for(_named(path), len(counts)), starts, counts, strict=True):
            high = start + max(1, count - 1)
            yield Control(name, "button" if (start, high) == (0, 1) else "choice", start, high, np.clip(0, start, high))
    elif kind == "Box":
        lows, highs = np.ravel(space["low"]), np.ravel(space["high"])
        for name, low, high in zip(names_for(_named(path), len(lows)), lows, highs, strict=True):
            if -math.inf < low < high < math.inf:
                yield Control(name, "stick", low, high, np.clip(0, low, high))
