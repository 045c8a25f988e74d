"""From the bytes of a picture file to its pixels."""

import functools
import importlib.util
import io

import cv2
import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 2**30
"""OpenCV's limit. Pillow's own, of 179 million, is below what phones take."""
# Pillow knows these by name, but reads them only through other programs, or not at all.
_NO_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "PALM", "PDF", "WMF"}
_HEIC_SUFFIXES = {".heic", ".heif", ".hif"}
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")


@functools.cache
def picture_suffixes() -> frozenset[str]:
    """Those of all that Pillow reads. HEIC is among them even without its extra, so that its lack is reported."""
    _prepare_pillow()
    known = {suffix for suffix, kind in Image.registered_extensions().items() if kind not in _NO_PICTURES}
    return frozenset({*known, *_HEIC_SUFFIXES, ".avif"})


def open_picture(content: bytes) -> Image.Image:
    """A picture of which only the header has been read."""
    _prepare_pillow()
    try:
        return Image.open(io.BytesIO(content), formats=[kind for kind in Image.ID if kind not in _NO_PICTURES])
    except Image.UnidentifiedImageError:
        is_heic = content[4:].startswith(_HEIC_BRANDS) and "HEIF" not in Image.ID
        reason = "HEIC needs `pip install pillow-heif`" if is_heic else "it is damaged, or is no image"
        raise Image.UnidentifiedImageError(reason) from None


def pixels_of(picture: Image.Image, grey: bool = False, upright: bool = True) -> np.ndarray:
    """A picture as uint8 BGR or grey, turned as its EXIF tag says if ``upright``."""
    if upright:
        picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16"):
        # Pillow would clip at 255, where OpenCV scales.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return (
        np.array(picture.convert("L")) if grey else cv2.cvtColor(np.asarray(picture.convert("RGB")), cv2.COLOR_RGB2BGR)
    )


def problem_with(content: bytes) -> str:
    """Why a file cannot be decoded to its end; empty if it can."""
    try:
        with open_picture(content) as picture:
            # A JPEG is still read whole, but in a fraction of the time and memory.
            picture.draft("L", (1, 1))
            picture.load()
    except Image.UnidentifiedImageError as error:
        # OpenCV reads some TIFF files that Pillow does not.
        is_tiff = content.startswith((b"II", b"MM"))
        if not is_tiff or cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED) is None:
            return str(error)
    except Exception as error:  # each of Pillow's decoders has its own
        return str(error).strip() or type(error).__name__
    return ""


@functools.cache
def _prepare_pillow() -> None:
    Image.init()
    if Image.MAX_IMAGE_PIXELS:
        # Pillow refuses twice this number.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
    if importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
