"""Photos in class folders of any depth."""

import logging
import os
from collections import Counter
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from mmpretrain.datasets import BaseDataset
from mmpretrain.registry import DATASETS

from bilt_mm.errors import InputError
from bilt_mm.pictures.listing import IMAGE_SUFFIXES, describe_others, image_folders

__all__ = ["IMAGE_SUFFIXES", "NestedFolderDataset", "image_folders"]


@DATASETS.register_module()
class NestedFolderDataset(BaseDataset):
    """Every folder that holds images is a class, known to the tree by its path.

    Images that lie beside subfolders belong to that inner node. Images in the root itself have no class,
    and are refused. Labels follow the sorted paths, so they differ between splits until a
    :class:`HierarchicalDataset` matches them; a Runner does that for a tree head.

    Args:
        data_root: The folder of the class folders.
        **options: Those of MMPretrain's ``BaseDataset``, such as ``pipeline``.
    """

    def __init__(self, data_root: str, **options: Any) -> None:
        super().__init__(ann_file="", data_root=os.path.expanduser(data_root), **options)

    def load_data_list(self) -> list[dict[str, Any]]:
        root = Path(self.data_root)
        if not root.is_dir():
            raise InputError(f"{root} is not a folder. Set data_root to the folder of the class folders.")
        others: Counter[str] = Counter()
        found = dict(image_folders(root, others=others))
        for loose in found.pop(root, []):
            if loose.suffix.lower() in IMAGE_SUFFIXES:
                raise InputError(f"{loose} lies in no class folder. Move it into one, or out of {root}.")
            others[f"{loose.suffix} outside the class folders"] += 1
        if not found:
            raise InputError(f"{root} holds no images.")
        if others:
            print_log(f"{root}: {describe_others(others)}", logger="current", level=logging.WARNING)
        paths = tuple(folder.relative_to(root).parts for folder in found)
        self._metainfo.update(classes=tuple(path[-1] for path in paths), class_paths=paths)
        return [
            {"img_path": str(image), "gt_label": label}
            for label, images in enumerate(found.values())
            for image in images
        ]
