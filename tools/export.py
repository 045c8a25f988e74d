"""The same as ``bilt-mm export``."""

import sys

from bilt_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
