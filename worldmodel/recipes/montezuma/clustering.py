"""Collects the sprite codec's pictures from recorded views. Gradients alone would never find the rare ones."""

import dataclasses
import warnings
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float32
from scipy.cluster.vq import kmeans2, vq

from worldmodel.core.errors import UserError

# Two values are unlike if they differ by more than this, out of 2.
UNLIKE = 0.15
# A band needs a new page if every one so far has more unlike values than this.
STRAY_VALUES = 8

# Pictures from -1 to 1, each with the row and the column of every sprite.
Sightings = Iterator[tuple[np.ndarray, np.ndarray]]


@dataclasses.dataclass
class _Page:
    band: int
    values: np.ndarray
    """Not a number where a sprite has always been in the way."""
    sightings: int = 1

    def differences(self, values: np.ndarray) -> int:
        return int(np.count_nonzero(np.abs(self.values - values) > UNLIKE))


def pages(
    views: Sightings, height: int, side: int, count: int
) -> tuple[Float32[np.ndarray, "count values"], Float32[np.ndarray, " count"]]:
    """Every look of the bands, and whose each is. Spare pages belong to no band."""
    found: list[_Page] = []
    for view, places in views:
        for band, values in enumerate(_bands(view, places, height, side)):
            own = sorted((page for page in found if page.band == band), key=lambda page: -page.sightings)
            if page := next((page for page in own if page.differences(values) <= STRAY_VALUES), None):
                np.copyto(page.values, values, where=np.isnan(page.values))
                page.sightings += 1
            else:
                found.append(_Page(band, values.copy()))
        if len(found) > count:
            raise UserError(
                f"The backdrop needs more than {count} pages. Give more, and name every thing that moves among the "
                "sprites. A game that scrolls, or a lossy video, needs another codec."
            )
    found.sort(key=lambda page: (page.band, -page.sightings))
    for page in found:
        for other in (other for other in found if other.band == page.band):
            np.copyto(page.values, other.values, where=np.isnan(page.values))
    values, spare = np.nan_to_num([page.values for page in found]), (0, count - len(found))
    return np.pad(values, (spare, (0, 0))), np.pad(
        np.array([page.band for page in found], np.float32), spare, constant_values=-1
    )


def _bands(view: np.ndarray, places: np.ndarray, height: int, side: int) -> np.ndarray:
    view = np.pad(view, ((0, -len(view) % height), (0, 0), (0, 0)))
    for top, left in places - side // 2:
        view[max(top, 0) : top + side, max(left, 0) : left + side] = np.nan
    return view.reshape(len(view) // height, -1)


def poses(cut_outs: Iterator[np.ndarray], sprites: int, count: int) -> Float32[np.ndarray, "sprites count values"]:
    """Each different picture counts once, so that a rare pose is drawn as well as a common one."""
    different: list[set[bytes]] = [set() for _ in range(sprites)]
    for pictures in cut_outs:
        for seen, picture in zip(different, pictures, strict=True):
            if picture.any():
                seen.add(picture.tobytes())
    if not all(different):
        raise UserError(f"Sprite {different.index(set()) + 1} is never seen to move. Check its colour.")
    return np.stack([_typical(np.stack([np.frombuffer(b, np.float32) for b in sorted(s)]), count) for s in different])


def _typical(pictures: np.ndarray, count: int) -> np.ndarray:
    """The one nearest to each of k-means' centres, which are themselves blurred."""
    if len(pictures) <= count:
        return np.resize(pictures, (count, pictures.shape[1]))
    # It warns of a cluster that has lost its members, which is only a spare pose.
    with warnings.catch_warnings(action="ignore"):
        return pictures[vq(kmeans2(pictures, count, minit="++", rng=0)[0], pictures)[0]]
