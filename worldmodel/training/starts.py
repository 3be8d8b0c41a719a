"""The frames that a model begins play from."""

import numpy as np

from worldmodel.data.sequences import SequenceReader
from worldmodel.games.runs import PIECE

STARTS, CANDIDATES = 8, 64
# An opening is among so many frames. A cut changes over the first share of the pixels, and play under the second.
FIRST_FRAMES, CUT_SHARE, CALM_SHARE = 6, 0.5, 0.1


def starts_of(reader: SequenceReader) -> np.ndarray:
    """The openings with the most to look at. They are those of games, if the store tells them from its other cuts."""
    games = [episode for episode, notes in enumerate(reader.notes) if PIECE not in notes] or range(len(reader.notes))
    frames = [_opening(reader, game) for game in games[:: len(games) // CANDIDATES + 1]]
    openings = np.stack([*{frame.tobytes(): frame for frame in frames}.values()])
    edges = np.abs(np.diff(openings.astype(np.int16), axis=3)).mean(axis=(1, 2, 3, 4))
    return openings[np.argsort(-edges, kind="stable")[:STARTS]]


def _opening(reader: SequenceReader, game: int) -> np.ndarray:
    """A console may show a frame or two of something else as it starts, which a model all but never trains on."""
    frames = reader.read(game, 0, min(FIRST_FRAMES, reader.lengths[game]))["frames"]
    changed = (frames[1:] != frames[:-1]).any(axis=-1).mean(axis=(1, 2, 3))
    is_calm = len(changed) and np.median(changed) < CALM_SHARE
    return frames[int(np.argmin(changed > CUT_SHARE)) if is_calm else 0].copy()
