"""Finding and reading configs."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from bilt_mm.engine.lookup import sections
from bilt_mm.errors import InputError


def shipped_configs() -> Path:
    """The folder of our configs: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def load_config(name: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> Config:
    """Read a config file or, if there is none of that name, the config that comes with bilt_mm.

    Args:
        name: A path, or a name such as ``bilt_small_cifar100``.
        options: Entries to override, with dotted keys.
    """
    path = Path(name)
    if not path.is_file():
        shipped = shipped_configs() / (path.as_posix().removeprefix("configs/").removesuffix(".py") + ".py")
        if not shipped.is_file():
            known = ", ".join(sorted(file.stem for file in shipped_configs().glob("*.py")))
            raise InputError(f"There is no config {name}. Those that come with bilt_mm are: {known}.")
        path = shipped
    if path.suffix not in (".py", ".json", ".yaml", ".yml"):
        raise InputError(f"{path} is no config: that is a .py, .json or .yaml file, and the first argument.")
    try:
        cfg = Config.fromfile(path)
    except (SyntaxError, NameError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    options = dict(options or {})
    if "total_batch_size" in options and cfg.get("train_dataloader", {}).get("batch_size") == cfg.get(
        "total_batch_size"
    ):
        # The file sets one from the other, which an override of the first would not reach.
        options.setdefault("train_dataloader.batch_size", options["total_batch_size"] or cfg.total_batch_size)
    cfg.merge_from_dict(options)
    cfg.work_dir = cfg.get("work_dir") or os.path.join("work_dirs", path.stem)
    return cfg


def pipeline_of(dataset: ConfigDict) -> list[Any]:
    """The pipeline of a data set's config: the outermost one, if the data set is wrapped."""
    for section in sections(dataset):
        if section.get("pipeline"):
            return list(section["pipeline"])
    raise InputError("The config's test data set has no pipeline.")
