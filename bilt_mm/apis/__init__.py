"""The commands, as functions."""

from bilt_mm.apis.calibrating import calibrate
from bilt_mm.apis.configs import load_config
from bilt_mm.apis.running import build_runner, build_test_runner

__all__ = ["build_runner", "build_test_runner", "calibrate", "load_config"]
