import concurrent.futures
import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
from etils import epath
from tyro.conf import FlagCreatePairsOff, Positional

from parallel.mesh import DeviceMesh
from worldmodel.cli.options import parse
from worldmodel.cli.pod import PodPlayback
from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.engine import distributed
from worldmodel.engine.engine import engine_of
from worldmodel.engine.mirror import run_on_host_0
from worldmodel.engine.model import BUNDLED, Model, bundled_names
from worldmodel.engine.program import Program
from worldmodel.engine.speculation import require_guesses
from worldmodel.heads.predictor import why_not_extrapolated
from worldmodel.play.access import Access
from worldmodel.play.lobby import USUAL_ROOMS
from worldmodel.play.model_server import MAX_CONNECTIONS, Served
from worldmodel.play.questing import QuestFinder
from worldmodel.play.rollback import USUAL_ROLLBACK
from worldmodel.play.server import listen, serve
from worldmodel.play.service import Service
from worldmodel.play.snapshots import Snapshots, identity
from worldmodel.play.world import Switches
from worldmodel.quests.storytelling import Storyteller

USUAL_MODEL, MAX_ROLLBACK = "doom", 5
# What the page's switches turn on, unless a flag says otherwise.
USUAL_SHARE, USUAL_GUESSES = 1.0, 2
# Each doubling of the batch is one more program to compile before play, and a CPU gains little from it.
CPU_BATCH, ACCELERATOR_BATCH = 2, 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Serve(PodPlayback):
    """Play a model in a browser. A game for one gives each tab a world, and a game for more has rooms to share."""

    models: Positional[tuple[str, ...]] = ()
    """Bundled names, folders or hf://OWNER/NAME, which players choose among. By default doom, and the other bundled
    ones once they are chosen."""
    host: str = "127.0.0.1"
    """The address to listen on. Off loopback, players need a token."""
    port: int = 8000
    """0 picks a free one."""
    speculate: int = 0
    """Make the frames of this many likely actions ahead of time. The page can switch this and extrapolation."""
    rollback: float = USUAL_ROLLBACK
    """The most seconds by which a world goes back for an input that arrives late. With 0, none does."""
    rooms: int = USUAL_ROOMS
    """The most that may be open. Only those in play cost any time."""
    batch: int | None = None
    """The most rooms in one step. By default 16, or on a CPU 2, and there 1 for a game of one player."""
    snapshots: str | None = None
    """A folder, or gs://…, where rooms are saved each second, so that a restarted or second server carries on."""
    feedback: str | None = "feedback"
    """The moments that players mark are kept under this folder, by the model's name. None keeps nothing."""
    storyteller: str | None = None
    """A chat model's folder or Hugging Face name, to give each quest a line of story. It needs the story extra."""
    token: str | None = None
    """The secret in the players' link. By default WORLDMODEL_TOKEN, or off loopback a new one at each start."""
    public: FlagCreatePairsOff[bool] = False
    """Let anyone in, with no token."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Serve, "serve", arguments)
    require_whole_number("--rooms", options.rooms, 1, MAX_CONNECTIONS)
    require_whole_number("--batch", 1 if options.batch is None else options.batch, 1, MAX_CONNECTIONS)
    if not 0 <= options.rollback <= MAX_ROLLBACK:
        raise UserError(f"--rollback must be from 0 to {MAX_ROLLBACK} seconds, not {options.rollback}.")
    sources = {_name_of(source): source for source in options.models or [USUAL_MODEL]}
    if len(sources) < len(options.models):
        raise UserError("Two of those models have the same name, which is their folder's. Rename one.")
    with options.joined("serve") as mesh:
        opened = {name: _opened(options, source, mesh) for name, source in sources.items()}
        shared = [each for pair in opened.values() for each in pair]
        run_on_host_0(lambda: _serve(options, opened, mesh), shared[1].mesh, shared)


def _name_of(source: str) -> str:
    return os.path.basename(os.path.abspath(source).removesuffix("/model"))


def _opened(options: Serve, source: str, mesh: DeviceMesh) -> tuple[Any, Any]:
    """The model and its program."""
    model = distributed.on_each_host(lambda: Model.open(source))
    share = options.extrapolate or USUAL_SHARE * (not why_not_extrapolated(model.parts))
    return model, dataclasses.replace(options, extrapolate=share).program(model, mesh)


def _serve(options: Serve, opened: dict[str, tuple[Model, Program]], mesh: DeviceMesh) -> None:
    token = os.environ.get("WORLDMODEL_TOKEN") if options.token is None else options.token
    with listen(options.host, options.port) as listener:
        access = Access.on(listener.getsockname()[0], token, options.public)
        served = functools.partial(_served, options, concurrent.futures.ThreadPoolExecutor(1))
        first, *rest = (served(name, *each) for name, each in opened.items())
        others: dict[str, Any] = dict(zip([*opened][1:], rest, strict=True))
        # On several devices, a model that is starting and one in play could each wait for the other.
        if not options.models and opened[USUAL_MODEL][1].mesh.layout.devices == 1:
            for name in (name for name in bundled_names() if name != USUAL_MODEL):
                others[name] = lambda name=name: served(name, *_opened(options, str(BUNDLED / name), mesh))
        serve(first.backend, listener, access, options.rooms, first.snapshots, first.feedback, others)


def _served(options: Serve, worker: concurrent.futures.Executor, name: str, model: Model, program: Program) -> Served:
    engine = engine_of(model, program)
    guesses = options.speculate or USUAL_GUESSES * (model.parts.get("guesser") is not None)
    require_guesses(guesses, model.parts.get("guesser"))
    # For variables alone, the encoder is fetched only once a player uses a new word.
    is_wanted = "prompts" in model.parts or options.encoder
    if is_wanted and engine.interpreter and (obstacle := engine.interpreter.encoder.obstacle):
        if options.encoder:
            raise UserError(obstacle)
        print(f"The page will take only the model's own words as prompts. {obstacle}", flush=True)
    if options.storyteller and not QuestFinder.suits(engine):
        raise UserError("--storyteller is for quests, which need a model that has variables, served on one device.")
    storyteller = Storyteller(options.storyteller) if options.storyteller else None
    snapshots = None
    if options.snapshots is not None:
        snapshots = Snapshots(options.snapshots, identity(model, program.options.steps))
    batch = min(options.batch or _usual_batch(engine.spec.players), options.rooms)
    print(f"Compiling {name} for {jax.default_backend()}, {options.layout or 'one device'} …", flush=True)
    switches = Switches(options.extrapolate > 0, options.speculate > 0)
    service = Service.of(engine, guesses, switches, None, batch, storyteller, worker, options.rollback)
    service.about["name"] = name
    return Served(service, snapshots, None if options.feedback is None else epath.Path(options.feedback, name))


def _usual_batch(players: int) -> int:
    if jax.default_backend() != "cpu":
        return ACCELERATOR_BATCH
    return CPU_BATCH if players > 1 else 1
