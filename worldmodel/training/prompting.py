"""A store's captions, as the prompts that a world model is trained with."""

import collections
import dataclasses
import os
from collections.abc import Sequence

import numpy as np

from worldmodel.core.codec import CodecConfig
from worldmodel.core.errors import UserError, require_whole_number
from worldmodel.data.captions import CAPTION, LINE, lines_of, with_caption_dropout
from worldmodel.data.sequences import SequenceReader
from worldmodel.data.store import Episodes
from worldmodel.engine.model import Model
from worldmodel.heads.prompts import AnyPrompts, Prompts, PromptsConfig, StylePrompts
from worldmodel.layers.sentences import USUAL, SentenceEncoder
from worldmodel.progress import say
from worldmodel.prompts.captions import KnownCaptions
from worldmodel.prompts.clauses import Vocabulary
from worldmodel.prompts.english import ROLES, Role, words_of
from worldmodel.prompts.interpreter import MAX_PROMPT
from worldmodel.prompts.traits import Trait, require_traits
from worldmodel.text import plain_prompt
from worldmodel.training.objective import PROMPTS

MAX_NUMBERS, MAX_CAPTIONS = 1024, 200_000
MENU, EXAMPLES, LEAST_LIKENESS = 24, 128, 0.3


@dataclasses.dataclass(frozen=True)
class Prompting:
    """How the store's captions are used."""

    numbers: int = 0
    """How many the world model is given of each caption, such as 32. With 0 it takes no prompts. With
    looks, any other number makes a prompt pick one of those."""
    encoder: str = USUAL
    """A BERT sentence encoder: a folder, or a name on Hugging Face."""
    menu: tuple[str, ...] = ()
    """The prompts that work without the encoder. By default, the store's commonest captions."""
    traits: tuple[str, ...] = ()
    """What the looks differ in, each as "weather: clear, sunny | fog, mist". A prompt then changes only those that it
    names, and no captions are needed."""
    fillers: tuple[str, ...] = ()
    """With traits, words that ask for nothing in this game, as track does in a race."""

    def __post_init__(self) -> None:
        if self.numbers:
            require_whole_number("numbers, unless it is 0,", self.numbers, 2, MAX_NUMBERS)
        if not all(0 < len(plain_prompt(text)) <= MAX_PROMPT for text in self.menu):
            raise UserError(f"Each prompt of the menu must have from 1 to {MAX_PROMPT} characters.")

    @property
    def source(self) -> str:
        """A folder must be found again from any working directory."""
        return os.path.abspath(self.encoder) if os.path.isdir(self.encoder) else self.encoder


