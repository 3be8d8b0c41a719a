"""What can be asked of an import, and its limits."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Any, Literal, get_args

from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.core.variables import Variable, parse_variables

MAX_SOURCE_SIDE = 8192
# In the store, all players together. An episode of such frames is held in memory.
MAX_PIXELS = 3840 * 2160
MAX_FPS = 240
MAX_SHIFT = 1000
# These three are for one recording.
MAX_FRAMES, MAX_HOURS, MAX_PLAYERS = 20_000_000, 48, 16
MAX_CONTROLS = 256
# Of any number in a log.
LARGEST = 1e15
# For a format that keeps no frame rate.
USUAL_FPS = 30.0

Size = tuple[int, int]
"""Width, then height."""
Players = Literal["side-by-side", "top-bottom", "separate"]
Role = Literal[
    "time", "time_ms", "time_us", "time_ns", "frame", "index", "picture", "key", "event", "arguments", "keys", "bits",
    "word", "control", "episode", "done", "ignore",
]  # fmt: skip
"""What a log's column is."""
# The seconds in each one's unit.
CLOCKS: dict[Role, float] = {"time": 1, "time_ms": 1e-3, "time_us": 1e-6, "time_ns": 1e-9}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    size: Size | None = None
    fps: float | None = None
    shift: int = 0
    """Moves each action this many of the store's frames later."""
    camera: str | None = None
    """Which pictures to take from a dataset that has several."""
    hud: str | None = None
    """A file that says where the pictures show controls or variables. If it has a control, no log is read."""
    players: Players | None = None
    """How two players were recorded: on the halves of one screen, or each in a folder of their own."""
    columns: str | None = None
    """What some of the logs' columns are, as in `speed=ignore,t=time_ms`."""
    variables: str | None = None
    """The columns that are the game's variables, as in `lives,x=position`."""
    from_first_row: bool = False
    """Each log's first row is at its first frame, whatever its clock or its length."""
    hold_gaps: bool = False
    """A gap in the pictures or the log means that nothing changed, so no episode is cut there."""
    max_pixels: int | None = None
    """Without `size`: shrinks a player's frame to at most this many pixels, and keeps its shape."""
    max_fps: float | None = None
    """Without `fps`: keeps every second frame, or every third and so on, until the rate is at most this."""

    def __post_init__(self) -> None:
        if self.size and not (min(self.size) >= 1 and max(self.size) <= MAX_SOURCE_SIDE):
            raise UserError(f"Each side of --size must be from 1 to {MAX_SOURCE_SIDE}, not {show(self.size)}.")
        if self.size:
            require_storable(self.size, players=1)
        for rate in (self.fps, self.max_fps):
            if rate is not None and not 0 < rate <= MAX_FPS:
                raise UserError(f"--fps must be above 0 and at most {MAX_FPS}, not {rate:g}.")
        require_whole_number("--shift", self.shift, -MAX_SHIFT, MAX_SHIFT)
        if self.players not in (None, *get_args(Players)):
            raise UserError(f"--players is one of {', '.join(get_args(Players))}, not {self.players!r:.40}.")
        parse_roles(self.columns)
        parse_variables(self.variables or "")

    @property
    def logged_variables(self) -> tuple[Variable, ...]:
        return tuple(parse_variables(self.variables or ""))

    @property
    def split_axis(self) -> int | None:
        """The axis of a picture along which it is halved."""
        return {"top-bottom": 0, "side-by-side": 1}.get(self.players or "")

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self) | {"size": self.size and "{}x{}".format(*self.size)}
        fields["variables"] = self.variables if self.logged_variables else None
        return {name: value for name, value in fields.items() if value}

    def size_for(self, native: Size) -> Size:
        if self.size or self.max_pixels is None or math.prod(native) <= self.max_pixels:
            return self.size or native
        width, height = native
        rows = max(1, math.isqrt(self.max_pixels * height // width))
        return max(1, min(round(rows * width / height), self.max_pixels // rows)), rows

    def fps_for(self, native: float | None) -> float:
        """Frames that come with no rate are all kept, and the answer is only what they are played at."""
        if self.fps or native is None:
            return self.fps or min(USUAL_FPS, self.max_fps or math.inf)
        # A whole divisor keeps the steps even. The margin lets 30.001 pass for 30.
        return native / math.ceil(native / (self.max_fps or MAX_FPS) - 1e-3)

    def camera_among(self, names: Sequence[str]) -> tuple[str, str]:
        """The one that was asked for, or else the first, and a note if that was a choice."""
        if not names:
            raise UserError("It has no pictures of 8-bit pixels, and a world model learns from pictures.")
        if self.camera is None:
            return names[0], f"Took the camera {names[0]}. --camera picks from: {', '.join(names)}." * (len(names) > 1)
        for name in names:
            if name == self.camera or name.endswith((f".{self.camera}", f"/{self.camera}")):
                return name, ""
        raise UserError(f"It has no camera {self.camera!r}. Choose from: {', '.join(names)}.")


def parse_roles(text: str | None) -> dict[str, Role]:
    roles: dict[str, Any] = {}
    for each in filter(str.strip, re.split("[,;]", text or "")):
        name, _, role = each.rpartition("=")
        roles[name.strip()] = role = role.strip().lower()
        if not name.strip() or role not in get_args(Role):
            raise UserError(f"--columns takes NAME=ROLE, not {each!r:.40}. The roles: {', '.join(get_args(Role))}.")
    return roles


def require_storable(size: Size, players: int) -> None:
    if players * math.prod(size) > MAX_PIXELS:
        raise UserError(
            f"{players} picture(s) of {show(size)} are over the limit of {MAX_PIXELS:,} pixels a frame. "
            "Ask for fewer, as in --size 256x144."
        )


def show(size: Size) -> str:
    return "{}×{}".format(*size)
