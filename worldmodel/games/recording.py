"""Records a bot's play into an episode store."""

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

    with module.launch(source["level"]) as running:
        if store is None:
            store = create_store(out, module.SPEC, source)

        def episodes(number: int, done: int) -> Iterator[Episode]:
            while done < frames:
                # Each episode has its own seed, so a recording that is carried on equals one made in one go.
                episode = running.play(np.random.default_rng([seed, number]), min(EPISODE_FRAMES, frames - done))
                yield episode
                number, done = number + 1, done + len(episode.frames)
                report(done, "")

        with progress_bar(f"recording {game}", frames, sum(store.reader.lengths)) as report:
            append_episodes(store, episodes(len(store), sum(store.reader.lengths)))
    return Episodes(out)
