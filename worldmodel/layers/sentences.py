"""A frozen sentence encoder: a BERT whose tokens are averaged. It runs on the host, so no text compiles anything."""

import json
import os
from collections.abc import Sequence

import numpy as np
import safetensors
import safetensors.numpy
import scipy.special
from jaxtyping import Float32

from worldmodel.core.errors import UserError
from worldmodel.hub import SCHEME, folder_at, is_on_hub

USUAL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = "config.json", "tokenizer.json", "model.safetensors"
MAX_TOKENS = 128
NEEDS_EXTRA = (
    "Other words need the prompts extra: in a clone, pip install '.[prompts]', then use the worldmodel command"
)


class SentenceEncoder:
    def __init__(self, source: str) -> None:
        """`source` is a folder with `FILES` in it, or the name of one on Hugging Face."""
        try:
            import tokenizers
        except ImportError as error:
            raise UserError(NEEDS_EXTRA) from error
        try:
            folder = folder_at(source if os.path.isdir(source) or is_on_hub(source) else SCHEME + source)
            settings, words, weights = (str(folder.file(name)) for name in FILES)
            with open(settings, "rb") as file:
                self._settings = json.load(file)
            self._tokeniser, self._weights = tokenizers.Tokenizer.from_file(words), safetensors.numpy.load_file(weights)
            self._tokeniser.no_padding()
            self._tokeniser.enable_truncation(MAX_TOKENS)
            self.features = len(self._one("a trial"))
        # The tokeniser's library raises bare exceptions.
        except Exception as error:
            raise UserError(
                f"The sentence encoder {source} can't be had ({type(error).__name__}: {error!s:.200}). "
                f"Give the folder of a BERT, with {', '.join(FILES)}, as the encoder."
            ) from error

    def __call__(self, texts: Sequence[str]) -> Float32[np.ndarray, "texts features"]:
        """Each of length 1."""
        return np.stack([self._one(text) for text in texts]).astype(np.float32)

    def has_word(self, word: str) -> bool:
        return self._tokeniser.token_to_id(word) is not None

    def _one(self, text: str) -> np.ndarray:
        tokens, heads = self._tokeniser.encode(text).ids, self._settings["num_attention_heads"]
        words, places, kinds = (
            self._weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
        )
        stream = self._normed("embeddings", words[tokens] + places[: len(tokens)] + kinds[0])
        for layer in (f"encoder.layer.{number}" for number in range(self._settings["num_hidden_layers"])):
            queries, keys, values = (
                self._dense(f"{layer}.attention.self.{name}", stream).reshape(len(tokens), heads, -1).swapaxes(0, 1)
                for name in ("query", "key", "value")
            )
            mixed = scipy.special.softmax(queries @ keys.mT * keys.shape[-1] ** -0.5, axis=-1) @ values
            stream = self._added(f"{layer}.attention.output", stream, mixed.swapaxes(0, 1).reshape(len(tokens), -1))
            wide = self._dense(f"{layer}.intermediate.dense", stream)
            stream = self._added(f"{layer}.output", stream, wide * scipy.special.ndtr(wide))
        return stream.mean(axis=0) / np.linalg.norm(stream.mean(axis=0))

    def _dense(self, name: str, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _added(self, name: str, stream: np.ndarray, update: np.ndarray) -> np.ndarray:
        return self._normed(name, stream + self._dense(f"{name}.dense", update))

    def _normed(self, name: str, stream: np.ndarray) -> np.ndarray:
        unit = (stream - stream.mean(axis=-1, keepdims=True)) / np.sqrt(stream.var(axis=-1, keepdims=True) + 1e-12)
        return unit * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]
