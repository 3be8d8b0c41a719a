import dataclasses
import shlex
from collections.abc import Sequence

import numpy as np
from tyro.conf import Positional

from worldmodel.cli.options import parse
from worldmodel.converting.diamond import from_checkpoint
from worldmodel.converting.releases import Sampler
from worldmodel.files import DRAFT, reachable, require_unused


@dataclasses.dataclass(frozen=True, kw_only=True)
class Convert:
    """Turn a checkpoint of DIAMOND's, for Atari or CS:GO, or of Multiverse's, into a model. No code in it is run."""

    source: Positional[str]
    """Its .pt or .safetensors file, or hf://OWNER/NAME[@REVISION]/PATH."""
    out: Positional[str]
    """A new folder."""
    game: str | None = None
    """For Atari, the game, such as Breakout. By default, the file's name."""
    starts: str | None = None
    """For the others, the release's spawn folder. By default, the one that lies near the file."""
    sampler: Sampler | None = None
    """For those too: fast, the default, takes one pass of each network, and quality takes three and ten."""


def main(arguments: Sequence[str]) -> None:
    options = parse(Convert, "convert", arguments)
    require_unused(out := reachable(options.out), "model", allowed=[f"weights-*{DRAFT}"])
    model = from_checkpoint(options.source, options.game, options.starts, options.sampler)
    model.save(out, np.float32)
    print(f"Converted: {model.config.spec}. Play it with: worldmodel serve {shlex.quote(str(out))}")
