"""Prompts for a model that learnt from captions alone. Each describes the whole world."""

import functools

import numpy as np

from worldmodel.heads.prompts import AnyPrompts, PromptsConfig
from worldmodel.prompts.clauses import Clause
from worldmodel.prompts.encoder import LazyEncoder
from worldmodel.prompts.english import Role, words_of
from worldmodel.prompts.request import Request


class KnownCaptions:
    def __init__(self, config: PromptsConfig, prompts: AnyPrompts, encoder: str | None = None) -> None:
        self._config, self._prompts, self._texts = config, prompts, (*config.menu, *config.examples)
        self._stored = dict(zip(map(str.casefold, config.menu), np.asarray(prompts.menu[...]), strict=True))
        self._words = {word for each in self._texts for word in words_of(each)}
        sample = config.menu[0], np.asarray(prompts.menu[...])[0]
        self.encoder = LazyEncoder(encoder or config.encoder, sample)

    def __contains__(self, text: str) -> bool:
        return text.casefold() in map(str.casefold, self._texts)

    def can_follow(self, clause: Clause) -> bool:
        """An embedding hardly notices a denial, and would give the very thing, unless captions had that word too."""
        weighty = [each for each in clause.tokens if each.meaning is not Role.FILLER]
        denials = [each for each in weighty if each.meaning is Role.NOT]
        denials += [each for each in weighty[:1] if each.meaning in (Role.AWAY, Role.LESS)]
        is_learnt = all(each.text.split()[0] in self._words for each in denials)
        return bool(weighty) and (is_learnt or not self._config.examples)

    def are_like(self, text: str) -> bool:
        likeness = (self._embeddings @ self.encoder.required()([text])[0]).max()
        return bool(likeness >= self._config.least_likeness)

    @functools.cached_property
    def _embeddings(self) -> np.ndarray:
        return self.encoder.required()(self._texts)

    def added(self, request: Request, caption: str) -> Request:
        stored = self._stored.get(caption.casefold())
        numbers = self._prompts.numbers(self.encoder.required()([caption]) if stored is None else stored[None])[0]
        request = request._replace(said="; ".join(filter(None, [f"the whole world: {caption}", request.said])))
        if self._config.picks_look:
            return request._replace(looks=np.full(len(numbers), numbers.argmax(), np.int32))
        return request._replace(numbers=numbers)
