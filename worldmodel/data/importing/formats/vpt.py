"""OpenAI's Minecraft recordings: a video, and a line of JSON for each frame. Idle frames are kept."""

import functools
import pathlib
from collections.abc import Iterator

from worldmodel.core.errors import UserError
from worldmodel.core.registry import register
from worldmodel.core.spec import Control
from worldmodel.data.importing import video
from worldmodel.data.importing.controls import control_name
from worldmodel.data.importing.importer import Importer
from worldmodel.data.importing.logs.states import read_series, reading_of
from worldmodel.data.importing.logs.table import json_objects, table_rows
from worldmodel.data.importing.recording import Log, Recording, Row, Track
from worldmodel.data.importing.source import Source, has_suffix

MOUSE_BUTTONS = {0: "mouse_left", 1: "mouse_right", 2: "mouse_middle"}
ATTACK = 0
DECLARED = (Control("hotbar", "choice", 0, 8),)


@register("vpt")
class VPT(Importer):
    title = "VPT"
    reads_variables = True

    def recognises(self, path: pathlib.Path, source: Source) -> bool:
        if not source.reads_logs or not has_suffix(path, video.SUFFIXES):
            return False
        if not has_suffix(log := source.log_for(path), [".jsonl"]):
            return False
        first = next((row for _, row in json_objects(log) if row), {})
        return "time" not in first and all(isinstance(first.get(part), dict) for part in ("keyboard", "mouse"))

    def recordings(self, path: pathlib.Path, source: Source) -> Iterator[Recording]:
        file, variables = source.log_for(path), source.settings.logged_variables
        log = Log(
            file.name,
            functools.partial(_rows, file),
            DECLARED,
            reading=reading_of(variables),
            states=lambda: ((), read_series(file.name, table_rows(file), variables)),
        )
        yield Recording("", lambda: [Track(source.cached(video.Video, path).footage(), log)])


def _rows(path: pathlib.Path) -> Iterator[Row]:
    """By their order, since `milli` is unreliable."""
    is_stuck = False
    rows = ((number, row) for number, row in json_objects(path) if row is not None)
    for count, (number, row) in enumerate(rows):
        try:
            mouse = row["mouse"]
            values = {control_name(key): 1.0 for key in row["keyboard"]["keys"]}
            values |= {"mouse_dx": float(mouse["dx"]), "mouse_dy": float(mouse["dy"])}
            values["hotbar"] = float(row.get("hotbar", 0))
            # The click that starts a recording stays down in the log, until the player really attacks.
            pressed = mouse.get("newButtons", [])
            is_stuck = (is_stuck and ATTACK not in pressed) if count else pressed == [ATTACK]
            held = [button for button in mouse["buttons"] if not (is_stuck and button == ATTACK)]
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path.name}, row {number}: it is not a row of a VPT log ({error!r:.60}).") from error
        yield None, values | {MOUSE_BUTTONS.get(button, f"mouse_{button + 1}"): 1.0 for button in held}
