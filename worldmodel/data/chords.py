"""Which buttons the recordings never hold together. A network draws garbage for a chord that it has never seen."""

import itertools
from collections.abc import Collection

import numpy as np

from worldmodel.core.spec import Control, Spec
from worldmodel.data.clips import Reader, even_pieces

# A chord that is in none of so many steps is too rare to be learnt.
MAX_STEPS = 2**16
# Two buttons that had nothing to do with each other would have met this often.
FEWEST_MEETINGS = 20

Pairs = tuple[tuple[str, str], ...]


def exclusive_buttons(reader: Reader, spec: Spec, taught: Collection[str] = (), apart: Pairs = ()) -> Pairs:
    """In each pair and among them, the button that is held less comes first: a tap gets through a held direction.

    A network that is trained on has been `taught` the chords of some controls already, but for those that are `apart`.
    """
    buttons = [at for at, each in enumerate(spec.control_details) if each == Control(each.name)]
    pieces = [reader.read(*each)["actions"][..., buttons] > 0 for each in even_pieces(reader, MAX_STEPS, 0)]
    held = np.concatenate([np.concatenate(each) for each in pieces]).astype(np.float32)
    presses = sum((each[1:] & ~each[:-1]).sum(axis=(0, 1)) for each in pieces)
    by_chance = np.outer(presses, held.mean(axis=0))
    names, known, together = [spec.controls[at] for at in buttons], {*map(frozenset, apart)}, held.T @ held

    def is_exclusive(a: int, b: int) -> bool:
        if (pair := frozenset([names[a], names[b]])).issubset(taught):
            return pair in known and not together[a, b]
        return by_chance[a, b] + by_chance[b, a] >= FEWEST_MEETINGS and not together[a, b]

    pairs = itertools.combinations(np.argsort(held.sum(axis=0), kind="stable").tolist(), 2)
    return tuple((names[a], names[b]) for a, b in pairs if is_exclusive(a, b))
