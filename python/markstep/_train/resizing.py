"""Brings one image of any size to the model's size and channels. Needs Pillow."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from markstep._datasets import image_files
from markstep._datasets.dataset import PixelRanges

_TEST_CROP = 0.875
_LEAST_AREA = 0.25
_MOST_STRETCH = 4 / 3
# A JPEG decoded at this multiple of the side still covers it with the smallest crop.
_DECODE_MARGIN = 3


def from_pixels(pixels: NDArray[np.uint8], channels: int, side: int) -> NDArray[np.uint8]:
    """Scales a whole image of shape (channels, height, width)."""
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    return _scaled(image, (0, 0, *image.size), channels, side)


def from_file(
    ranges: PixelRanges, channels: int, side: int, path: str, draws: NDArray[np.float32] | None
) -> NDArray[np.uint8]:
    """Scales a file's central square, or the crop that four numbers in [0, 1) choose."""
    image = image_files.read(path, _DECODE_MARGIN * side, ranges)
    width, height = image.size
    if draws is None:
        crop_width = crop_height = _TEST_CROP * min(width, height)
        across = down = 0.5
    else:
        across, down, size, shape = draws.tolist()
        area = width * height * (_LEAST_AREA + (1 - _LEAST_AREA) * size)
        stretch = _MOST_STRETCH ** (2 * shape - 1)
        crop_width = min(width, math.sqrt(area * stretch))
        crop_height = min(height, math.sqrt(area / stretch))
    left, top = across * (width - crop_width), down * (height - crop_height)
    box = (left, top, min(width, left + crop_width), min(height, top + crop_height))
    return _scaled(image, box, channels, side)


def _scaled(
    image: Image.Image, box: tuple[float, float, float, float], channels: int, side: int
) -> NDArray[np.uint8]:
    scaled = image.resize((side, side), Image.Resampling.BILINEAR, box)
    pixels = np.asarray(scaled.convert("L" if channels == 1 else "RGB"))
    return pixels.reshape(side, side, channels).transpose(2, 0, 1)
