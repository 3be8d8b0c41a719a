"""The frames that a model begins play from."""

import numpy as np

from worldmodel.data.sequences import SequenceReader
from worldmodel.games.runs import PIECE

STARTS, CANDIDATES = 8, 64


def starts_of(reader: SequenceReader) -> np.ndarray:
    """The openings with the most to look at. They are those of games, if the store tells them from its other cuts."""
    games = [episode for episode, notes in enumerate(reader.notes) if PIECE not in notes] or range(len(reader.notes))
    frames = [reader.read(game, 0, 1)["frames"][0] for game in games[:: len(games) // CANDIDATES + 1]]
    openings = np.stack([*{frame.tobytes(): frame for frame in frames}.values()])
    edges = np.abs(np.diff(openings.astype(np.int16), axis=3)).mean(axis=(1, 2, 3, 4))
    return openings[np.argsort(-edges, kind="stable")[:STARTS]]
