"""The same as ``bilt-mm calibrate``."""

import sys

from bilt_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["calibrate", *sys.argv[1:]]))
