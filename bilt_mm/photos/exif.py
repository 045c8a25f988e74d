"""What a camera notes beside the pixels."""

from datetime import datetime
from typing import NamedTuple

from PIL import ExifTags, Image

_EPOCH = datetime(1970, 1, 1)


class Exif(NamedTuple):
    """When a picture was taken, in seconds on the camera's clock or NaN; and how it is to be turned, from 1 to 8."""

    time: float = float("nan")
    orientation: int = 1


def read_exif(file: str) -> Exif:
    """From the file's header alone. What is missing or damaged counts as unknown."""
    found = Exif()
    try:
        with Image.open(file) as picture:
            # A PNG's own method would decode the whole picture.
            tags = Image.Image.getexif(picture)
            found = Exif(orientation=int(tags.get(ExifTags.Base.Orientation, 1)) % 256)
            taken = tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return found._replace(time=(datetime.strptime(taken[:19], "%Y:%m:%d %H:%M:%S") - _EPOCH).total_seconds())
    except Exception:  # each of Pillow's readers has its own
        return found
