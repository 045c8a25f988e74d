"""The same as ``bilt-mm benchmark``."""

import sys

from bilt_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["benchmark", *sys.argv[1:]]))
