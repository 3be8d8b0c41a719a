"""What the server needs of whatever it serves: a model, or a real game."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import simplejpeg
from jaxtyping import Bool, Float32, UInt8

from worldmodel.core.spec import Spec
from worldmodel.engine.editing import Context, Views
from worldmodel.pictures import contact_sheet
from worldmodel.prompts.interpreter import Interpreter
from worldmodel.prompts.request import Request

JPEG_QUALITY = 95
Arrays = dict[str, np.ndarray]


class Switches(NamedTuple):
    extrapolate: bool = False
    speculate: bool = False
    autopilot: bool = False


class Frame(NamedTuple):
    jpeg: Awaitable[bytes]
    was_skipped: bool = False
    was_guessed: bool = False
    action: np.ndarray | None = None
    """What led to it, with any seats that the model played. By default, the move's."""
    revised: Sequence[np.ndarray] = ()
    """The same for the frames before it, if they have been made again."""


class Finished(Exception):
    """A world can't go on, and the server stops. The message is for the player."""


class World(Protocol):
    @property
    def revisable(self) -> int:
        """How many of its last frames it can make again, with other actions."""
        ...

    @property
    def variables(self) -> dict[str, list[int]]:
        """Each player's counts and flags, as the last frame shows them."""
        ...

    async def restart(self) -> None: ...

    def look_ahead(self, after: Callable[[], Awaitable[None]], switches: Switches) -> None:
        """May work on the next frame in the background, once `after` has returned."""

    def leave(self) -> None: ...


@runtime_checkable
class Portable(Protocol):
    """A world that can be saved."""

    def copy(self) -> Awaitable[Callable[[], Arrays]]:
        """To be called between two steps. What it gives may be called at any time, on any thread."""
        ...

    async def put_back(self, arrays: Arrays) -> None: ...


@runtime_checkable
class Editable(Protocol):
    """A world that can be changed. `start_from`, `prompt` and `resume` are to be called between two steps."""

    spec: Spec

    def at_rest(self, views: Views) -> Context: ...

    async def context(self) -> Context:
        """Its last few frames."""
        ...

    async def start_from(self, context: Context) -> str | None:
        """Returns what the players should know of how that went."""

    async def prompt(self, request: Request) -> None: ...

    def earlier(self, seconds: float) -> Any:
        """A past for any world of its backend to `resume`. It ends that long ago, or as long ago as is remembered."""
        ...

    async def resume(self, past: Any) -> None: ...


@runtime_checkable
class Questing(Protocol):
    """A world that may have quests."""

    def ask_for_quest(self, seat: int) -> None: ...

    def quest(self, seat: int) -> dict[str, Any] | None:
        """How that seat's stands, for its page. None if the world has no quests."""


class Move(NamedTuple):
    world: World
    action: Float32[np.ndarray, "players controls"]
    switches: Switches
    is_free: Bool[np.ndarray, " players"]
    """Which seats have nobody in them, or on the way back."""
    revised: Sequence[np.ndarray] = ()
    """The actions that the last few frames should have had, now that late inputs are in."""


class RoomBackend(Protocol):
    """What all the rooms of one server share."""

    spec: Spec
    fps: float
    step_seconds: float
    """Of one world's, if it can be taken again."""
    about: dict[str, Any]
    """What the page says of the game, and of how it runs."""
    offered: Switches
    at_first: Switches
    has_agent: bool
    """Whether free seats are played."""
    past_seconds: int
    """How far back a room can go."""
    interpreter: Interpreter | None
    """Of prompts, if it takes any."""
    is_real: bool
    """Whether it is a real game, which has one room for as long as its player stays."""

    def enter(self) -> World: ...

    async def step(self, moves: list[Move]) -> list[Frame]: ...

    def close(self) -> None: ...


def as_jpeg(views: UInt8[np.ndarray, "players height width 3"]) -> bytes:
    """All the players' views, side by side."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(contact_sheet(views[None, None])), JPEG_QUALITY)


def coarser(jpeg: bytes, quality: int) -> bytes:
    return simplejpeg.encode_jpeg(simplejpeg.decode_jpeg(jpeg), quality, colorsubsampling="420")
