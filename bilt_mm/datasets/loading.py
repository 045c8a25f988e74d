"""Loading every picture that Pillow reads."""

from pathlib import Path
from typing import Any

import mmcv
import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmpretrain.registry import TRANSFORMS

from bilt_mm.pictures.decoding import open_picture, pixels_of

# BMP, JPEG, PNG, PNM, TIFF and WebP, which every build of OpenCV reads.
_USUAL_STARTS = (b"BM", b"\xff\xd8", b"\x89PNG", b"P", b"II", b"MM", b"RIFF")


@TRANSFORMS.register_module()
class LoadPicture(LoadImageFromFile):
    """MMCV's loader, which leaves GIF, AVIF, HEIC and the like to Pillow. Our runs use it in that one's place."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any] | None:
        if self.ignore_empty or self.backend_args or self.file_client_args or "://" in str(results["img_path"]):
            return super().transform(results)
        image = decoded(Path(results["img_path"]).read_bytes(), self.color_type, self.imdecode_backend)
        image = image.astype(np.float32) if self.to_float32 else image
        return {**results, "img": image, "img_shape": image.shape[:2], "ori_shape": image.shape[:2]}


def decoded(content: bytes, color_type: str, backend: str) -> np.ndarray:
    """The pixels of a file, in OpenCV's order. The arguments are ``LoadImageFromFile``'s."""
    if not content.startswith(_USUAL_STARTS):
        return pixels_of(open_picture(content), color_type.startswith("gray"), not color_type.endswith("orientation"))
    image = mmcv.imfrombytes(content, color_type, backend=backend)
    if image is None:
        raise ValueError("it is damaged, or is no image")
    return image
