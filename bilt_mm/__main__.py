"""``python -m bilt_mm`` is ``bilt-mm``."""

import sys

from bilt_mm.cli import main

sys.exit(main())
