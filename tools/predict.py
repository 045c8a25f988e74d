"""The same as ``bilt-mm predict``."""

import sys

from bilt_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
