"""The commands, as functions."""

from bilt_mm.apis.calibrating import calibrate
from bilt_mm.apis.comparing import compare_fallbacks
from bilt_mm.apis.fitting import fit
from bilt_mm.apis.running import build_runner, build_test_runner
from bilt_mm.apis.testing import evaluate
from bilt_mm.engine.configs import load_config

__all__ = ["build_runner", "build_test_runner", "calibrate", "compare_fallbacks", "evaluate", "fit", "load_config"]
