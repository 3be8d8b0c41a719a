"""The same as `worldmodel serve`. Run it with --help to see the options."""

import sys

from worldmodel.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
