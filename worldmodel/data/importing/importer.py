"""What `import` needs of a format."""

import pathlib
from collections.abc import Iterator, Mapping
from typing import ClassVar

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.data.importing.arrays import array_rows
from worldmodel.data.importing.recording import Footage, Log, Recording, Track
from worldmodel.data.importing.settings import Size
from worldmodel.data.importing.source import Source, has_suffix
from worldmodel.pictures import resized


class Importer:
    """A new one owes `suffixes` and `read`. To stream, or for several players, it overrides `recordings` instead."""

    registry_kind: ClassVar = "importer"
    title: ClassVar[str] = ""
    """For the report. By default, its registered name."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """In lower case, such as `.npz`."""
    fps: ClassVar[float | None] = None
    """Of what `read` gives, if the format fixes it."""
    reads_screens: ClassVar[bool] = False
    """Whether it reads plain recordings of a screen, to which --hud and --players apply."""
    reads_variables: ClassVar[bool] = False
    """Whether its logs have the `states` that --variables names."""
    owns_folder: ClassVar[bool] = False
    """Whether a folder that it recognises holds no recordings but its own."""

    def recognises(self, path: pathlib.Path, source: Source) -> bool:
        """It is asked of every file and folder."""
        return has_suffix(path, self.suffixes)

    def read(self, path: pathlib.Path) -> tuple[np.ndarray, Mapping[str, np.ndarray]]:
        """uint8 RGB `[frames, height, width, 3]`, and each control's values by name. Value t leads to frame t + 1."""
        raise NotImplementedError

    def recordings(self, path: pathlib.Path, source: Source) -> Iterator[Recording]:
        def tracks() -> list[Track]:
            frames, controls = source.cached(self.read, path)
            if frames.dtype != np.uint8 or frames.shape[3:] != (3,) or not controls:
                raise UserError("Its importer must give uint8 [frames, height, width, 3], and at least one control.")
            if any(len(values) not in (len(frames), len(frames) - 1) for values in controls.values()):
                raise UserError(f"It has {len(frames):,} frames, and each control needs as many values, or one fewer.")

            def pictures(numbers: np.ndarray, size: Size) -> Iterator[np.ndarray]:
                return (resized(frames[number], *size) for number in numbers)

            footage = Footage((frames.shape[2], frames.shape[1]), len(frames), pictures, self.fps)
            return [Track(footage, Log(path.name, lambda: array_rows({k: np.asarray(v) for k, v in controls.items()})))]

        yield Recording("", tracks)
