"""The same as ``bilt-mm compare``."""

import sys

from bilt_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
