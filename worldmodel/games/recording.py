"""Records a bot's play into an episode store."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath

from parallel import hosts
from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.core.spec import Spec
from worldmodel.data.store import (
    EPISODE_FRAMES,
    Episode,
    Episodes,
    append_episodes,
    create_store,
    is_store,
    require_new,
    writing_alone,
)
from worldmodel.games.job import GYM, Job, migrated
from worldmodel.games.processes import played_elsewhere
from worldmodel.games.runs import PIECE, Piece, played
from worldmodel.progress import progress_bar

USUAL_PROCESSES, MAX_PROCESSES = 8, 256
# Fewer frames than this are played before another process has started.
FRAMES_PER_PROCESS = 4 * EPISODE_FRAMES


def record(game: str, out: str | os.PathLike[str], frames: int, seed: int, level: str | None = None) -> Episodes:
    return record_job(Job(game, seed, level), out, frames)


def record_again(source: Mapping[str, Any], out: str | os.PathLike[str], frames: int, seed: int) -> Episodes:
    """The game of another store's `source`, at its size, by the game's own bot. A file never gets to name code."""
    if ":" in source["game"].removeprefix(GYM):
        raise UserError(f"{source['game']!r} names a module, which is not run unasked. Record it, and give --data.")
    size = tuple(source["size"]) if "size" in source else None
    job = Job(migrated(source)["game"], seed, source["level"], size, variables=source.get("variables"))
    return record_job(job, out, frames)


def record_job(job: Job, out: str | os.PathLike[str], frames: int, processes: int | None = None) -> Episodes:
    """Fills the store at `out` up to `frames` frames. A store that the same job began is carried on."""
    require_frames(frames)
    store = begun(job, out)
    done, notes = (sum(store.reader.lengths), store.reader.notes) if store is not None else (0, [])
    if not job.is_known_to_other_processes:
        processes = 1
    elif processes is None:
        processes = min(USUAL_PROCESSES, hosts.cores(), max(1, math.ceil((frames - done) / FRAMES_PER_PROCESS)))
    require_whole_number("--processes", processes, 1, MAX_PROCESSES)
    if store is not None and done >= frames:
        if store.incompleteness:
            # It holds all that is asked for now, and so is finished.
            with writing_alone(store):
                pass
        return Episodes(out) if store.incompleteness else store

    # The last run may have more to give. It is played again, and its stored pieces are passed over.
    starts = [index for index, note in enumerate(notes) if PIECE not in note] or [0]
    first, stored = len(starts) - 1, len(notes) - starts[-1]
    with contextlib.ExitStack() as stack:
        game = stack.enter_context(job.launch())
        players = [played(job, game, first, processes)]
        players += [stack.enter_context(played_elsewhere(job, first + n, processes)) for n in range(1, processes)]
        runs = (iter(player.__next__, None) for player in itertools.cycle(players))
        pieces = itertools.chain(itertools.islice(next(runs), stored, None), itertools.chain.from_iterable(runs))
        report = stack.enter_context(progress_bar(f"recording {job.game}", frames, done))
        # Before the store is made, so that a policy that fails at once leaves nothing behind.
        opening = [next(pieces)]

        def episodes(done: int) -> Iterator[Episode]:
            while done < frames:
                episode = _first_frames(opening.pop() if opening else next(pieces), frames - done)
                yield episode
                done += len(episode.frames)
                report(done, "")

        store = stack.enter_context(writing_alone(store_for(job, out, game.spec)))
        if len(store) != len(notes):
            raise UserError(f"Another command has just written to {out}. Run this one again to go on from there.")
        append_episodes(store, episodes(done))
    return Episodes(out)


def require_frames(frames: int) -> None:
    if frames < 2:
        raise UserError(f"Recording needs at least 2 frames, not {frames}.")


def begun(job: Job, out: str | os.PathLike[str]) -> Episodes | None:
    """The store at `out`, if this job began it. Anything else there is refused."""
    if not is_store(out):
        return require_new(epath.Path(out))
    store = Episodes(out)
    if migrated(store.source) != job.source:
        raise UserError(
            f"{out} holds another recording, {migrated(store.source)}. Nothing is overwritten: choose a new folder."
        )
    return store


def store_for(job: Job, out: str | os.PathLike[str], spec: Spec) -> Episodes:
    store = begun(job, out)
    # A store that was begun with no variables goes on without them.
    if store is not None and store.spec not in (spec, spec.with_variables(())):
        raise UserError(f"{job.game} has changed since {out} was begun, with {store.spec}. Choose a new folder.")
    return create_store(out, spec, job.source) if store is None else store


def _first_frames(piece: Piece, count: int) -> Episode:
    # Counted from the end, since an extra has a row for each frame or for each action.
    end = min(count - len(piece.frames), 0) or None
    extras = {name: extra if isinstance(extra, str) else extra[:end] for name, extra in piece.extras.items()}
    return Episode(piece.frames[:count], piece.actions[: count - 1], extras)
