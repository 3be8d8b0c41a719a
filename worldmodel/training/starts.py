"""The frames that a model begins play from."""

from collections.abc import Sequence

import numpy as np

from worldmodel.core.tracking import Values
from worldmodel.core.variables import Variable
from worldmodel.data.sequences import SequenceReader
from worldmodel.data.store import Episodes
from worldmodel.data.variables import values_in
from worldmodel.games.runs import MIDWAY, PIECE

STARTS, CANDIDATES = 8, 64
# An opening is among so many frames. A cut changes over the first share of the pixels, and play under the second.
FIRST_FRAMES, CUT_SHARE, CALM_SHARE = 6, 0.5, 0.1


def starts_of(store: Episodes, variables: Sequence[Variable] = ()) -> tuple[np.ndarray, Values | None]:
    """The openings with the most to look at, and their variables.

    They are those of games, if the store tells them from its other cuts.
    """
    reader = store.reader
    games = [episode for episode, notes in enumerate(reader.notes) if {PIECE, MIDWAY}.isdisjoint(notes)]
    games = games or range(len(reader.notes))
    found = (_opening(reader, game) for game in games[:: len(games) // CANDIDATES + 1])
    distinct = [*{each["frames"].tobytes(): each for each in found}.values()]
    openings = np.concatenate([each["frames"] for each in distinct])
    edges = np.abs(np.diff(openings.astype(np.int16), axis=3)).mean(axis=(1, 2, 3, 4))
    chosen = np.argsort(-edges, kind="stable")[:STARTS]
    values = [values_in(distinct[each], variables, store.spec.players) for each in chosen if variables]
    return openings[chosen], np.concatenate(values) if variables else None


def _opening(reader: SequenceReader, game: int) -> dict[str, np.ndarray]:
    """A console may show a frame or two of something else as it starts, which a model all but never trains on."""
    arrays = reader.read(game, 0, min(FIRST_FRAMES, reader.lengths[game]))
    changed = (arrays["frames"][1:] != arrays["frames"][:-1]).any(axis=-1).mean(axis=(1, 2, 3))
    first = int(np.argmin(changed > CUT_SHARE)) if len(changed) and np.median(changed) < CALM_SHARE else 0
    return {name: array[first : first + 1].copy() for name, array in arrays.items()}
