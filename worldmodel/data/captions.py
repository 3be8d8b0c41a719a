"""What a store says in words: the extras `caption` and `caption_line`."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Int

from worldmodel.core.errors import UserError
from worldmodel.data.clips import Batch, Clips
from worldmodel.data.sequences import SequenceReader
from worldmodel.text import plain_prompt

CAPTION, LINE = "caption", "caption_line"
NO_LINE = -1
# A model must keep the world as it is when it has no prompt. So this share of an episode's stretches lose theirs.
UNCAPTIONED_SHARE, STRETCH_SECONDS = 0.3, 2
# The most clips that are looked at for each one with a steady caption.
TRIES = 32


def lines_of(notes: Mapping[str, str]) -> list[str]:
    return [plain_prompt(line) for line in notes.get(CAPTION, "").splitlines()]


def with_caption_dropout(
    arrays: Mapping[str, np.ndarray], lines: list[str], moves: int, fps: float, episode: int
) -> Int[np.ndarray, " moves"]:
    """The line that training gives with each action. It is never withheld just after a change."""
    said = np.ravel(arrays[LINE][len(arrays[LINE]) - moves :]) if LINE in arrays else np.full(moves, bool(lines) - 1)
    if len(said) != moves or not np.isin(said, range(NO_LINE, len(lines))).all() or (lines[1:] and LINE not in arrays):
        raise UserError(
            f"Episode {episode} has {len(lines)} line(s) of caption. Its extra {LINE!r} must give each action the "
            f"number of one, from 0, or {NO_LINE} for none."
        )
    stretch, steps = math.ceil(STRETCH_SECONDS * fps), np.arange(moves)
    changed_at = np.maximum.accumulate(np.where(np.diff(said, prepend=said[:1]) != 0, steps, -stretch))
    is_withheld = np.random.default_rng(episode).random(moves // stretch + 1) < UNCAPTIONED_SHARE
    return np.where(is_withheld[steps // stretch] & (steps - changed_at >= stretch), NO_LINE, said).astype(np.int32)


def steady_clips(
    reader: SequenceReader, length: int, count: int, among: Sequence[int] = (), beside: Sequence[str] = ()
) -> Batch:
    """Clips to judge a model by, from `among` these episodes if they have any.

    The model is given no captions, so those in which the caption changes are a last resort.
    """
    clips = next(filter(len, reversed(Clips(reader, "frames", length, beside=beside).split(among))))
    if not any(lines_of(notes)[1:] for notes in reader.notes):
        return clips.spread(count)
    tried = np.random.default_rng(0).choice(len(clips), min(len(clips), TRIES * count), replace=False)
    steady = (index for index in tried if len(np.unique(clips.with_extras(index).get(LINE, []))) < 2)
    return clips.at(itertools.islice(itertools.chain(steady, itertools.cycle(tried)), count))
