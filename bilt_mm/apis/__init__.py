"""The commands, as functions."""

from bilt_mm.apis.on_networks import calibrate, compare_fallbacks, evaluate
from bilt_mm.engine.building import build_runner, build_test_runner
from bilt_mm.engine.configs import load_config
from bilt_mm.fit.fit_folder import fit

__all__ = ["build_runner", "build_test_runner", "calibrate", "compare_fallbacks", "evaluate", "fit", "load_config"]
