"""The `worldmodel` command. Each subcommand is a module with a `main(arguments)`."""

import importlib
import io
import sys
from collections.abc import Sequence

from worldmodel import __version__
from worldmodel.cli.reporting import reporting
from worldmodel.core.errors import UserError

COMMANDS = {
    "serve": "play a model in a browser",
    "record": "let a bot play the real game into an episode store",
    "capture": "record a window and your controls into an episode store",
    "import": "turn your own recordings into an episode store",
    "inspect": "show what is in a store",
    "train": "train a codec and a world model, or resume a run",
    "eval": "score a model on unseen episodes",
    "check": "try every kernel on the devices present",
    "plan": "rank layouts for TPUs or GPUs, with none present",
    "bench": "measure the step on the devices present",
    "convert": "turn DIAMOND's or Multiverse's weights into a model",
    "export": "write the step as a jax.export artefact, or as a static site",
}
USAGE = "\n".join(
    [
        "usage: worldmodel COMMAND [--help] | --version",
        "",
        *(f"  {name:<9}{purpose}" for name, purpose in COMMANDS.items()),
    ]
)


def main(arguments: Sequence[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # A terminal that has no × still gets its report.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with reporting(command):
        if command in ("-h", "--help"):
            print(USAGE)
        elif command == "--version":
            print("worldmodel", __version__)
        elif command in COMMANDS:
            importlib.import_module(f"worldmodel.cli.{command}").main(rest)
        else:
            raise UserError(f"There is no command {command!r}. Choose from: {', '.join(COMMANDS)}.")
