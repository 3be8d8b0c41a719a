"""Reads a prompt for one model, and declines what that model can't do."""

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.core.spec import Spec
from worldmodel.heads.prompts import AnyPrompts, PromptsConfig
from worldmodel.layers.sentences import USUAL
from worldmodel.prompts.captions import KnownCaptions
from worldmodel.prompts.clauses import Choice, Clause, TraitName, Variables, Vocabulary
from worldmodel.prompts.encoder import LazyEncoder
from worldmodel.prompts.english import Role
from worldmodel.prompts.request import Changes, Request
from worldmodel.prompts.traits import Trait
from worldmodel.text import plain_prompt

MAX_PROMPT = 200
TOO_LONG = f"A prompt may have up to {MAX_PROMPT} characters."
NO_PROMPTS = "This model takes no prompts. Train one with variables, or with captions and --prompting.numbers 32."
LISTED = 12
AMOUNTS = Role.NOT, Role.AWAY, Role.MORE, Role.LESS, Role.ALL


class Interpreter:
    """Words for traits and variables change those alone. A model that learnt captions takes the rest as one."""

    def __init__(
        self, spec: Spec, config: PromptsConfig | None, prompts: AnyPrompts | None, encoder: str | None = None
    ) -> None:
        self._spec, self.menu = spec, config.menu if config else ()
        self._traits = [*map(Trait.parse, config.traits if config else ())]
        self._captions = KnownCaptions(config, prompts, encoder) if config and prompts and not config.traits else None
        source = encoder or (config.encoder if config else USUAL)
        self.encoder = self._captions.encoder if self._captions else LazyEncoder(source)
        self._vocabulary = Vocabulary(
            self._traits, config.fillers if config else (), spec.variable_details, self.encoder.if_any
        )
        self._no_caption = np.zeros(config.numbers, np.float32) if config and not config.picks_look else None

    @property
    def takes_free_text(self) -> bool:
        return bool(self._traits or self._spec.variables) or not self.encoder.obstacle

    @property
    def known(self) -> str:
        """For a player who asked for something else."""
        variables = [f"{each.name} ({each.measured.span})" for each in self._spec.variable_details]
        things = [*map(str, self._traits), *variables[:LISTED], *["others"] * (len(variables) > LISTED)]
        said = [f"It can change: {', '.join(things)}."] * bool(things)
        if self._captions:
            said.append(f"It knows worlds such as: {'; '.join(self.menu[:LISTED])}.")
        return " ".join(said)

    def request(self, text: str | None) -> Request:
        if text is None:
            return Request("no prompt", self._no_caption)
        if not isinstance(text, str):
            raise UserError(f"A prompt is text, not a {type(text).__name__}.")
        if not (text := plain_prompt(text)):
            raise UserError(f"The prompt is empty. {self.known}")
        if len(text) > MAX_PROMPT:
            raise UserError(f"{TOO_LONG} This one has {len(text):,}.")
        if self._captions and text in self._captions:
            return self._captions.added(Request(""), text)
        changes, clauses = Changes(self._traits, self._spec.variable_details), self._vocabulary.clauses(text)
        left = [self._rest_of(each, changes) for each in clauses]
        request = changes.request(self._spec.players)
        # Please and thanks are no requests.
        left = [each for each in left if any(token.meaning is not Role.FILLER for token in each.tokens)]
        if self._captions and (kept := [*filter(self._captions.can_follow, left)]):
            is_whole = kept == left and not request.said
            if self._captions.are_like(caption := text if is_whole else ", ".join(each.text for each in kept)):
                request, left = self._captions.added(request, caption), [each for each in left if each not in kept]
        ignored = ", ".join(f"“{each.text}”" for each in left)
        if not request.said:
            raise UserError(f"Nothing was changed: this model can't do {ignored or 'that'}. {self.known}")
        return request._replace(said=request.said + f"; left out: {ignored}" * bool(ignored))

    def _rest_of(self, clause: Clause, changes: Changes) -> Clause:
        """What `changes` doesn't take of it."""
        known = self._vocabulary.with_synonyms(clause)
        if known.has(Role.UNCLEAR) or not self._is_clear(known) or not changes.take(known):
            return clause
        return Clause([each for each in known.tokens if each.meaning is None])

    def _is_clear(self, clause: Clause) -> bool:
        if clause.found(Variables):
            # A number is no guess, so every word about it must be known. A caption may name a variable in passing.
            return not clause.unknown and bool(not self._captions or clause.found(float) or clause.has(*AMOUNTS))
        chosen = {each.trait for each in clause.found(Choice)}
        # The sky can't be made of sand, though both words are known.
        strays = {each for each in clause.found(TraitName) if chosen and each.trait not in chosen}
        strays = set() if clause.has(Role.USUAL) else strays
        clause = Clause([each._replace(meaning=None) if each.meaning in strays else each for each in clause.tokens])
        return not clause.unknown or (bool(chosen) and self._vocabulary.is_about_its_terms(clause))
