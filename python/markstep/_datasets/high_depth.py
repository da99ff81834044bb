"""Scales images of more than 8 bits a sample down to bytes. Needs Pillow.

Their files do not say which value is white: a 16-bit file may hold a 12-bit sensor's values, and
floats may reach 1 or 255. Scaling each image by its own extremes would make dark and bright images
alike, so all images of a kind share one range.
"""

import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_USUAL_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
# Values that fill less of a usual range than this get a range of their own.
_LEAST_FILL = 1 / 8
_BITS_PER_SAMPLE = 258  # A tag of TIFF.
_COLOUR_16_BIT = re.compile(r"(RGB[AX]?;16)([BLN])")


def kind_of(image: Image.Image) -> str | None:
    """Returns None for an image of 8 bits or fewer. The image must not be loaded yet."""
    tags: Any = getattr(image, "tag_v2", {})
    if _raw_mode(image) == "R" and max(tags[_BITS_PER_SAMPLE]) > 8:
        raise ValueError("Pillow misreads uncompressed 16-bit colour in separate planes")
    if image.mode.startswith("I;16") or _COLOUR_16_BIT.fullmatch(_raw_mode(image)):
        return "16-bit"
    return {"I": "32-bit integer", "F": "floating-point"}.get(image.mode)


def samples_of(image: Image.Image, path: str) -> NDArray[Any]:
    """Loads the image, and returns its values without alpha: (height, width), or with 3 colours."""
    if image.mode not in ("RGB", "RGBA"):
        return np.asarray(image)
    # Pillow keeps only the high byte of a colour. Told the other byte order, it keeps the low one.
    with Image.open(path, formats=[str(image.format)]) as again:
        again.tile = [_with_other_byte_order(tile) for tile in again.tile]
        whole: NDArray[np.uint16] = np.asarray(image, np.uint16) << 8 | np.asarray(again)
    return whole[..., :3]


def extremes(samples: NDArray[Any]) -> tuple[float, float]:
    finite = samples[np.isfinite(samples)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def range_for(least: float, most: float) -> tuple[float, float]:
    """Returns the values of black and white for images whose values have these extremes."""
    white = next((each for each in _USUAL_WHITES if most <= each), None)
    if least >= 0 and white and (least == most or most - least >= _LEAST_FILL * white):
        return 0, white
    return (least, most) if least < most else (min(least, 0), max(most, 0))


def to_bytes(samples: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    """Scales the samples to bytes, with `black` at 0 and `white` at 255.

    NaN, which marks missing data, becomes black.
    """
    levels = (samples.astype(np.float64) - black) * 256 / (white - black)
    scaled: NDArray[np.uint8] = np.nan_to_num(levels).clip(0, 255).astype(np.uint8)
    return scaled


def _raw_mode(image: Image.Image) -> str:
    """How the file lays out a pixel, which is the first argument of a PNG's or a TIFF's decoder."""
    tiles = getattr(image, "tile", None)
    if image.format not in ("PNG", "TIFF") or not tiles:
        return ""
    arguments = tiles[0][3]
    return str(arguments if isinstance(arguments, str) else arguments[0])


def _with_other_byte_order(tile: Any) -> Any:
    def swapped(raw_mode: str) -> str:
        is_big = raw_mode.endswith("B") or (raw_mode.endswith("N") and sys.byteorder == "big")
        return raw_mode[:-1] + ("L" if is_big else "B")

    old = tile[3]
    new = swapped(old) if isinstance(old, str) else (swapped(old[0]), *old[1:])
    return tile._replace(args=new) if hasattr(tile, "_replace") else (*tile[:3], new)
