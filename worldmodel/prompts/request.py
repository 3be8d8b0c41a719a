"""What a prompt asks of a world, worked out from its clauses."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int32

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Spec
from worldmodel.core.variables import LARGEST, Variable
from worldmodel.prompts.clauses import Choice, Clause, TraitName, Variables
from worldmodel.prompts.english import GIVING, TURNING, WANTING, Role
from worldmodel.prompts.traits import Trait, looks_after


class Request(NamedTuple):
    """It is the same for any world. None leaves that part of one as it is."""

    said: str
    numbers: Float32[np.ndarray, " numbers"] | None = None
    """For the world model."""
    looks: Int32[np.ndarray, " looks"] | None = None
    """The look that each one becomes."""
    values: Float32[np.ndarray, "2 players variables"] | None = None
    """Each variable is multiplied by the first, and then the second is added."""

    def for_player(self, player: int, spec: Spec) -> "Request":
        """The others' own variables stay as they are."""
        if self.values is None:
            return self
        values = np.zeros_like(self.values)
        values[0], values[:, player] = 1, self.values[:, player]
        return self._replace(values=np.where([each.shared for each in spec.variable_details], self.values, values))


@dataclasses.dataclass
class Changes:
    """Gathers them from one clause after another."""

    traits: Sequence[Trait]
    variables: Sequence[Variable]
    _chosen: dict[int, int] = dataclasses.field(default_factory=dict)
    _denied: set[Choice] = dataclasses.field(default_factory=set)
    _usual: set[int] = dataclasses.field(default_factory=set)
    _values: dict[int, tuple[bool, float]] = dataclasses.field(default_factory=dict)
    """Whether each number is added, and the number."""

    def take(self, clause: Clause) -> bool:
        """Whether it asks for anything."""
        groups = clause.found(Variables)
        spared = {at for group in groups for at in group.numbers} if _is_exception(clause) else set()
        if spared & self._values.keys():
            self._values = {at: each for at, each in self._values.items() if at not in spared}
            return True
        if groups and _is_to_stay(clause):
            return not clause.found(Choice)
        if any(len(each.numbers) > 1 for each in groups) and (clause.has(Role.ONE) or _counts(clause)):
            raise UserError(f"Say which, as in “{self.variables[groups[0].numbers[0]].name}”.")
        for at in dict.fromkeys(at for group in groups for at in group.numbers):
            is_added, number = _change(self.variables[at], clause)
            if is_added and at in self._values:
                raise UserError(f"Say just once what {self.variables[at].name} should be.")
            self._values[at] = is_added, number
        if former := _turned_from(clause):
            self._denied.update(former)
            clause = Clause([each for each in clause.tokens if each.meaning not in (*former, Role.USUAL)])
        choices, named = clause.found(Choice), {each.trait for each in clause.found(TraitName)}
        if clause.has(Role.USUAL) and not clause.has(Role.NOT) and not groups:
            if not choices:
                self._usual.update(named or range(len(self.traits)))
                return bool(self.traits)
            self._usual |= named
        if clause.is_denied and choices:
            self._denied.update(choices)
        elif choices:
            # In “from day to night” only the later counts.
            for trait, number in dict(choices).items() if clause.has(Role.TO) else choices:
                if self._chosen.setdefault(trait, number) != number:
                    raise UserError(f"The {self.traits[trait]} can be only one of those at a time.")
        return bool(groups or former or choices or (named and clause.has(Role.NOT)))

    def request(self, players: int) -> Request:
        said, allowed = [], {}
        for at, trait in enumerate(self.traits):
            names = [each[0] for each in trait.choices]
            denied = sorted(each.number for each in self._denied if each.trait == at)
            if (chosen := self._chosen.get(at, 0 if at in self._usual else None)) is not None:
                allowed[at] = {chosen}
                said.append(f"{trait.names[0]}: {names[chosen]}")
            elif len(denied) == len(names):
                raise UserError(f"The {trait} must be one of those.")
            elif denied:
                allowed[at] = set(range(len(names))) - set(denied)
                said.append(f"{trait.names[0]}: not {' or '.join(names[each] for each in denied)}")
        values = np.zeros((2, players, len(self.variables)), np.float32)
        values[0] = 1
        for at, (is_added, number) in self._values.items():
            values[:, :, at] = [[is_added], [number]]
            said.append(f"{self.variables[at].name}: {number:{'+' * is_added}.10g}")
        return Request(
            "; ".join(said),
            looks=looks_after(self.traits, allowed) if allowed else None,
            values=values if self._values else None,
        )


def _is_exception(clause: Clause) -> bool:
    """As the end of “remove all barrels except barrel 2” is."""
    return any(each.text in ("except", "not") for each in clause.tokens) and not clause.found(float)


def _is_to_stay(clause: Clause) -> bool:
    """Whether it denies something that might be done to its variables, and not those themselves."""
    after = [*itertools.dropwhile(lambda each: each.meaning is not Role.NOT, clause.tokens)][1:]
    between = itertools.takewhile(lambda each: not isinstance(each.meaning, Variables), after)
    return not clause.found(float) and any(each.text not in WANTING for each in between)


def _turned_from(clause: Clause) -> list[Choice]:
    """The fog of “turn the fog into snow”."""
    before = Clause([*itertools.takewhile(lambda each: each.meaning is not Role.TO, clause.tokens)])
    after = Clause(clause.tokens[len(before.tokens) :])
    is_turned = any(each.text in TURNING for each in before.tokens) and (after.found(Choice) or after.has(Role.USUAL))
    former = before.found(Choice) if is_turned and not clause.is_denied else []
    return [each for each in former if each not in after.found(Choice)]


def _counts(clause: Clause) -> bool:
    """Whether it has a number that is no aim, as the one in “set it to 3” is."""
    meanings = [None, *(each.meaning for each in clause.tokens)]
    return any(isinstance(each, float) and before is not Role.TO for before, each in itertools.pairwise(meanings))


def _change(variable: Variable, clause: Clause) -> tuple[bool, float]:
    numbers = clause.found(float)
    unclear = f"Say what {variable.name} should be, as in “set {variable.name} to {variable.measured.high:.10g}”."
    if len(numbers) > 1 or (clause.has(Role.NOT) and (numbers or clause.has(Role.AWAY, Role.MORE, Role.LESS))):
        raise UserError(unclear)
    way = -1 if clause.is_denied else clause.has(Role.MORE)
    if variable.kind == "flag":
        is_given = clause.has(Role.MORE, Role.USUAL) or any(each.text in GIVING for each in clause.tokens)
        if (way and _counts(clause)) or not (numbers or way or is_given):
            raise UserError(unclear)
        value = numbers[0] if numbers else way >= 0
    elif numbers:
        if way and _counts(clause):
            if abs(numbers[0]) > LARGEST or (variable.is_whole and numbers[0] % 1):
                raise UserError(unclear)
            return True, way * numbers[0]
        if any(each.text == "by" for each in clause.tokens):
            raise UserError(unclear)
        value = numbers[0]
    elif clause.has(Role.ALL) and not clause.is_denied:
        value = variable.measured.high
    elif variable.kind == "count" and clause.has(Role.ONE, Role.MORE, Role.LESS) and not clause.has(Role.NOT):
        return True, way or 1
    elif variable.kind == "count" and clause.is_denied:
        value = 0
    else:
        raise UserError(unclear)
    variable.require_plausible(np.array([value], float))
    return False, float(value)