@dataclasses.dataclass(frozen=True)
class Captions:
    config: PromptsConfig
    prompts: AnyPrompts
    numbers: dict[str, np.ndarray]
    """Of each caption, if the family is given them."""

    @classmethod
    def of(cls, store: Episodes, settings: Prompting, source: Model | None, codec: CodecConfig) -> "Captions | None":
        """A `source` whose world model is inherited or taught from also lends the way that it reads prompts.

        For a codec with styles, a prompt picks one of those.
        """
        counts = collections.Counter(line for notes in store.reader.notes for line in lines_of(notes) if line)
        texts, prompts = [text for text, _ in counts.most_common()], source and source.parts.get("prompts")
        if settings.traits:
            return cls._by_traits(settings, codec.styles)
        if not (prompts or settings.numbers):
            return None
        # A fault in how the extras were written would otherwise show only once the codec is trained.
        with_caption_dropout(
            store.reader.read(0), lines_of(store.reader.notes[0]), store.reader.lengths[0] - 1, store.spec.fps, 0
        )
        if len(texts) > MAX_CAPTIONS:
            raise UserError(f"The store has {len(texts):,} different captions, and the most is {MAX_CAPTIONS:,}.")
        menu = [*map(plain_prompt, settings.menu)] or sorted([text for text in texts if len(text) <= MAX_PROMPT][:MENU])
        if source and prompts and (config := source.config.heads.get("prompts")):
            if config.picks_look:
                return cls(config, prompts, {})
            if settings.numbers not in (0, config.numbers):
                raise UserError(
                    f"That model reads {config.numbers} numbers of a prompt. Leave --prompting.numbers out."
                )
            if not texts:
                say("warning: the store has no captions. That model's prompts are kept, but may wear away.")
            given = None if settings.encoder == USUAL else settings.encoder
            lent = KnownCaptions(config, prompts, given).encoder
            embeddings = lent.required()(texts) if texts else np.zeros((0, config.features), np.float32)
        elif texts and menu:
            encoder = SentenceEncoder(name := settings.source)
            if styles := codec.styles:
                said, shown = codec.captioned_styles(store.reader)
                embeddings = encoder(said)
                config = PromptsConfig(
                    name, encoder.features, styles, tuple(menu), True, (), *_spread(said, embeddings)
                )
                return cls(config, StylePrompts.fitted(embeddings, shown, styles, encoder(menu)), {})
            embeddings = encoder(texts)
            config = PromptsConfig(
                name, encoder.features, settings.numbers, tuple(menu), False, (), *_spread(texts, embeddings)
            )
            prompts = Prompts.fitted(config, embeddings, encoder(menu))
        else:
            raise UserError(
                f"The store has no {CAPTION!r} of up to {MAX_PROMPT} characters among its extras. Add some, or give "
                "--prompting.numbers 0."
            )
        return cls(config, prompts, dict(zip(texts, prompts.numbers(embeddings), strict=True)))

    @classmethod
    def _by_traits(cls, settings: Prompting, styles: int) -> "Captions":
        require_traits(settings.traits, styles or 1)
        traits = [*map(Trait.parse, settings.traits)]
        choices = tuple(phrases[0] for each in traits for phrases in each.choices)
        menu, vocabulary = (
            tuple(map(plain_prompt, settings.menu)) or choices[:MENU],
            Vocabulary(traits, settings.fillers, (), lambda: None),
        )
        if unknown := [word for text in menu for clause in vocabulary.clauses(text) for word in clause.unknown]:
            raise UserError(f"The menu has the word “{unknown[0]}”, which no trait has. Add it to one.")
        config = PromptsConfig(settings.source, 0, styles, menu, True, settings.traits, fillers=settings.fillers)
        return cls(config, StylePrompts(0, styles, len(menu)), {})


def _spread(texts: Sequence[str], embeddings: np.ndarray) -> tuple[tuple[str, ...], float]:
    """Captions that are each the least like those before, and a likeness to one of them that every caption has."""
    chosen, likeness = [0], embeddings @ embeddings[0]
    while len(chosen) < EXAMPLES and (farthest := int(likeness.argmin())) not in chosen:
        chosen.append(farthest)
        likeness = np.maximum(likeness, embeddings @ embeddings[farthest])
    denials = {phrase[0] for phrase, role in ROLES.items() if role in (Role.NOT, Role.AWAY, Role.LESS)}
    denying = {word: text for text in texts for word in sorted(denials.intersection(words_of(text)))}
    return tuple(dict.fromkeys([*(texts[at] for at in chosen), *denying.values()])), min(
        LEAST_LIKENESS, round(float(likeness.min()) - 0.01, 2)
    )


class Captioned:
    """A store's latents, with the numbers of each action's caption."""

    def __init__(self, latents: SequenceReader, store: Episodes, captions: Captions) -> None:
        self._latents, self._notes, self._numbers = latents, store.reader.notes, captions.numbers
        self.lengths, self._none = latents.lengths, np.zeros(captions.config.numbers, np.float32)

    def read(self, index: int, start: int, stop: int) -> dict[str, np.ndarray]:
        arrays = self._latents.read(index, start, stop)
        # No line is -1, and so the last row.
        rows = np.stack([self._numbers.get(line, self._none) for line in [*lines_of(self._notes[index]), ""]])
        return arrays | {PROMPTS: rows[arrays[LINE]]}
