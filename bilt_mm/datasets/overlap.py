"""Finding the images that two data sets share."""

import hashlib
import os
from typing import Any


def shared_images(first: Any, second: Any) -> int:
    """How many images of ``first`` are in ``second``: the same file, or the same pixels if held in memory."""
    others = set(_identities(second))
    return sum(identity in others for identity in _identities(first))


def _identities(dataset: Any) -> list[Any]:
    identities: list[Any] = []
    real_folders: dict[str, str] = {}
    for index in range(len(dataset) if hasattr(dataset, "get_data_info") else 0):
        info = dataset.get_data_info(index)
        if "img_path" in info:
            folder, name = os.path.split(info["img_path"])
            if folder not in real_folders:
                real_folders[folder] = os.path.realpath(folder)
            identities.append((real_folders[folder], name))
        elif "img" in info:
            identities.append(hashlib.blake2b(info["img"].tobytes(), digest_size=16).digest())
    return identities
