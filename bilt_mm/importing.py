"""Two things that happen as modules are imported: old paths lead to the new ones, and our parts get registered.

Registering takes seconds, for it imports MMPretrain. Whoever needs it imports MMEngine, so it waits for that.
"""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {
    "bilt_mm.apis.checkpoints": "bilt_mm.engine.checkpoints",
    "bilt_mm.apis.configs": "bilt_mm.engine.configs",
    "bilt_mm.datasets.labels": "bilt_mm.hierarchy.labels",
    "bilt_mm.evaluation.fallback_table": "bilt_mm.calibration.comparison",
    "bilt_mm.inference.config_text": "bilt_mm.engine.config_text",
    "bilt_mm.inference.vetting": "bilt_mm.engine.vetting",
    "bilt_mm.models.calibration": "bilt_mm.calibration.stored",
    "bilt_mm.models.post_processors": "bilt_mm.calibration",
}
"""The released path of each module or package that has moved, and its path today."""
_WATCHED = ("bilt_mm", "mmengine", "mmcv", "mmpretrain")


class _Finder:
    is_registered = False
    depth = 0

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        for old, new in MOVED.items():
            if f"{name}.".startswith(f"{old}."):
                return ModuleSpec(name, self, loader_state=new + name.removeprefix(old))  # type: ignore[arg-type]
        if self.is_registered or name.partition(".")[0] not in _WATCHED:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader.exec_module = self._then_register(spec.loader.exec_module)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)

    def register(self) -> None:
        # While any of these is half imported, registering would run into it.
        if not self.is_registered and self.depth == 0 and "mmengine" in sys.modules:
            self.is_registered = True
            for name in ("bilt_mm.engine", *MOVED):
                importlib.import_module(name)

    def _then_register(self, execute: Callable[[ModuleType], None]) -> Callable[[ModuleType], None]:
        def execute_and_register(module: ModuleType) -> None:
            self.depth += 1
            try:
                execute(module)
            finally:
                self.depth -= 1
            self.register()

        return execute_and_register


def install() -> None:
    """Start watching imports."""
    finder = _Finder()
    sys.meta_path.insert(0, finder)
    finder.register()
