"""Finding and reading checkpoints, and using the tree they carry."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.runner.checkpoint import CheckpointLoader

from bilt_mm.engine.config_text import parse_config
from bilt_mm.engine.lookup import sections
from bilt_mm.engine.scope import ours
from bilt_mm.engine.stored import stored_outputs
from bilt_mm.errors import CheckpointError, HierarchyError
from bilt_mm.hierarchy import Hierarchy, HierarchySpec, as_hierarchy
from bilt_mm.hierarchy.labels import Labels
from bilt_mm.hierarchy.spec import spec_file


@dataclass
class Checkpoint:
    """A checkpoint that has been read, to be handed on instead of its path.

    Attributes:
        path: Its file or URL.
        content: All that it holds, with the weights under ``state_dict``.
    """

    path: str
    content: dict[str, Any]

    @classmethod
    def read(cls, source: "str | os.PathLike[str] | Checkpoint", local: bool = False) -> "Checkpoint":
        """Read a file, a work_dir's best or last one, or unless ``local`` a URL."""
        if isinstance(source, Checkpoint):
            return source
        path = find_checkpoint(os.path.expanduser(source))
        return cls(path, read_checkpoint(os.path.abspath(path) if local else path))

    @cached_property
    def outputs(self) -> Labels:
        """What the model's outputs mean."""
        return stored_outputs(self.content)

    @property
    def config(self) -> dict[str, Any]:
        """The config that it was made with, read as data."""
        return parse_config((self.content.get("meta") or {}).get("cfg"))


def find_checkpoint(path: str | os.PathLike[str]) -> str:
    """``path`` or, if it is a work_dir, the best checkpoint of its latest run, or else the last one."""
    folder = Path(path)
    if not folder.is_dir():
        return os.fspath(path)
    best, last = _newest(folder, "best"), _newest(folder, "epoch", "iter")
    if best is None and last is None:
        raise CheckpointError(f"{folder} holds no checkpoint. Train first, or name the file.")
    return str(last if best is None or (last is not None and _is_of_later_run(last, best)) else best)


def _newest(folder: Path, *prefixes: str) -> Path | None:
    found = [file for prefix in prefixes for file in folder.glob(f"{prefix}_*[0-9].pth")]
    return max(found, key=lambda file: file.stat().st_mtime, default=None)


def _is_of_later_run(last: Path, best: Path) -> bool:
    """A run's checkpoints name its best one so far. A later run that saved no best one names none."""
    if last.stat().st_mtime <= best.stat().st_mtime:
        return False
    try:
        information = read_checkpoint(last).get("message_hub", {}).get("runtime_info", {})
    except CheckpointError:  # cut short while it was written
        return False
    return not any(key.startswith("best_ckpt") for key in information)


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A checkpoint, safely loaded on the CPU, with its weights under ``state_dict``."""
    with ours():
        checkpoint = CheckpointLoader.load_checkpoint(os.fspath(path), "cpu", logger="silent")
    if not isinstance(checkpoint, dict):
        raise CheckpointError(f"{path} holds a {type(checkpoint).__name__}, not a model's weights.")
    return checkpoint if "state_dict" in checkpoint else {"state_dict": checkpoint}


def adopt_stored_tree(cfg: Config, stored: Hierarchy | None, always: bool) -> list[str]:
    """Put a checkpoint's tree in place of each tree file that is gone or, if ``always``, of every tree.

    Returns:
        What the user should be told.
    """
    if stored is None:
        return []
    notes = set()
    for section in list(sections(list(cfg.values()))):
        spec = section.get("hierarchy")
        file = None if spec is None else spec_file(spec)
        if file is not None and not os.path.exists(file):
            notes.add(f"The tree file {file} is gone, so the checkpoint's own tree is used.")
        elif spec is not None and always:
            notes.add(tree_change(spec, stored))
        else:
            continue
        section["hierarchy"] = stored
    return sorted(filter(None, notes))


def tree_change(spec: HierarchySpec, stored: Hierarchy) -> str:
    """In words, how the tree that a config names differs now from a checkpoint's; empty if it does not."""
    try:
        difference = stored.difference(as_hierarchy(spec))
    except HierarchyError as error:
        difference = f"it cannot be read: {error}"
    name = spec_file(spec) or "in the config"
    return difference and f"The tree {name} has changed ({difference}). The checkpoint's own tree is used."
