"""Photos in class folders of any depth."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmpretrain.datasets import BaseDataset
from mmpretrain.registry import DATASETS

from bilt_mm.errors import InputError
from bilt_mm.hierarchy.readers.folders import is_junk

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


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
        found = dict(image_folders(root))
        if not found:
            raise InputError(f"{root} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
        if root in found:
            raise InputError(f"{found[root][0]} lies in no class folder. Move it into one, or out of {root}.")
        paths = tuple(folder.relative_to(root).parts for folder in found)
        self._metainfo.update(classes=tuple(path[-1] for path in paths), class_paths=paths)
        return [
            {"img_path": str(image), "gt_label": label}
            for label, images in enumerate(found.values())
            for image in images
        ]


def image_folders(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder at or under ``folder`` that holds images, with them, in sorted order. Hidden ones are skipped."""
    real = folder.resolve()
    if real in _above:
        raise InputError(f"{folder} links back to a folder that holds it. Remove the link.")
    with os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir()) for entry in scan if not is_junk(entry.name))
    images = [folder / name for name, is_dir in entries if not is_dir and name.lower().endswith(IMAGE_SUFFIXES)]
    if images:
        yield folder, images
    for name, is_dir in entries:
        if is_dir:
            yield from image_folders(folder / name, (*_above, real))
