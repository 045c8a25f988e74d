"""The same as ``bilt-mm train``."""

import sys

from bilt_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
