"""The goals that some rollouts reach, and the one that suits a player best."""

import collections
import dataclasses
import math
import re
from collections.abc import Iterator, Set
from typing import NamedTuple

import numpy as np

from worldmodel.core.spec import Spec
from worldmodel.core.variables import Variable
from worldmodel.quests.goal import Goal, Named, losses

# A goal for the least skilled is reached by one rollout in 2 to this power, and for the most skilled, to that.
EASIEST, HARDEST = 1, 7
# In those powers of two: how much it counts that a goal is of a count or a flag, which a picture shows; that the player
# has lately changed its variables; that the last goal was of the same; and chance.
COUNTED, FAMILIAR, REPEATED, CHANCE = 3.0, 0.5, -2.0, 0.5
# A place to go is this share of its range away, or a multiple of that.
STRIDE = 0.25
MOST_TARGETS = 8
READING_SECONDS = 5


class Reachable(NamedTuple):
    goal: Goal
    share: float
    """Of the rollouts that met it."""


def stem(name: str) -> str:
    """Flags such as door_1 and door_2 are counted together, since a player can't tell which is which."""
    return re.sub(r"_?\d+$", "", name) or name


def is_rank(spec: Spec, variable: Variable) -> bool:
    """Whether it is a place among the players, of which the lowest is the best."""
    seen = variable.measured
    return (
        variable.kind == "count"
        and not variable.shared
        and (seen.low, seen.high) == (1, spec.players)
        and {-1, 1} <= set(seen.steps)
    )


def is_spent(spec: Spec, variable: Variable) -> bool:
    """Whether it is a count that falls in small steps. To lose one is no goal, and a new game may bring it back."""
    falls = min(variable.measured.steps, key=abs, default=0) < 0 and not variable.measured.rises
    return variable.kind == "count" and falls and not is_rank(spec, variable)


def reachable(spec: Spec, courses: Named, skill: float) -> Iterator[Reachable]:
    """`courses` are `[rollouts, time]`. The first is of standing still, which must not be enough."""
    # What several players share, such as a clock, is not this one's to spend.
    own = (each for each in spec.variable_details if spec.players == 1 or not each.shared)
    cost = next((each.name for each in own if is_spent(spec, each) and np.ptp(courses[each.name])), None)
    lost = losses(courses[cost]) if cost else None
    for goal in _candidates(spec, courses):
        is_met = goal.progress(courses) >= 1
        if is_met[0].any() or not len(meeting := np.flatnonzero(is_met.any(axis=1))):
            continue
        times = is_met[meeting].argmax(axis=1)
        seconds = READING_SECONDS + math.ceil((3 - 2 * skill) * times.max() / spec.fps)
        goal = dataclasses.replace(goal, frames=math.ceil(seconds * spec.fps))
        if lost is not None:
            allowance = int(np.quantile(lost[meeting, times], 1 - skill, method="higher"))
            goal = dataclasses.replace(goal, cost=cost, allowance=allowance)
        yield Reachable(goal, len(meeting) / len(is_met))


def _candidates(spec: Spec, courses: Named) -> Iterator[Goal]:
    groups = collections.defaultdict[tuple[str, str], list[Variable]](list)
    for each in spec.variable_details:
        if each.kind != "angle" and not is_spent(spec, each):
            groups[each.kind, stem(each.name) if each.kind == "flag" else each.name].append(each)
    for (kind, _), members in groups.items():
        names, seen = tuple(each.name for each in members), members[0].measured
        course = np.sum([courses[name] for name in names], axis=0)
        start = float(course[0, 0])
        if kind == "position":
            targets = start + STRIDE * (seen.high - seen.low) * np.array([-3, -2, -1, 1, 2, 3])
            # Adding zero takes the sign off a zero.
            targets = np.round(targets, 1 - math.floor(math.log10(seen.high - seen.low or 1))) + 0.0
        else:
            is_better = course < start if is_rank(spec, members[0]) else course > start
            targets = np.unique(course[is_better] if kind == "count" else course)
            targets = targets[:: len(targets) // MOST_TARGETS + 1]
        yield from (Goal(names, start, float(target), 0) for target in targets if target != start)


def best(
    spec: Spec, found: list[Reachable], skill: float, familiar: Set[str], last: Goal | None, rng: np.random.Generator
) -> Reachable:
    counted = {each.name for each in spec.variable_details if each.is_whole}

    def fit(each: Reachable) -> float:
        names, miss = each.goal.variables, abs(math.log2(each.share) + EASIEST + (HARDEST - EASIEST) * skill)
        liking = COUNTED * (names[0] in counted) + FAMILIAR * (not familiar.isdisjoint(names))
        return liking + REPEATED * (last is not None and last.variables == names) + CHANCE * rng.normal() - miss

    return max(found, key=fit)
