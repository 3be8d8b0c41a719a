"""A model's sentence encoder, which is fetched when it is first needed, and may not be there at all."""

import functools

import numpy as np

from worldmodel.core.errors import UserError
from worldmodel.layers.sentences import SentenceEncoder

# The same encoder gives nearly 1, on any machine.
SAME_ENCODER = 0.99


class LazyEncoder:
    def __init__(self, source: str, sample: tuple[str, np.ndarray] | None = None) -> None:
        """`sample` is a text, and the embedding that it had in training."""
        self._source, self._sample = source, sample

    @functools.cached_property
    def _opened(self) -> SentenceEncoder | str:
        """Or why it can't be had. That is kept too, since with no network it takes half a minute to find out."""
        try:
            encoder = SentenceEncoder(self._source)
        except UserError as error:
            return str(error)
        if self._sample:
            text, stored = self._sample
            if encoder.features != len(stored) or encoder([text])[0] @ stored < SAME_ENCODER:
                return f"{self._source} is not the sentence encoder that this model was trained with."
        return encoder

    @property
    def obstacle(self) -> str | None:
        return self._opened if isinstance(self._opened, str) else None

    def if_any(self) -> SentenceEncoder | None:
        return None if isinstance(self._opened, str) else self._opened

    def required(self) -> SentenceEncoder:
        if isinstance(self._opened, str):
            raise UserError(self._opened)
        return self._opened
