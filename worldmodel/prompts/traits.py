"""What a game's looks differ in, such as the weather, and the words for each choice."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Int32

from worldmodel.core.errors import UserError
from worldmodel.prompts.english import words_of
from worldmodel.text import plain_prompt

MAX_PHRASES = 4096
EXAMPLE = "weather: clear, sunny | fog, mist | storm, rain"


@dataclasses.dataclass(frozen=True)
class Trait:
    """The first of some phrases is the one that players are told, and the first choice is the usual one."""

    names: tuple[str, ...]
    choices: tuple[tuple[str, ...], ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        names, _, rest = text.partition(":")
        lists = [tuple(filter(words_of, map(plain_prompt, each.split(",")))) for each in (names, *rest.split("|"))]
        if len(lists) < 3 or not all(lists):
            raise UserError(f"A trait has a name and two or more choices, as in “{EXAMPLE}”. Got {text!r:.60}.")
        return cls(lists[0], tuple(lists[1:]))

    def __str__(self) -> str:
        return f"{self.names[0]} ({', '.join(phrases[0] for phrases in self.choices)})"


def require_traits(texts: Sequence[str], looks: int) -> None:
    traits = [*map(Trait.parse, texts)]
    if (count := math.prod(len(each.choices) for each in traits)) != looks:
        raise UserError(
            f"The traits' choices make {count} looks, and the codec has {looks}. There must be a look for every "
            "combination, and as many --painting.looks."
        )
    lists = [{*map(words_of, phrases)} for each in traits for phrases in (each.names, *each.choices)]
    if sum(map(len, lists)) > MAX_PHRASES:
        raise UserError(f"The traits may have up to {MAX_PHRASES:,} phrases in all.")
    for one, other in itertools.combinations(lists, 2):
        if shared := one & other:
            raise UserError(f"“{' '.join(min(shared))}” has two meanings among the traits. Leave one out.")


def looks_after(traits: Sequence[Trait], allowed: Mapping[int, set[int]]) -> Int32[np.ndarray, " looks"]:
    """For each look, the one that differs from it only where a trait's choice isn't `allowed`."""
    sizes = [len(each.choices) for each in traits]
    choices = [*np.unravel_index(np.arange(math.prod(sizes)), sizes)]
    for trait, wanted in allowed.items():
        choices[trait] = np.where(np.isin(choices[trait], [*wanted]), choices[trait], min(wanted))
    return np.asarray(np.ravel_multi_index(choices, sizes), np.int32)
