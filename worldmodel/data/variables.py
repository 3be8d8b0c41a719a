"""What recordings say of a game's variables: their values, and how they change."""

import cmath
import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.poses import directions
from worldmodel.core.tracking import AGE, Tracker, Values
from worldmodel.core.variables import LARGEST, Seen, Variable
from worldmodel.data.clips import Reader, even_pieces

# Of a larger store, an even sample is measured.
MAX_MEASURED_STEPS = 2**20
MOST_STEPS, MOST_LANDINGS = 64, 8
# A value is a landing if a variable jumps to it from at least this many others.
FEWEST_ORIGINS = 6
# A change of more than this many usual ones is a jump.
FURTHEST_GLIDE = 8
# An angle is compared with the moves of so many positions, at so many steps. To always go ahead is a fit of 1.
MOST_POSITIONS, PLANE_STEPS, FEWEST_MOVES, CLEARLY_AHEAD = 16, 2**14, 200, 0.25
OUTLINE_SIDES = 16


def values_in(arrays: Mapping[str, np.ndarray], variables: Sequence[Variable], players: int) -> Values:
    """From an episode's extras."""
    columns = [np.reshape(arrays[each.name], (len(arrays[each.name]), -1)) for each in variables]
    return np.stack([np.broadcast_to(each, (len(each), players)) for each in columns], axis=-1, dtype=np.float32)


def require_values(extras: Mapping[str, np.ndarray], variable: Variable, frames: int, players: int, name: str) -> None:
    """`name` is the episode's."""
    values, about = extras.get(variable.name), f"{name}: the {variable.kind} {variable.name!r}"
    shapes = [(frames, players), *[(frames,), (frames, 1)] * (variable.shared or players == 1)]
    if values is None or values.shape not in shapes:
        has = "It is missing" if values is None else f"Its shape is {list(values.shape)}"
        raise UserError(f"{about} must be an extra with a row for each frame, as {[frames, players]}. {has}.")
    values = values.reshape(frames, -1).astype(np.float64)
    faults = {
        f"numbers of up to {LARGEST:,} either way": ~(np.abs(values) <= LARGEST),
        "0 or 1": (variable.kind == "flag") & (values != 0) & (values != 1),
        "whole numbers, unless it is a position": variable.is_whole & (values != values.round()),
        "the same for every player, as it is shared": variable.shared & (values != values[:, :1]),
    }
    for wanted, is_wrong in faults.items():
        for frame, player in np.argwhere(is_wrong)[:1]:
            raise UserError(f"{about} is {values[frame, player]:g} in frame {frame}, and must be {wanted}.")


def measured(reader: Reader, variables: Sequence[Variable], players: int) -> tuple[Variable, ...]:
    """Each with what was `seen` of it. One that has that already keeps it, if it allows all that is recorded."""
    pieces = [values_in(reader.read(*each), variables, players) for each in even_pieces(reader, MAX_MEASURED_STEPS, 1)]
    before, after = (np.concatenate([each[part] for each in pieces]) for part in (np.s_[:-1], np.s_[1:]))
    columns = (each.reshape(-1, len(variables)).T for each in (before, after))
    ages = [Tracker(tuple(variables)).over(each)[:, :, AGE].max(axis=(0, 1)) for each in pieces]
    found = []
    for variable, oldest, *pair in zip(variables, np.max(ages, axis=0), *columns, strict=True):
        if (seen := _seen(variable, *pair)) is not variable.seen:
            seen = dataclasses.replace(seen, oldest=max(1, int(oldest)))
        plane, ahead = _plane(variable, variables, before, after)
        # Inherited weights fit the old plane, so it stays unless these recordings lack it or tell of another.
        if plane != seen.plane and (plane or not set(seen.plane) <= {each.name for each in variables}):
            seen = dataclasses.replace(seen, plane=plane, ahead=ahead)
        found.append(dataclasses.replace(variable, seen=seen))
    planes = dict(each.seen.plane for each in found if each.seen.plane)
    visited = dict(zip((each.name for each in found), np.concatenate(pieces).reshape(-1, len(found)).T, strict=True))
    return tuple(_outlined(new, old.seen, planes, visited) for new, old in zip(found, variables, strict=True))


def _outlined(
    variable: Variable, inherited: Seen | None, planes: Mapping[str, str], visited: Mapping[str, np.ndarray]
) -> Variable:
    """An inherited range stays as wide as it was, and so does its outline, or its lack of one."""
    seen = variable.measured
    beside = seen.beside if seen is inherited else planes.get(variable.name, "")
    # A position that keeps to a grid must stay on it.
    if not (seen.glides and beside in visited):
        bare = dataclasses.replace(seen, beside="", outline=()) if seen.outline else seen
        return dataclasses.replace(variable, seen=bare)
    places = np.stack([visited[variable.name], visited[beside]])
    furthest = np.maximum((directions(OUTLINE_SIDES) @ places).max(axis=1), seen.outline or -np.inf)
    return dataclasses.replace(variable, seen=dataclasses.replace(seen, beside=beside, outline=(*furthest.tolist(),)))


