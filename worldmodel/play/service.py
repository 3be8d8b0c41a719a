"""A model behind the page, with a world for each room."""

import asyncio
import concurrent.futures
import functools
import itertools
import math
import secrets
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import simplejpeg

from worldmodel.core.errors import UserError
from worldmodel.engine.editing import Context, Views
from worldmodel.engine.engine import Engine
from worldmodel.engine.past import Copy, Past
from worldmodel.engine.speculation import Moment, Speculator, as_arrays
from worldmodel.pictures import split_views
from worldmodel.play.about import about
from worldmodel.play.ahead import Made, NextFrame, compressed, made
from worldmodel.play.questing import QuestFinder, RoomQuests
from worldmodel.play.rollback import USUAL_ROLLBACK, Rollback, Step, reach, seconds_of_a_step
from worldmodel.play.world import Arrays, Frame, Move, Switches
from worldmodel.prompts.request import Request
from worldmodel.quests.pacing import Pacer
from worldmodel.quests.quests import Wording

Result = TypeVar("Result")
# Of each chip, for one room's past, and again for its last few frames. The usual 64 rooms then take up to 2 GiB.
ROOM_PAST_BYTES = 2**24
TRIED_FRAMES = 3


class Service:
    is_real = False

    def __init__(
        self,
        engine: Engine,
        guesses: int,
        at_first: Switches | None,
        fps: float | None,
        batch: int,
        storyteller: Wording | None,
        worker: concurrent.futures.Executor | None,
    ) -> None:
        self.about, self.rollback_frames, self.step_seconds = dict[str, Any](), 0, math.inf
        self.spec, self.fps, self.speculator = engine.spec, fps or engine.spec.fps, Speculator(engine, guesses)
        self.offered = Switches(engine.program.options.extrapolate > 0, guesses > 0, engine.program.plays_itself)
        self.context_frames, self.has_agent = engine.config.dynamics.context_frames, engine.has_agent
        self.interpreter = engine.interpreter
        self.quest_finder = QuestFinder(engine, storyteller) if QuestFinder.suits(engine) else None
        self.new_pacer = functools.partial(Pacer, engine) if Pacer.suits(engine) else None
        self.at_first, self.seeds = at_first or self.offered._replace(autopilot=False), itertools.count()
        # One thread runs the engine, in the order asked, so the sockets stay responsive.
        self.worker = worker or concurrent.futures.ThreadPoolExecutor(1)
        # Each size is a program. They double, so a step never has as many empty rows as rooms, `data` apart.
        self.sizes = [self.speculator.width]
        while self.sizes[-1] < batch:
            self.sizes.append(min(2 * self.sizes[-1], batch + -batch % self.speculator.width))
        self.template = self.speculator.start(0)
        self.past_seconds = self.empty_past().seconds
        self._stepped: set[ModelWorld] = set()

    @classmethod
    def of(
        cls,
        engine: Engine,
        guesses: int = 0,
        at_first: Switches | None = None,
        fps: float | None = None,
        batch: int = 1,
        storyteller: Wording | None = None,
        worker: concurrent.futures.Executor | None = None,
        rollback: float = USUAL_ROLLBACK,
    ) -> "Service":
        """Compiles all that play can need, for up to `batch` rooms in a step. By default, both shortcuts are on.

        Services that share devices share a `worker`. `rollback` is the most seconds that a late input goes back.
        """
        service = cls(engine, guesses, at_first, fps, batch, storyteller, worker)
        speculator, start = service.speculator, service.template
        if guesses:
            speculator.guesses(start)
        speculator.start(0, service.enter().at_rest(engine.starts[0]))
        for size in service.sizes:
            moments = [speculator.copy(start)] * size
            outcome = speculator.play_together(moments, [speculator.rest] * size, [False] * size, size)[0]
            speculator.copy(outcome.moment)
            compressed(outcome)
            if service.offered.autopilot:
                speculator.suggestions([start, outcome.moment])
        service.step_seconds = seconds_of_a_step(speculator, start)
        service.rollback_frames = reach(start, service.step_seconds, service.fps, rollback, ROOM_PAST_BYTES)
        service.about = about(engine) | {"rollback_frames": service.rollback_frames}
        return service

    def empty_past(self) -> Past[Awaitable[Moment]]:
        return Past(self.template.state, self.fps, ROOM_PAST_BYTES)

    def enter(self) -> "ModelWorld":
        return ModelWorld(self)

    async def step(self, moves: list[Move]) -> list[Frame]:
        worlds = {cast(ModelWorld, move.world) for move in moves}
        # Or a world that stands still would keep the whole of its last batch in memory.
        for world in self._stepped - worlds:
            await world.stand_apart()
        for move in moves:
            await cast(ModelWorld, move.world).revise(move.revised)
        for world in worlds:
            await world.give_prizes()
        self._stepped, most = worlds, self.sizes[-1]
        return [each for at in range(0, len(moves), most) for each in await self._step_batch(moves[at : at + most])]

    async def _step_batch(self, moves: list[Move]) -> list[Frame]:
        worlds = [cast(ModelWorld, move.world) for move in moves]
        actions = [np.ravel(action) for action in await self._piloted(worlds, moves)]
        extrapolates = [move.switches.extrapolate for move in moves]
        if len(moves) == 1:
            results = [await worlds[0].next.take(actions[0], extrapolates[0])]
        else:
            for world in worlds:
                world.next.abandon()
            moments, size = [world.next.moment for world in worlds], next(s for s in self.sizes if s >= len(moves))
            results = await made(self.worker, self.speculator.play_together, moments, actions, extrapolates, size)
        return [*map(ModelWorld.move_on, worlds, results, actions, moves)]

    async def _piloted(self, worlds: list["ModelWorld"], moves: list[Move]) -> list[np.ndarray]:
        """The actions, with the model's own in any seat that it plays."""
        rest, actions = self.spec.action(), [move.action for move in moves]
        seats = [((m.action == rest).all(axis=1) & m.switches.autopilot) | (m.is_free & self.has_agent) for m in moves]
        if not np.any(seats):
            return actions
        moments = [world.next.moment for world in worlds]
        chosen = await asyncio.get_running_loop().run_in_executor(self.worker, self.speculator.suggestions, moments)
        paced = [
            world.pacer.paced(action, rewards, ~seat) if world.pacer else action
            for world, (action, rewards), seat in zip(worlds, chosen, seats, strict=True)
        ]
        return list(np.where(np.array(seats)[..., None], paced, actions))

    def close(self) -> None:
        self.worker.shutdown()
        if self.quest_finder:
            self.quest_finder.thread.shutdown(cancel_futures=True)


