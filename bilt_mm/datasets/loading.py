"""Loading every picture that Pillow reads."""

from pathlib import Path
from typing import Any

import cv2
import mmcv
import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmpretrain.registry import TRANSFORMS

from bilt_mm.photos.decoding import open_picture, pixels_of

_JPEG_START = b"\xff\xd8"
_REDUCTIONS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
# BMP, JPEG, PNG, PNM, TIFF and WebP, which every build of OpenCV reads.
_USUAL_STARTS = (b"BM", _JPEG_START, b"\x89PNG", b"P", b"II", b"MM", b"RIFF")


@TRANSFORMS.register_module()
class LoadPicture(LoadImageFromFile):
    """MMCV's loader, which leaves GIF, AVIF, HEIC and the like to Pillow. Our runs use it in that one's place.

    Args:
        least_side: Decode a JPEG at a half, a quarter or an eighth of its size, as long as both sides stay this long.
        **options: Those of ``LoadImageFromFile``.
    """

    def __init__(self, least_side: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.least_side = least_side

    def transform(self, results: dict[str, Any]) -> dict[str, Any] | None:
        if "img_path" not in results and "img" in results:  # MMPretrain's inferencer has loaded it
            return results
        if self.ignore_empty or self.backend_args or self.file_client_args or "://" in str(results["img_path"]):
            return super().transform(results)
        image = decoded(Path(results["img_path"]).read_bytes(), self.color_type, self.imdecode_backend, self.least_side)
        image = image.astype(np.float32) if self.to_float32 else image
        return {**results, "img": image, "img_shape": image.shape[:2], "ori_shape": image.shape[:2]}


def decoded(content: bytes, color_type: str, backend: str, least_side: int | None = None) -> np.ndarray:
    """The pixels of a file, in OpenCV's order. The arguments are those of :class:`LoadPicture`."""
    if not content.startswith(_USUAL_STARTS):
        return pixels_of(open_picture(content), color_type.startswith("gray"), not color_type.endswith("orientation"))
    reduction = None
    if least_side and content.startswith(_JPEG_START) and (color_type, backend) == ("color", "cv2"):
        side = min(open_picture(content).size)
        reduction = next((flag for factor, flag in _REDUCTIONS.items() if side >= factor * least_side), None)
    if reduction is None:
        image = mmcv.imfrombytes(content, color_type, backend=backend)
    else:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), reduction)
    if image is None:
        raise ValueError("it is damaged, or is no image")
    return image
