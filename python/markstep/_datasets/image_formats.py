"""Which files are images, and which of Pillow's decoders may see them. Needs Pillow."""

import os
import stat
from functools import cache
from typing import BinaryIO

from PIL import Image, features

from markstep._support.errors import CommandError

# Pillow goes by content and not by extension. It would run Ghostscript on EPS, also from inside
# IPTC, and it recognizes the others but cannot decode them.
_NEVER_OPENED = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
# Pillow tries decoders in order, and some rare formats have no signature.
_COMMON = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "PPM")

# Skipping one of these would lose a picture, so it is an error if Pillow cannot read it.
_PICTURE_EXTENSIONS = (
    *(".heic", ".heif", ".hif", ".avif", ".jxl", ".jxr", ".webp", ".jp2", ".exr", ".dcm", ".dicom"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
)
_OPTIONAL_CODECS = {"AVIF": "avif", "WEBP": "webp", "JPEG2000": "jpg_2000"}


@cache
def decoders() -> tuple[str, ...]:
    Image.init()
    codecs = {name: codec for name, codec in _OPTIONAL_CODECS.items() if name in Image.OPEN}
    missing = [name for name, codec in codecs.items() if not features.check(codec)]
    return (*_COMMON, *sorted(Image.OPEN.keys() - {*_COMMON, *_NEVER_OPENED, *missing}))


def is_image(path: str) -> bool:
    """Goes by the extension, or by the content of a file that has none."""
    if extension := extension_of(path):
        return extension in _extensions()
    try:
        # `os.stat` raises for a link that leads nowhere, which may stand for a whole class.
        if not stat.S_ISREG(os.stat(path).st_mode):
            return False
        with open(path, "rb") as file:
            return _is_recognized(file)
    except OSError as error:
        raise CommandError(f"{path}: cannot be read: {error.strerror}") from error


def is_picture(path: str) -> bool:
    """Whether the extension is that of a camera's or a scanner's file, readable or not."""
    return extension_of(path) in _PICTURE_EXTENSIONS


def extension_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _is_recognized(file: BinaryIO) -> bool:
    try:
        Image.open(file, formats=decoders())
    except Exception:  # A decoder may raise anything on a file that is not its own.
        return False
    return True


@cache
def _extensions() -> frozenset[str]:
    readable = (*decoders(), "MPO")  # JPEG's decoder reads that one.
    return frozenset(end for end, name in Image.registered_extensions().items() if name in readable)
