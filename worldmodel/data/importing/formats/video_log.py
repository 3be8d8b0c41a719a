"""A video beside a log of its name, or one whose HUD shows its controls."""

import pathlib
from collections.abc import Iterator

from worldmodel.core.registry import register
from worldmodel.data.importing import video
from worldmodel.data.importing.importer import Importer
from worldmodel.data.importing.logs import LogFile
from worldmodel.data.importing.recording import Recording, Track
from worldmodel.data.importing.screens import NO_LOG, screen_recording
from worldmodel.data.importing.source import Source, has_suffix


@register("video-log")
class VideoAndLog(Importer):
    title = "video and log"
    reads_screens = True
    reads_variables = True

    def recognises(self, path: pathlib.Path, source: Source) -> bool:
        return has_suffix(path, video.SUFFIXES)

    def recordings(self, path: pathlib.Path, source: Source) -> Iterator[Recording]:
        def track(file: LogFile | None) -> Track:
            return Track(source.cached(video.Video, path).footage(), NO_LOG if file is None else file.log())

        yield screen_recording(path, source, track)
