"""A line of story for a quest, from a local language model. The goal's own words always follow it."""

import re
import threading
from typing import Any

from worldmodel.core.errors import UserError

MOST_TOKENS, TEMPERATURE, TRIES = 32, 0.8, 4
# A whole sentence, with no figure that could be taken for part of the goal.
SENTENCE = re.compile(r"[A-Z][A-Za-z ,'\u2019-]{12,110}[.!]")
NUMBERS = re.compile(r"\b(two|three|four|fi[vf]|six|seven|eight|nine|ten\b|eleven|twe|thirt|forty|second|minute)", re.I)
TASK = "You are a game's narrator. Given a quest, say in one short, vivid sentence why the hero must do it."
EXAMPLES = {
    "Get gems up to 5 in 20 seconds.": "The queen's crown is bare, and only gems will mend it.",
    "Clear 3 spiders in 12 seconds.": "Spiders have overrun the cellar, and the cook is hiding.",
    "Switch “beacon” on in 9 seconds.": "A ship is lost in the dark without that beacon!",
}


class Storyteller:
    def __init__(self, source: str) -> None:
        """`source` is a chat model's folder, or its name on Hugging Face. Its weights must be safetensors."""
        try:
            import torch  # pyright: ignore[reportMissingImports]
            import transformers  # pyright: ignore[reportMissingImports]
        except ImportError as error:
            raise UserError("A storyteller needs the story extra: in a clone, pip install '.[story]'") from error
        self._torch, self._lock = torch, threading.Lock()
        try:
            self._tokeniser: Any = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
            self._model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                source, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
            )
            self._asked("")
        except (OSError, ValueError) as error:
            raise UserError(f"The storyteller {source} can't be had, or is no chat model: {error!s:.200}") from error

    def __call__(self, quest: str, seed: int) -> str:
        """The quest, after the first line that is fit to show, if any is."""
        asked = self._asked(quest)
        with self._lock, self._torch.random.fork_rng(devices=[]):
            self._torch.manual_seed(seed)
            settings = {"do_sample": True, "temperature": TEMPERATURE, "top_p": 0.9, "num_return_sequences": TRIES}
            written = self._model.generate(**asked, max_new_tokens=MOST_TOKENS, **settings)
        lines = self._tokeniser.batch_decode(written[:, asked["input_ids"].shape[1] :], skip_special_tokens=True)
        return with_story(quest, lines)

    def _asked(self, quest: str) -> Any:
        turns = [("system", TASK)]
        turns += [turn for pair in EXAMPLES.items() for turn in zip(("user", "assistant"), pair, strict=True)]
        messages = [{"role": role, "content": text} for role, text in (*turns, ("user", quest))]
        return self._tokeniser.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )


def with_story(quest: str, lines: list[str]) -> str:
    sentences = (found[0] for line in lines if (found := SENTENCE.match(line.strip())))
    fit = (each for each in sentences if not NUMBERS.search(each) and each not in EXAMPLES.values())
    return f"{next(fit, '')} {quest}".strip()
