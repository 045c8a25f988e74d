"""The same as ``bilt-mm test``."""

import sys

from bilt_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
