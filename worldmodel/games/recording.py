"""Records a bot's play into an episode store."""

import collections
import concurrent.futures
import contextlib
import itertools
import math
import os
from collections.abc import Iterator
from types import ModuleType

import numpy as np
from etils import epath

from worldmodel.data.store import HEADER, Episode, Episodes, append_episodes, create_store
from worldmodel.errors import UserError
from worldmodel.games import doom
from worldmodel.progress import progress_bar

# A game is a module with `SPEC`, `DEFAULT_LEVEL` and `launch(level)`.
GAMES = {"doom": doom}
EPISODE_FRAMES = 256
# Copies of the game that run side by side. With more, they only wait for the bots, which share one interpreter.
MAX_COPIES = 8


def find_game(name: str) -> ModuleType:
    if name not in GAMES:
        raise UserError(f"There is no game called {name!r}. Choose from: {', '.join(GAMES)}.")
    return GAMES[name]


def record(game: str, out: str | os.PathLike[str], frames: int, seed: int, level: str | None = None) -> Episodes:
    """Fills the store at `out` up to `frames` frames. A store that the same call began is carried on."""
    if frames < 2 or seed < 0:
        raise UserError(f"Recording needs at least 2 frames and a seed from 0 up. Got {frames} and {seed}.")
    module = find_game(game)
    source = {"game": game, "level": level or module.DEFAULT_LEVEL, "seed": seed}
    store = Episodes(out) if (epath.Path(out) / HEADER).exists() else None
    if store is not None and store.source != source:
        raise UserError(f"{out} holds another recording, and nothing is overwritten. Choose a new folder.")
    if store is not None and sum(store.reader.lengths) >= frames:
        return store

    first, done = (len(store), sum(store.reader.lengths)) if store is not None else (0, 0)
    copies = min(MAX_COPIES, os.cpu_count() or 1, math.ceil((frames - done) / EPISODE_FRAMES))
    with contextlib.ExitStack() as stack:
        games = [stack.enter_context(module.launch(source["level"])) for _ in range(copies)]
        threads = stack.enter_context(concurrent.futures.ThreadPoolExecutor(copies))
        report = stack.enter_context(progress_bar(f"recording {game}", frames, done))

        def start(number: int) -> concurrent.futures.Future[Episode]:
            # Each episode has its own seed, so neither a stop nor the number of copies changes a recording.
            return threads.submit(games[number % copies].play, np.random.default_rng([seed, number]), EPISODE_FRAMES)

        def episodes(done: int) -> Iterator[Episode]:
            playing = collections.deque(start(first + copy) for copy in range(copies))
            for number in itertools.count(first + copies):
                episode = playing.popleft().result()
                length = min(len(episode.frames), frames - done)
                if done + length < frames:
                    playing.append(start(number))
                yield Episode(episode.frames[:length], episode.actions[: length - 1])
                done += length
                report(done, "")
                if done == frames:
                    return

        append_episodes(create_store(out, module.SPEC, source) if store is None else store, episodes(done))
    return Episodes(out)