def _plane(
    angle: Variable, variables: Sequence[Variable], before: Values, after: Values
) -> tuple[tuple[str, ...], float]:
    """The pair of positions that move most nearly as `angle` points, if any does, and the way that 0 points."""
    if angle.kind != "angle":
        return (), 0.0
    every = np.s_[:: len(before) // PLANE_STEPS + 1]
    changes, facing = (after - before)[every], before[every][..., variables.index(angle)] / angle.period
    positions = [at for at, each in enumerate(variables) if each.kind == "position"]
    best, found = CLEARLY_AHEAD, ((), 0.0)
    for first, second in itertools.permutations(positions[:MOST_POSITIONS], 2):
        moves = changes[..., first] + 1j * changes[..., second]
        ways, facings = np.exp(1j * np.angle(moves[moves != 0])), np.exp(2j * np.pi * facing[moves != 0])
        if len(ways) < FEWEST_MOVES:
            continue
        # A player who mostly faces one way and goes one way shows nothing of how the two go together.
        ahead = np.mean(ways / facings)
        if (fit := abs(ahead - ways.mean() * facings.mean().conjugate())) > best:
            best, found = fit, ((variables[first].name, variables[second].name), cmath.phase(ahead))
    return found


def _seen(variable: Variable, before: np.ndarray, after: np.ndarray) -> Seen:
    low, high = float(min(before.min(), after.min())), float(max(before.max(), after.max()))
    if variable.seen and _allows(variable, before, after):
        return variable.seen
    is_exact = not (before % 1).any() and not (after % 1).any()
    if variable.kind == "angle":
        _require_period(variable, high - low, is_exact)
        low = 0.0 if low >= 0 else -variable.period / 2
        high = low + variable.period
    low, high = (0.0, 1.0) if variable.kind == "flag" else (low, high)
    changes = Tracker((variable,)).between(before[:, None], after[:, None])[:, 0]
    before, after, changes = (each[changes != 0] for each in (before, after, changes))
    usual = float(np.quantile(np.abs(changes), 0.75, method="lower")) if len(changes) else 1.0
    if is_exact:
        steps, landings, is_all = _moves(before, after, changes)
        if is_all or variable.is_whole:
            smallest = changes[np.abs(changes) == min(map(abs, steps), default=0)]
            return Seen(low, high, usual, steps, landings, rises=variable.kind == "count" and bool(smallest.sum() > 0))
    places, counts = np.unique(after[np.abs(changes) > FURTHEST_GLIDE * usual], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: min(MOST_LANDINGS, np.count_nonzero(counts > 1))]
    landings = places[commonest]
    # A body that trembles at rest, or now and then dashes, must still be able to move as fast as it does.
    fastest = np.quantile(np.abs(changes) * ~np.isin(after, landings), 0.995) if len(changes) else 0
    return Seen(
        low, high, max(usual, 1.01 * float(fastest) / FURTHEST_GLIDE), (), tuple(landings.tolist()), glides=True
    )


def _allows(variable: Variable, before: np.ndarray, after: np.ndarray) -> bool:
    seen, changes = variable.measured, Tracker((variable,)).between(before[:, None], after[:, None])[:, 0]
    # A position's ends are only as far as a player happened to go.
    margin = np.inf if variable.kind == "angle" else seen.usual * seen.glides
    is_inside = all(seen.low - margin <= each.min() and each.max() <= seen.high + margin for each in (before, after))
    is_move = np.abs(changes) <= FURTHEST_GLIDE * seen.usual if seen.glides else np.isin(changes, (0, *seen.steps))
    return is_inside and bool(np.mean(is_move | np.isin(after, seen.landings)) >= (0.995 if seen.glides else 1))


def _require_period(variable: Variable, span: float, is_exact: bool) -> None:
    """Radians taken for degrees would train without a complaint, on a player who never turns."""
    if variable.period == 360 and np.pi < span < 2 * np.pi + 1e-3 and not is_exact:
        raise UserError(
            f"The angle {variable.name!r} spans only {span:.2f}, and a turn is taken to be 360. For radians, record "
            "it with the kind radians, or in Python, period=math.tau. If it never goes round, make it a position."
        )


def _moves(before: np.ndarray, after: np.ndarray, changes: np.ndarray) -> tuple[tuple, tuple, bool]:
    """The fewest steps and landings that explain the changes, greedily, and whether they explain all."""
    _, first = np.unique(np.stack([before, after]), axis=1, return_index=True)
    after, changes, steps, landings = after[first], changes[first], [], []
    while len(changes) and len(steps) < MOST_STEPS:
        (step, uses), (landing, origins) = _commonest(changes), _commonest(after)
        if origins > uses and origins >= FEWEST_ORIGINS and len(landings) < MOST_LANDINGS:
            landings.append(landing)
            is_left = after != landing
        else:
            steps.append(step)
            is_left = changes != step
        after, changes = after[is_left], changes[is_left]
    return tuple(sorted(steps)), tuple(sorted(landings)), not len(changes)


def _commonest(numbers: np.ndarray) -> tuple[float, int]:
    distinct, counts = np.unique(numbers, return_counts=True)
    return float(distinct[counts.argmax()]), int(counts.max())