class ModelWorld:
    def __init__(self, service: Service) -> None:
        self._service, self._speculator = service, service.speculator
        # Until its first restart, which comes before its first step.
        self.next = NextFrame(self._speculator, service.worker, service.template)
        self.spec, self._frame = service.spec, 0
        self._past, self._rollback = (
            service.empty_past(),
            Rollback(self._speculator, service.worker, service.rollback_frames),
        )
        self.variables: dict[str, list[int]] = {}
        self._revised: list[np.ndarray] = []
        self._quests = service.quest_finder and RoomQuests(service.quest_finder, secrets.randbits(32))
        self.pacer = service.new_pacer and service.new_pacer()
        # As JPEGs, which have been made in any case.
        self._recent: tuple[tuple[Awaitable[bytes], np.ndarray], ...] = ()

    @property
    def revisable(self) -> int:
        return len(self._rollback)

    async def revise(self, asked: Sequence[np.ndarray]) -> None:
        if not self._rollback.differs(asked):
            return
        self.next.abandon()
        self._point_at(await self._rollback.replayed(asked))
        # The pictures stay as they were shown.
        self._revised = self._rollback.taken(len(asked))
        taken = [*(action for _, action in self._recent[: -len(asked)]), *self._revised][-len(self._recent) :]
        self._recent = tuple((jpeg, action) for (jpeg, _), action in zip(self._recent, taken, strict=True))
        for at, kept in enumerate([*self._past.kept]):
            if (back := self._frame - kept.time) < len(asked):
                self._past.kept[at] = kept._replace(saved=self._rollback.copy(back))

    def move_on(self, result: Made, action: np.ndarray, move: Move) -> Frame:
        action = action.reshape(self.spec.players, -1)
        self._point_at(result.outcome.moment)
        self._rollback.add(Step(move.action, action, move.switches.extrapolate), self.next.moment)
        if (values := result.outcome.values) is not None:
            each = zip(self.spec.variable_details, values.T.tolist(), strict=True)
            self.variables = {variable.name: [*map(round, own)] for variable, own in each if variable.is_whole}
        if self._quests:
            self._quests.observe(self.next.moment, action)
            self._quests.search(lambda: self._on_worker(self._speculator.copy, self.next.moment))
        self._frame, is_new = self._frame + 1, not self._recent
        self._recent = (*self._recent, (result.jpeg, action))
        self._recent = self._recent[-self._service.context_frames :]
        if is_new or self._past.is_due(self._frame):
            copying = self._on_worker(self._speculator.copy, self.next.moment)
            self._past.keep(Copy(self._frame, copying, self._recent))
        revised, self._revised = self._revised, []
        return Frame(result.jpeg, result.outcome.skipped, result.was_guessed, action, revised)

    def go_to(self, moment: Moment) -> None:
        """By anything but a step, so that no input can go back past it."""
        self._point_at(moment)
        self._rollback.begin(moment)

    def _point_at(self, moment: Moment) -> None:
        self.next.abandon()
        self.next = NextFrame(self._speculator, self._service.worker, moment)

    async def restart(self) -> None:
        await self.start_from(())

    async def start_from(self, context: Context | tuple[()]) -> str | None:
        self.go_to(await self._on_worker(self._speculator.start, next(self._service.seeds), context, self.next.moment))
        self._recent = ()
        self._drop_quests()
        if self.pacer and not (context and context.is_same_world):
            self.pacer.restart()
        if context and not context.is_kept_in(await self._on_worker(self._tried, self.next.moment)):
            return "This model can't draw that picture: it knows only the world that it learned."
        return None

    def _tried(self, moment: Moment) -> Views:
        """What a copy looks like after a few frames at rest."""
        outcome = self._speculator.suppose(moment, [self._speculator.rest], False)[0]
        for _ in range(TRIED_FRAMES - 1):
            outcome = self._speculator.play(outcome.moment, [self._speculator.rest], False)[0]
        return np.asarray(outcome.frames)[0]

    async def prompt(self, request: Request) -> None:
        self.go_to(await self._on_worker(self._speculator.prompted, self.next.moment, request))
        if request.values is not None:
            self._drop_quests()

    def at_rest(self, views: Views) -> Context:
        return Context.of([views], [], self.spec, self._service.context_frames)

    async def context(self) -> Context:
        if not self._recent:
            raise UserError("This world has no frame to paste into yet. Play on for a moment.")
        jpegs, actions = zip(*self._recent, strict=True)
        frames = [split_views(simplejpeg.decode_jpeg(await jpeg), self.spec.players) for jpeg in jpegs]
        return Context.of(frames, actions, self.spec, self._service.context_frames)

    def earlier(self, seconds: float) -> Past[Awaitable[Moment]]:
        if not self._past.kept:
            raise UserError("This world has no past yet. Play on for a moment.")
        return self._past.up_to(self._frame - round(seconds * self._service.fps))

    async def resume(self, past: Past[Awaitable[Moment]]) -> None:
        self._past, (self._frame, saved, self._recent) = past, past.kept[-1]
        self.go_to(await self._on_worker(self._speculator.copy, await saved))
        self._drop_quests()

    def ask_for_quest(self, seat: int) -> None:
        if self._quests is None:
            raise UserError("Quests need a model that has variables, served on one device.")
        self._quests.ask(seat)

    def quest(self, seat: int) -> dict[str, Any] | None:
        return self._quests and self._quests.describe(seat)

    async def give_prizes(self) -> None:
        if (quests := self._quests) and quests.has_prizes:
            self.go_to(await self._on_worker(lambda: quests.with_prizes(self._speculator.copy(self.next.moment))))

    def _drop_quests(self) -> None:
        if self._quests:
            self._quests.drop()

    async def stand_apart(self) -> None:
        if self.next.moment.company > 1:
            self._point_at(await self._on_worker(self._speculator.copy, self.next.moment))

    def look_ahead(self, after: Callable[[], Awaitable[None]], switches: Switches) -> None:
        if switches.speculate:
            self.next.guess(after, switches.extrapolate)

    def leave(self) -> None:
        self.next.abandon()
        self._drop_quests()

    def copy(self) -> Awaitable[Callable[[], Arrays]]:
        moment = self.next.moment
        return self._on_worker(lambda: functools.partial(as_arrays, self._speculator.copy(moment)))

    async def put_back(self, arrays: Arrays) -> None:
        self.go_to(await asyncio.to_thread(self._speculator.put_back, arrays, self._service.template))

    def _on_worker(self, function: Callable[..., Result], *arguments: object) -> Awaitable[Result]:
        return asyncio.get_running_loop().run_in_executor(self._service.worker, function, *arguments)
