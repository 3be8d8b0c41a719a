"""LeRobot datasets. In version 2 an episode has its own files, and in version 3 many share a table and a video."""

import functools
import json
import math
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.registry import register
from worldmodel.data.importing.arrays import names_for
from worldmodel.data.importing.controls import control_name
from worldmodel.data.importing.importer import Importer
from worldmodel.data.importing.logs.states import read_series, reading_of, require_columns
from worldmodel.data.importing.parquet import Pictures, read_columns, runs
from worldmodel.data.importing.recording import Footage, Log, Recording, Row, Series, Track, Values
from worldmodel.data.importing.settings import MAX_CONTROLS
from worldmodel.data.importing.source import Source
from worldmodel.data.importing.stills import stills
from worldmodel.data.importing.video import Video


@register("lerobot")
class LeRobot(Importer):
    title = "LeRobot"
    reads_variables = True
    owns_folder = True

    def recognises(self, path: pathlib.Path, source: Source) -> bool:
        return (path / "meta/info.json").is_file()

    def recordings(self, path: pathlib.Path, source: Source) -> Iterator[Recording]:
        dataset = Dataset(path, source)
        listed = set()
        for table in sorted(path.glob("data/**/[!.]*.parquet")):
            try:
                episodes = np.ravel(read_columns(table, "episode_index")[0].to_pylist())
            except (OSError, ValueError) as error:
                yield Recording(table.relative_to(path).as_posix(), functools.partial(_refuse, error))
                continue
            for rows in runs(episodes):
                episode = int(episodes[rows.start])
                part = f"episode {episode}" + f", from row {rows.start} of {table.name}" * (episode in listed)
                listed.add(episode)
                yield Recording(part, functools.partial(dataset.tracks, table, episode, rows))
        promised = dataset.info.get("total_episodes") or 1
        if len(listed) < promised:
            raise UserError(f"Its data folder has the tables of {len(listed)} episodes out of {promised}.")


def _refuse(error: Exception) -> list[Track]:
    raise error


class Dataset:
    def __init__(self, root: pathlib.Path, source: Source) -> None:
        self._root, self._source = root, source
        self.info = json.loads((root / "meta/info.json").read_bytes() or "{}")
        features = self.info.get("features")
        if not features or not str(self.info.get("codebase_version")).startswith(("v2", "v3")):
            raise UserError("Its meta/info.json is empty, or is not from version 2 or 3. Get it again.")
        cameras = [name for name, feature in features.items() if feature["dtype"] in ("video", "image")]
        self._camera, self._note = source.settings.camera_among(cameras)
        self._is_video = features[self._camera]["dtype"] == "video"
        # Some datasets have the action in pieces, and some of those have it whole as well.
        actions = [name for name in features if name in ("action", "actions")]
        actions = actions or [name for name in features if name.startswith("action.")]
        self._names = {name: _names(name, features[name]) for name in actions}
        if not self._names:
            raise UserError("It has no feature called action.")
        self._variables = source.settings.logged_variables
        others = {
            name: _state_names(name, feature)
            for name, feature in (features.items() if self._variables else ())
            if name not in actions and re.match("bool|u?int|float", feature["dtype"])
            if math.prod(feature["shape"]) <= MAX_CONTROLS
        }
        require_columns("It", [name for each in others.values() for name in each], self._variables)
        wanted = {control_name(each.name) for each in self._variables}
        self._states = {name: parts for name, parts in others.items() if wanted.intersection(parts)}

    def tracks(self, table: pathlib.Path, episode: int, rows: range) -> list[Track]:
        needed = dict.fromkeys(["timestamp", *self._names, *self._states])
        columns = self._source.cached(read_columns, table, *needed).slice(rows.start, len(rows))
        times = np.ravel(columns["timestamp"].to_pylist()).astype(float).tolist()

        def log() -> Iterator[Row]:
            return zip(times, _rows(columns, self._names), strict=True)

        def states() -> tuple[list[float], Series]:
            numbered = enumerate(_rows(columns, self._states), rows.start + 1)
            return times, read_series(table.name, numbered, self._variables)

        if self._is_video:
            footage = self._video(episode)
            ends_with_it = footage.count and abs(times[-1] - footage.moments(1)[-1]) * self.info["fps"] <= 1.5
            if footage.count < 2 or not (ends_with_it or len(rows) == footage.count):
                raise UserError(f"It has {len(rows)} rows, timed to {times[-1]:.2f} s, and {footage.count} frames.")
        else:
            pictures = self._source.cached(Pictures, table, self._camera)
            footage = stills(len(rows), lambda number: pictures[rows[number]], float(self.info["fps"]))
        return [Track(footage, Log(table.name, log, reading=reading_of(self._variables), states=states), self._note)]

    def _video(self, episode: int) -> Footage:
        if self.info["codebase_version"].startswith("v2"):
            chunk = episode // (self.info.get("chunks_size") or 1000)
            return self._opened(episode_chunk=chunk, episode_index=episode).footage()
        if episode not in self._places:
            raise UserError("meta/episodes does not say where its video is. Was the dataset finalized?")
        chunk, file, start, stop = self._places[episode]
        video = self._opened(chunk_index=chunk, file_index=file)
        # The times are rounded, so each is taken to mean the nearest frame.
        first, last = np.searchsorted(video.times - video.times[0], np.array([start, stop]) - 0.5 / self.info["fps"])
        return video.footage(int(first), int(last))

    def _opened(self, **numbers: int) -> Video:
        name = self.info["video_path"].format(video_key=self._camera, **numbers)
        if pathlib.Path(name).is_absolute() or ".." in pathlib.Path(name).parts or not (self._root / name).is_file():
            raise UserError(f"Its video, {name}, is not in the dataset.")
        return self._source.cached(Video, self._root / name)

    @functools.cached_property
    def _places(self) -> dict[int, list[Any]]:
        fields = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
        names, places = [f"videos/{self._camera}/{field}" for field in fields], {}
        for path in self._root.glob("meta/episodes/**/[!.]*.parquet"):
            if path.stat().st_size:
                for row in read_columns(path, "episode_index", *names).to_pylist():
                    places[row["episode_index"]] = [row[name] for name in names]
        return places


def _rows(columns: Any, parts: dict[str, list[str]]) -> Iterator[Values]:
    """`parts` names the numbers of each feature."""
    names = [name for each in parts.values() for name in each]
    features = [np.array(columns[each].to_pylist(), float).reshape(len(columns), -1) for each in parts]
    for values in np.hstack(features):
        yield dict(zip(names, values.tolist(), strict=True))


def _given_names(feature: dict[str, Any]) -> list[str]:
    """A feature's names are a list, or lists by group, or absent."""
    given = feature.get("names") or []
    if isinstance(given, dict):
        return [each for key, group in given.items() for each in (group if isinstance(group, list) else [key])]
    return given


def _state_names(name: str, feature: dict[str, Any]) -> list[str]:
    """Two vectors may name their parts alike, so `x` of observation.state is state_x."""
    piece, width = name.removeprefix("observation."), math.prod(feature["shape"])
    return names_for(piece, width, [f"{piece} {each}" for each in _given_names(feature) if width > 1])


def _names(name: str, feature: dict[str, Any]) -> list[str]:
    given, piece = _given_names(feature), name.removeprefix("action.")
    return names_for(piece, math.prod(feature["shape"]), given if piece == name else [f"{piece} {n}" for n in given])
