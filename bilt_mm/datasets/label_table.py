"""Photos that a table labels."""

import logging
import os
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from mmpretrain.datasets import BaseDataset
from mmpretrain.registry import DATASETS

from bilt_mm.errors import InputError
from bilt_mm.hierarchy import HierarchySpec, as_hierarchy
from bilt_mm.hierarchy.matching import candidates
from bilt_mm.photos.class_folders import BY_FOLDER, folder_group
from bilt_mm.photos.label_table import LabelTable, read_label_table


@DATASETS.register_module()
class LabelTableDataset(BaseDataset):
    """The pictures under a folder, with their labels from a table that has a row for each, or from COCO's JSON.

    Args:
        data_root: The folder of pictures, at any depth.
        labels: The table.
        split: Only the rows of this split: "train", "val", "calibration" or "test".
        folder: Only the pictures in this subfolder.
        group_by: The column, or "folder" or "folder name", that ``HeldOutSplit(by="group")`` goes by.
        table_options: How to read the table, such as ``label_columns``; by default that is worked out.
        hierarchy: If given, labels that mean one node of this tree, such as its name and its id, are one class.
        table: The table, if it has been read already.
        **options: Those of MMPretrain's ``BaseDataset``, such as ``pipeline``.
    """

    def __init__(
        self,
        data_root: str,
        labels: str,
        split: str | None = None,
        folder: str | None = None,
        group_by: str | int | None = None,
        table_options: dict[str, Any] | None = None,
        hierarchy: HierarchySpec | None = None,
        table: LabelTable | None = None,
        **options: Any,
    ) -> None:
        self.labels, self.split, self.folder, self.group_by = labels, split, folder, group_by
        self._table, self._table_options = table, dict(table_options or {})
        self._tree = None if hierarchy is None else as_hierarchy(hierarchy)
        super().__init__(ann_file="", data_root=os.path.expanduser(data_root), **{"serialize_data": False, **options})

    def load_data_list(self) -> list[Any]:
        table, self._table = self._table, None
        if table is None:
            column = None if self.group_by in BY_FOLDER else self.group_by
            table = read_label_table(self.labels, Path(self.data_root), self._tree, column, **self._table_options)
            for line in table.describe_left_out():
                print_log(
                    f"{self.labels}: {line}", logger="current", level=logging.INFO if self.folder else logging.WARNING
                )
        start = f"{self.folder}/" if self.folder else ""
        rows = [
            at
            for at, file in enumerate(table.files)
            if file.startswith(start) and self.split in (None, table.splits[at])
        ]
        if not rows:
            raise InputError(f"{self.labels} labels no picture with split={self.split!r} and folder={self.folder!r}.")
        classes = {table.labels[at]: table.labels[at] for at in rows}
        if self._tree is not None:
            keys = [label if len(label) > 1 else label[0] for label in classes]
            found = zip(classes, candidates(self._tree, keys), strict=True)
            classes |= {label: self._tree.path(nodes[0]) for label, nodes in found if len(nodes) == 1}
        numbers = {path: number for number, path in enumerate(sorted(set(classes.values())))}
        # A lone name may be an id or a path, which only text is looked up as.
        paths = tuple(path if len(path) > 1 or self._tree else path[0] for path in numbers)
        self._metainfo.update(classes=tuple(path[-1] for path in numbers), class_paths=paths)
        # A dict for each of a million pictures would take four times the memory.
        return [(table.files[at], numbers[classes[table.labels[at]]], table.groups[at]) for at in rows]

    def get_data_info(self, idx: int) -> dict[str, Any]:
        self.full_init()
        file, label, group = self.data_list[idx]
        info = {"img_path": os.path.join(self.data_root, file), "gt_label": label, "sample_idx": idx % len(self)}
        if self.group_by in BY_FOLDER:
            group = folder_group(file.rpartition("/")[0], str(self.group_by))
        return {**info, "group": group or file} if self.group_by is not None else info
