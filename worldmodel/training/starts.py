"""The frames that a model begins play from."""

from collections.abc import Sequence

import numpy as np

from worldmodel.data.sequences import SequenceReader
from worldmodel.games.runs import PIECE

STARTS, CANDIDATES = 8, 64
# An intro is sought in this many games, up to this many frames.
COMPARED_GAMES, LONGEST_INTRO = 16, 200
# A start lies this many frames after an intro, so that it no longer looks like one.
UNDER_WAY = 8


def starts_of(reader: SequenceReader) -> np.ndarray:
    """The openings with the most to look at. They are those of games, if the store tells them from its other cuts."""
    games = [episode for episode, notes in enumerate(reader.notes) if PIECE not in notes] or range(len(reader.notes))
    games = games[:: len(games) // CANDIDATES + 1]
    # A model that can't count to the end of an intro would stay in it for ever.
    first = intro + UNDER_WAY if (intro := _intro(reader, games[:COMPARED_GAMES])) > 1 else 0
    places = ((game, min(first, reader.lengths[game] - 1)) for game in games)
    frames = [reader.read(game, at, at + 1)["frames"][0] for game, at in places]
    openings = np.stack([*{frame.tobytes(): frame for frame in frames}.values()])
    edges = np.abs(np.diff(openings.astype(np.int16), axis=3)).mean(axis=(1, 2, 3, 4))
    return openings[np.argsort(-edges, kind="stable")[:STARTS]]


def _intro(reader: SequenceReader, games: Sequence[int]) -> int:
    """The frames that all of them begin with, whatever the player does. It is 0 if they never part."""
    for at in range(min(LONGEST_INTRO, *(reader.lengths[game] for game in games))):
        frames = (reader.read(game, at, at + 1)["frames"] for game in games)
        first = next(frames)
        if any((frame != first).any() for frame in frames):
            return at
    return 0
