"""Where each player is on the level's plan, and which way they face, in a game whose variables tell."""

from typing import Any

import numpy as np
from jaxtyping import Float

from worldmodel.core.tracking import Tracker, Values

# A place, from -1 to 1 along the level's longer side, and then a facing of length 1.
Poses = Float[Any, "... players 4"]
Vectors = Float[Any, "... 2"]
POSE_NUMBERS = 4
# A rival is noticed at each of these distances, in the units of a place.
RANGES = (1 / 16, 1 / 8, 1 / 2)
RIVAL_FEATURES = 11 * len(RANGES)


def has_poses(tracker: Tracker) -> bool:
    return any(each.seen and each.seen.plane for each in tracker.variables)


def poses_of(tracker: Tracker, values: Values) -> Poses:
    xp, names = values.__array_namespace__(), [each.name for each in tracker.variables]
    angle = next(each for each in tracker.variables if each.measured.plane)
    plane = np.array([names.index(name) for name in angle.measured.plane])
    low, high = tracker.seen("low")[plane], tracker.seen("high")[plane]
    turned = values[..., names.index(angle.name), None] * (2 * np.pi / angle.period) + angle.measured.ahead
    place = (2 * values[..., plane] - low - high) / (high - low).max()
    return xp.concatenate([xp.clip(place, -1, 1), xp.cos(turned), xp.sin(turned)], axis=-1)


def directions(count: int) -> Float[np.ndarray, "count 2"]:
    turns = 2 * np.pi * np.arange(count) / count
    return np.stack([np.cos(turns), np.sin(turns)], axis=-1, dtype=np.float32)


def within_outlines(tracker: Tracker, values: Values) -> Values:
    """A player who leans on a slanting wall would creep through it, to where nothing was ever seen."""
    xp, names = values.__array_namespace__(), [each.name for each in tracker.variables]
    for first, seen in ((at, each.measured) for at, each in enumerate(tracker.variables) if each.measured.outline):
        normals = np.zeros((len(seen.outline), len(names)), np.float32)
        normals[:, [first, names.index(seen.beside)]] = directions(len(seen.outline))
        # Twice, for the two walls of a corner.
        for _ in range(2):
            beyond = xp.sum(values[..., None, :] * normals, axis=-1) - np.array(seen.outline, np.float32)
            is_furthest = xp.argmax(beyond, axis=-1, keepdims=True) == np.arange(len(normals), dtype=np.int32)
            values = values - xp.sum((xp.maximum(beyond, 0) * is_furthest)[..., None] * normals, axis=-2)
    return values


def relative(vectors: Vectors, facing: Vectors) -> Vectors:
    """How far each goes along `facing`, and how far across it."""
    (x, y), (cos, sin) = ((each[..., 0], each[..., 1]) for each in (vectors, facing))
    return vectors.__array_namespace__().stack([x * cos + y * sin, y * cos - x * sin], axis=-1)


def absolute(vectors: Vectors, facing: Vectors) -> Vectors:
    """The inverse of `relative`."""
    return relative(vectors, facing * np.array([1, -1], np.float32))


def rivals_of(each: Float[Any, "... players numbers"]) -> Float[Any, "... players rivals numbers"]:
    players = np.arange(each.shape[-2])
    return each[..., (players[:, None] + players[1:]) % len(players), :]


def rival_features(poses: Poses) -> Float[Any, "... players features"]:
    """Where the others are, and how they are turned. A network would need many layers to work that out."""
    xp, own, rivals = poses.__array_namespace__(), poses[..., None, :], rivals_of(poses)
    offset, features = rivals[..., :2] - own[..., :2], []
    distance = xp.sqrt(xp.sum(offset**2, axis=-1, keepdims=True) + 1e-9)
    offsets = xp.concatenate([offset, relative(offset, own[..., 2:])], axis=-1)
    turns = [offsets / distance, relative(rivals[..., 2:], own[..., 2:]), xp.ones_like(distance)]
    for reach in RANGES:
        nearness = xp.exp(-((distance / reach) ** 2) / 2)
        features.append(xp.sum(nearness * xp.concatenate([offsets / reach, *turns], axis=-1), axis=-2))
    return xp.concatenate(features, axis=-1)
