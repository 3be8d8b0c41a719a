"""Training clips in which variables are set midway. No recording has one, and a world model would go on copying."""

import math

import numpy as np
import scipy.ndimage

from worldmodel.core.tracking import VALUE, VARIABLES, Tracker
from worldmodel.data.clips import Batch, Clips, Reader

# Displays are looked for in this many frames, or in fewer if they would have more numbers than this.
MOST_FRAMES, MOST_NUMBERS = 2048, 2**25
# A place displays a variable if that explains this share of its variance.
EXPLAINED = 0.8
# An edit falls among this many of a clip's last frames, since a family may score no others.
LAST_FRAMES = 5


class Edits:
    """The frames before an edit show another moment's value, where it is displayed.

    A position shows everywhere, so for those the whole of the other moment comes first.
    """

    def __init__(self, latents: Reader, tracker: Tracker) -> None:
        frames = Clips(latents, "latents", 1, beside=[VARIABLES])
        sample = frames.spread(min(len(frames), MOST_FRAMES, max(2, MOST_NUMBERS // frames[0]["latents"].size)))
        pictures, values = sample["latents"][:, 0].astype(np.float32), sample[VARIABLES][:, 0, :, VALUE]
        counted = np.flatnonzero(tracker.are("count", "flag"))
        found = {number: display(pictures, values[..., number]) for number in counted}
        self._displays = [(number, places) for number, places in found.items() if places.any()]
        self._has_positions = bool(tracker.are("position", "angle").any())

    def __call__(self, clip: Batch, other: Batch, rng: np.random.Generator) -> Batch:
        length, edited = len(clip["latents"]), {name: array.copy() for name, array in clip.items()}
        at = length - 1 - rng.integers(min(LAST_FRAMES, length - 1))
        if self._has_positions and (not self._displays or rng.random() < 0.5):
            for name, array in edited.items():
                # The action that leads to the edited frame is the clip's own.
                rows = at - (length - len(array))
                array[:rows] = other[name][:rows]
        elif self._displays:
            number, places = self._displays[rng.integers(len(self._displays))]
            edited["latents"][:at, places] = other["latents"][0, places]
            edited[VARIABLES][:at, :, VALUE, number] = other[VARIABLES][0, :, VALUE, number]
        return edited


def display(latents: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The places of each player's latent that follow from that player's `values`, such as a HUD's digits."""
    shares = []
    for views, own in zip(latents.swapaxes(0, 1), values.T, strict=True):
        groups = np.unique(own)[:, None] == own
        rows = views.reshape(len(views), -1) - views.mean(axis=0).ravel()
        total = np.einsum("fn,fn->n", rows, rows)
        between = np.sum((groups.astype(np.float32) @ rows) ** 2 / groups.sum(axis=1, keepdims=True), axis=0)
        # Of a place's channels together. Many small groups would explain anything, so this is the adjusted R².
        total, between = (each.reshape(views.shape[1:]).sum(axis=-1) for each in (total, between))
        freedom = (len(views) - 1) / (len(views) - len(groups)) if len(views) > len(groups) else math.inf
        shares.append((np.maximum(total - between, 1e-9) * freedom < (1 - EXPLAINED) * total) & (total > 1e-3))
    found = np.stack(shares)
    # A rare digit has strokes that the sample may lack.
    return scipy.ndimage.maximum_filter(found, (1, *[1 + 2 * (side // 64) for side in found.shape[1:]]))
