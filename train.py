"""The same as `worldmodel train`. Run it with --help to see the options."""

import sys

from worldmodel.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
