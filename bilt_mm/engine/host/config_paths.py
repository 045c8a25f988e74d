"""Finding a config's tree file from another folder.

MMPretrain's inferencer builds the head before it reads the checkpoint, so the checkpoint's own tree cannot help.
It imports us while it reads the config, so the config's constructor is the one place that is reached in time.
"""

import os
from pathlib import Path
from typing import Any

from mmengine.config import Config

from bilt_mm.engine.host.patching import Stock, patch
from bilt_mm.hierarchy.builtin import BUILTIN_TREES

# Its own folder, and those above as far as from work_dirs/NAME/, where a run keeps a copy.
_FOLDERS_SEARCHED = 3


def _construct_and_anchor(stock: Stock, config: Config, *args: Any, **options: Any) -> None:
    stock(config, *args, **options)
    if config.filename:
        _anchor(config._cfg_dict, Path(config.filename).absolute().parents[:_FOLDERS_SEARCHED])


def _anchor(section: Any, folders: Any, is_tree: bool = False) -> None:
    """Where a tree's relative path leads nowhere from here, try it from beside the config."""
    # A ConfigDict's own methods would import what a pure-Python config names.
    entries = dict.items(section) if isinstance(section, dict) else enumerate(section)
    for key, value in list(entries):
        is_path = key in ("file", "path", "classes", "names") if is_tree else key == "hierarchy"
        if is_path and isinstance(value, str) and value not in BUILTIN_TREES and not os.path.exists(value):
            section[key] = next((str(folder / value) for folder in folders if os.path.exists(folder / value)), value)
        elif not is_tree and isinstance(value, dict | list | tuple):
            _anchor(value, folders, key == "hierarchy")


patch(Config, "__init__", _construct_and_anchor)
