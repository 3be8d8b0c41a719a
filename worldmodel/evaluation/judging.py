"""What a game's rules make of one clip, and of many."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from worldmodel.core.errors import UserError
from worldmodel.core.event import Event
from worldmodel.user_code import blaming

# Takes a clip's frames and actions, as an episode has them. Gives, for each rule, whether it holds in each frame.
Rules = Callable[[np.ndarray, np.ndarray], Mapping[str, ArrayLike | Event]]

EVERY_RULE, CLEAN_ROLLOUTS = "every rule", "wholly clean rollouts"
WAY_OUT = (
    "It takes frames and actions, and returns a dict that gives each rule's name a bool for every frame, or an Event."
)


class Occasions(NamedTuple):
    """Of one event, by frame."""

    due: np.ndarray
    missed: np.ndarray
    uncaused: np.ndarray


class Judged(NamedTuple):
    held: dict[str, np.ndarray]
    """An event holds in a frame where it is neither missed nor without cause."""
    events: dict[str, Occasions]


def judged(rules: Rules, frames: np.ndarray, actions: np.ndarray, lead_in: int) -> Judged:
    """The first `lead_in` frames only tell the rules what was already under way."""
    with blaming("Checking the rules", WAY_OUT):
        given = {str(name): each for name, each in rules(frames, actions).items()}
    if not given:
        raise UserError(f"The function of --rules named no rule. {WAY_OUT}")

    def by_move(name: str, flags: Any) -> np.ndarray:
        with blaming("Checking the rules", WAY_OUT):
            flags = np.asarray(flags)
        if flags.dtype != bool or flags.shape not in ((len(frames),), (len(actions),)):
            raise UserError(f"For {len(frames)} frames, {name!r} gave {flags.dtype} {list(flags.shape)}. {WAY_OUT}")
        # From the end, since a rule about changes has no entry for the first frame.
        return flags[-len(actions) :]

    found, generated = Judged({}, {}), np.s_[lead_in - 1 :]
    for name, each in given.items():
        if isinstance(each, Event):
            excused = np.zeros(len(actions), bool) if each.excused is None else each.excused
            due, happened, excused = (by_move(name, flags) for flags in (each.due, each.happened, excused))
            paired = _paired(due, happened, excused, each.within)
            event = found.events[name] = Occasions(*(flags[generated] for flags in paired))
            found.held[name] = ~(event.missed | event.uncaused)
        else:
            found.held[name] = by_move(name, each)[generated]
    return found


def _paired(due: np.ndarray, happened: np.ndarray, excused: np.ndarray, within: int) -> Occasions:
    """Each occasion takes the first happening near it that no other has."""
    due, missed, uncaused = due.copy(), np.zeros_like(due), happened.copy()
    for time in np.flatnonzero(due):
        near = uncaused[max(0, time - within) : time + within + 1]
        if near.any():
            near[near.argmax()] = False
        elif time + within < len(due):
            missed[time] = True
        else:
            # The clip ended before it was too late.
            due[time] = False
    for time in np.flatnonzero(uncaused):
        uncaused[time] = time + within < len(due) and not excused[max(0, time - within) : time + within + 1].any()
    return Occasions(due, missed, uncaused)


def shares(clips: Sequence[Judged]) -> dict[str, float]:
    """From 0 to 1."""
    held = np.array([list(clip.held.values()) for clip in clips])
    each = dict(zip(clips[0].held, held.mean(axis=(0, 2)).tolist(), strict=True))
    return each | {EVERY_RULE: float(held.all(axis=1).mean()), CLEAN_ROLLOUTS: float(held.all(axis=(1, 2)).mean())}


def event_counts(clips: Sequence[Judged]) -> dict[str, dict[str, int]]:
    totals = {name: np.sum([clip.events[name] for clip in clips], axis=(0, 2)).tolist() for name in clips[0].events}
    return {name: dict(zip(Occasions._fields, each, strict=True)) for name, each in totals.items()}


def require_same_names(clips: Sequence[Judged]) -> None:
    if len({(tuple(clip.held), tuple(clip.events)) for clip in clips}) > 1:
        raise UserError(f"The rules' names differ from clip to clip. {WAY_OUT}")
