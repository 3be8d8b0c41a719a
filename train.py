# /// script
# requires-python = ">=3.11"
# dependencies = ["worldmodel"]
# tool.uv.sources.worldmodel = { path = ".", editable = true }
# ///
"""The same as `worldmodel train`. Run it with --help to see the options."""

import sys

from worldmodel.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
