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
from bilt_mm.hierarchy import HierarchySpec, as_hierarchy
from bilt_mm.photos.class_folders import BY_FOLDER, class_in_name, classes_of, folder_group, without_occasions
from bilt_mm.photos.listing import IMAGE_SUFFIXES, describe_others, image_folders

__all__ = ["IMAGE_SUFFIXES", "NestedFolderDataset", "image_folders"]


@DATASETS.register_module()
class NestedFolderDataset(BaseDataset):
    """Every folder that holds images is a class, known to the tree by its path.

    Images that lie beside subfolders belong to that inner node. Images in the root itself have no class,
    and are refused, unless there is a ``hierarchy``. Labels follow the sorted paths, so they differ between splits
    until a :class:`HierarchicalDataset` matches them; a Runner does that for a tree head.

    Args:
        data_root: The folder of the class folders.
        hierarchy: If given, folders below a leaf's, such as sites or dates, belong to that leaf, and an image that
            lies in no class folder has its class in its name, as ``fox_012.jpg`` has.
        group_by: "folder" or "folder name", for ``HeldOutSplit(by="group")``: the folder that holds each image.
        **options: Those of MMPretrain's ``BaseDataset``, such as ``pipeline``.
    """

    def __init__(
        self, data_root: str, hierarchy: HierarchySpec | None = None, group_by: str | None = None, **options: Any
    ) -> None:
        if group_by not in (None, *BY_FOLDER):
            raise InputError(f"NestedFolderDataset groups by 'folder' or by 'folder name', not by {group_by!r}.")
        self._tree, self.group_by = None if hierarchy is None else as_hierarchy(hierarchy), group_by
        super().__init__(ann_file="", data_root=os.path.expanduser(data_root), **options)

    def load_data_list(self) -> list[dict[str, Any]]:
        root = Path(self.data_root)
        if not root.is_dir():
            raise InputError(f"{root} is not a folder. Set data_root to the folder of the class folders.")
        others: Counter[str] = Counter()
        found = dict(image_folders(root, others=others))
        for loose in found.pop(root, []) if self._tree is None else ():
            if loose.suffix.lower() in IMAGE_SUFFIXES:
                raise InputError(f"{loose} lies in no class folder. Move it into one, or out of {root}.")
            others[f"{loose.suffix} outside the class folders"] += 1
        if not found:
            raise InputError(f"{root} holds no images.")
        if others:
            print_log(f"{root}: {describe_others(others)}", logger="current", level=logging.WARNING)
        paths = [folder.relative_to(root).parts for folder in found]
        holders = {file: path for path, files in zip(paths, found.values(), strict=True) for file in files}
        classes = {path: path for path in holders.values()}
        keys = holders
        if self._tree is not None:
            is_loose = {path: not without_occasions(path) for path in classes}
            keys = {file: (class_in_name(file),) if is_loose[path] else path for file, path in holders.items()}
            distinct = list(dict.fromkeys(keys.values()))
            classes = dict(zip(distinct, classes_of(distinct, self._tree), strict=True))
        labels = {path: label for label, path in enumerate(dict.fromkeys(classes.values()))}
        self._metainfo.update(classes=tuple(path[-1] for path in labels), class_paths=tuple(labels))
        samples = [{"img_path": str(file), "gt_label": labels[classes[key]]} for file, key in keys.items()]
        for sample, path in zip(samples, holders.values(), strict=True) if self.group_by else ():
            sample["group"] = folder_group("/".join(path), str(self.group_by))
        return samples
