"""Splits a prompt into clauses, and finds in each the words that mean something to this model."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from worldmodel.core.variables import Variable
from worldmodel.layers.sentences import SentenceEncoder
from worldmodel.prompts.english import OWNERS, ROLES, Role, Words, singular, stems_of, words_of
from worldmodel.prompts.traits import Trait

# Cosines, by the usual encoder: of a new word with a known one that it stands for, or that is of its kind, and of a
# clause that has other words too with what was found in it.
SAME_WORD, KINDRED_WORD, SAME_CLAUSE = 0.68, 0.55, 0.55
# Of a mistyped word's letters.
SAME_SPELLING = 0.8


class Choice(NamedTuple):
    trait: int
    number: int


@dataclasses.dataclass(frozen=True)
class TraitName:
    trait: int


@dataclasses.dataclass(frozen=True)
class Variables:
    """One, or all those whose names differ only by a number."""

    numbers: tuple[int, ...]


Term = Choice | TraitName | Variables


class Token(NamedTuple):
    text: str
    meaning: Term | Role | float | None


@dataclasses.dataclass
class Clause:
    tokens: list[Token]
    is_carried_away: bool = False
    """As the snow is in “remove the fog and the snow”."""

    @property
    def text(self) -> str:
        return " ".join(each.text for each in self.tokens)

    def has(self, *roles: Role) -> bool:
        return any(each.meaning in roles for each in self.tokens)

    def found(self, kind: type) -> list[Any]:
        return [each.meaning for each in self.tokens if isinstance(each.meaning, kind)]

    @property
    def unknown(self) -> list[str]:
        return [each.text for each in self.tokens if each.meaning is None]

    @property
    def is_denied(self) -> bool:
        """Two denials make none, as in “don't stop the rain”."""
        return self.has(Role.NOT) != (self.has(Role.AWAY, Role.LESS) or self.is_carried_away)


