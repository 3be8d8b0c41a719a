"""Which buttons the recordings never hold together. A network draws garbage for a chord that it has never seen."""

import itertools

import numpy as np

from worldmodel.core.spec import Control, Spec
from worldmodel.data.clips import Reader, even_pieces

# A chord that is in none of so many steps is too rare to be learnt.
MAX_STEPS = 2**16
# Two buttons that had nothing to do with each other would have met this often.
FEWEST_MEETINGS = 20


def exclusive_buttons(reader: Reader, spec: Spec) -> tuple[tuple[str, str], ...]:
    """In each pair and among them, the button that is held less comes first: a tap gets through a held direction."""
    buttons = [at for at, each in enumerate(spec.control_details) if each == Control(each.name)]
    pieces = [reader.read(*each)["actions"][..., buttons] > 0 for each in even_pieces(reader, MAX_STEPS, 0)]
    held = np.concatenate([np.concatenate(each) for each in pieces]).astype(np.float32)
    presses = sum((each[1:] & ~each[:-1]).sum(axis=(0, 1)) for each in pieces)
    by_chance = np.outer(presses, held.mean(axis=0))
    is_exclusive = (held.T @ held == 0) & (by_chance + by_chance.T >= FEWEST_MEETINGS)
    pairs = itertools.combinations(np.argsort(held.sum(axis=0), kind="stable"), 2)
    return tuple((spec.controls[buttons[a]], spec.controls[buttons[b]]) for a, b in pairs if is_exclusive[a, b])
