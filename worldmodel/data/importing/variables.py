"""A game's variables at each of a recording's frames."""

import numpy as np

from worldmodel.data.importing.recording import Alignment, Series, Track
from worldmodel.data.importing.timing import NEAR, SAME_MOMENT


def at_frames(track: Track, alignment: Alignment, fps: float) -> Series:
    """Those of its log, each from the last row at or before the frame, and those that the track has already."""
    times, logged = track.log.states()
    if not logged:
        return track.variables()
    places = np.arange(track.footage.count) if alignment.positions is None else alignment.positions
    if alignment.origin is None:
        rows = places if alignment.latest is None else alignment.latest
    else:
        if alignment.positions is None:
            # The row that ends a gap may come just after its frame, and the one before it is long out of date.
            slack = np.where(np.isin(places - 1, alignment.lost), NEAR / (track.footage.fps or fps), SAME_MOMENT)
            places = track.footage.moments(fps) + alignment.origin + slack
        rows = np.searchsorted(np.maximum.accumulate(times), places, side="right") - 1
    # A log may begin just after its first frame, or end just before its last.
    return {variable: values.take(rows, mode="clip") for variable, values in logged.items()} | track.variables()