class Vocabulary:
    def __init__(
        self,
        traits: Sequence[Trait],
        fillers: Sequence[str],
        variables: Sequence[Variable],
        encoder: Callable[[], SentenceEncoder | None],
    ) -> None:
        """`encoder` is asked for only when a prompt has a new word."""
        self._encoder, self._terms = encoder, dict[Words, Term]()
        for at, trait in enumerate(traits):
            self._terms |= {words_of(name): TraitName(at) for name in trait.names}
            self._terms |= {words_of(p): Choice(at, n) for n, phrases in enumerate(trait.choices) for p in phrases}
        groups: dict[Words, list[int]] = {}
        for at, variable in enumerate(variables):
            name = words_of(re.sub(r"(?<=[a-z])(?=[A-Z\d])", " ", variable.name).replace("_", " "))
            for each in {name, tuple(word for word in name if not (word.isdigit() or word in ("is", "has")))} - {()}:
                groups.setdefault(each, []).append(at)
        self._terms |= {name: Variables(tuple(numbers)) for name, numbers in groups.items()}
        self._exact: dict[Words, Term | Role] = ROLES | dict.fromkeys(map(words_of, fillers), Role.FILLER) | self._terms
        self._singular = {tuple(map(singular, phrase)): meaning for phrase, meaning in self._exact.items()}
        self._longest = max(map(len, self._exact))

    def clauses(self, text: str) -> list[Clause]:
        clauses = [Clause([])]
        for token in self._tokens(words_of(text)):
            last = clauses[-1]
            if token.meaning in (Role.AND, Role.BREAK):
                clauses.append(Clause([], token.meaning is Role.AND and last.is_denied and not last.has(Role.NOT)))
            elif token.meaning is Role.NOT and last.found(Choice) + last.found(Variables) and not _is_predicate(last):
                clauses.append(Clause([token]))
            elif token.text == "for" and last.has(Role.AWAY) and last.found(Choice):
                clauses.append(Clause([]))
            else:
                last.tokens.append(token)
                last.is_carried_away &= token.meaning is Role.THE or isinstance(token.meaning, Term)
        return [_with_verbs(_with_fillers(each)) for each in clauses if each.tokens]

    def with_synonyms(self, clause: Clause) -> Clause:
        if not (clause.unknown and self._terms and (encoder := self._encoder())):
            return clause
        tokens = [self._nearest(each.text, encoder) if each.meaning is None else each for each in clause.tokens]
        return dataclasses.replace(clause, tokens=tokens)

    def is_about_its_terms(self, clause: Clause) -> bool:
        """“A thick fog at last” is, and “fog lights on my car” is not."""
        if not (encoder := self._encoder()):
            return False
        for before, token, after in zip(clause.tokens, clause.tokens[1:], [*clause.tokens[2:], None], strict=False):
            if token.meaning is None and (before.text in OWNERS or self._is_another_thing(before, token, after)):
                return False
        weighty = [each for each in clause.tokens if not isinstance(each.meaning, Role)]
        whole, known = encoder([" ".join(each.text for each in weighty if each.meaning or keeps) for keeps in (1, 0)])
        return bool(whole @ known >= SAME_CLAUSE)

    def _is_another_thing(self, before: Token, word: Token, after: Token | None) -> bool:
        """In English the last noun says what a thing is, so a sand castle is no sand. Snowy hills are still ground."""
        is_last = after is None or not isinstance(after.meaning, Choice)
        if not (isinstance(before.meaning, Choice) and is_last) or word.text.endswith(("ing", "ly", "ed")):
            return False
        is_kin = [getattr(each, "trait", None) == before.meaning.trait for each in self._terms.values()]
        return bool(self._likeness(word.text)[is_kin].max() < KINDRED_WORD)

    def _likeness(self, word: str) -> np.ndarray:
        """To each term, but 0 for a phrase that has the word: open alone means no open sky."""
        encoder: Any = self._encoder()
        return (self._embeddings @ encoder([word])[0]) * [word not in phrase for phrase in self._terms]

    def _tokens(self, words: Words) -> Iterator[Token]:
        """The longest phrase wins, so the end of the day is no day."""
        at = 0
        while at < len(words):
            phrases = [words[at : at + length] for length in range(min(self._longest, len(words) - at), 0, -1)]
            phrase = next((each for each in phrases if self._meaning(each) is not None), phrases[-1])
            meaning, at = self._meaning(phrase), at + len(phrase)
            # Too dark is a complaint, and dark too is not.
            if phrase == ("too",) and isinstance(self._meaning(words[at : at + 1]), Choice):
                meaning = Role.AWAY
            yield Token(" ".join(phrase), meaning)

    def _meaning(self, phrase: Words) -> Term | Role | float | None:
        if len(phrase) == 1 and re.fullmatch(r"-?\d+(\.\d+)?", phrase[0]):
            return float(phrase[0])
        stems = [(each,) for each in stems_of(phrase[0])] if len(phrase) == 1 else []
        forms = (self._singular.get(each) for each in (tuple(map(singular, phrase)), *stems))
        return self._exact.get(phrase) or next(filter(None, forms), None)

    def _nearest(self, word: str, encoder: SentenceEncoder) -> Token:
        known = [" ".join(each) for each in self._exact]
        # A frog is no mistyped fog.
        if not encoder.has_word(word) and (near := difflib.get_close_matches(word, known, 1, SAME_SPELLING)):
            return Token(near[0], self._exact[tuple(near[0].split())])
        likeness = self._likeness(word)
        return Token(word, [*self._terms.values()][likeness.argmax()] if likeness.max() >= SAME_WORD else None)

    @functools.cached_property
    def _embeddings(self) -> np.ndarray:
        encoder: Any = self._encoder()
        return encoder([" ".join(each) for each in self._terms])


def _is_predicate(clause: Clause) -> bool:
    """Whether what comes next is said of its terms, as in “fog is not nice”."""
    return clause.tokens[-1].text in ("is", "are")


def _with_fillers(clause: Clause) -> Clause:
    """Words that mean nothing in company, as in “a snowy place”, “a burst of rain” and “not too dark”."""
    has_amount = clause.found(float) or clause.has(Role.MORE, Role.LESS, Role.ALL)

    def is_filler(token: Token, after: Token | None) -> bool:
        if not isinstance(token.meaning, Variables):
            return token.text.partition(" ")[0] == "too" and clause.has(Role.NOT)
        is_measure = after is not None and after.text == "of" and bool(clause.found(Choice))
        return not has_amount and (is_measure or ROLES.get((token.text,)) is Role.FILLER)

    pairs = zip(clause.tokens, [*clause.tokens[1:], None], strict=True)
    tokens = [each._replace(meaning=Role.FILLER) if is_filler(each, after) else each for each, after in pairs]
    return dataclasses.replace(clause, tokens=tokens)


def _with_verbs(clause: Clause) -> Clause:
    """Words that take away only in company, as in “clear fog” and “take the fog out”."""
    words, choices = [each.text for each in clause.tokens], clause.found(Choice)

    def takes_away(token: Token) -> bool:
        if token.text == "clear" and isinstance(own := token.meaning, Choice):
            return not clause.has(Role.TO) and any(each.trait == own.trait and each != own for each in choices)
        if token.text == "take":
            return "from" in words and bool(clause.found(Variables))
        return token.text in ("out", "down") and "on" not in words and not {"take", "turn", "tone"}.isdisjoint(words)

    tokens = [each._replace(meaning=Role.AWAY) if takes_away(each) else each for each in clause.tokens]
    return dataclasses.replace(clause, tokens=tokens)
