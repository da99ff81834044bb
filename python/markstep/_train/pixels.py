"""Turns examples into the float pixels that a model takes.

This is done in NumPy: a PyTorch op on a worker's thread would start an OpenMP team there, whose
idle threads spin on the cores that the step needs.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from markstep._datasets.dataset import Augmentation, Examples
from markstep._support import optional

# Per image: one chooses the flip, and the others the shift or the crop.
DRAWS_PER_IMAGE = 5

_MOST_SHIFT = 4
# Enough to estimate a few numbers, and quick on a data set of any size.
_IMAGES_FOR_STATISTICS = 256


@dataclass(frozen=True)
class Standardizer:
    """Shifts and scales each channel, given its statistics on a scale of 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def fitted_to(cls, examples: Examples, channels: int, side: int) -> Self:
        rows = np.arange(0, len(examples), max(1, len(examples) // _IMAGES_FOR_STATISTICS))
        sample = load(examples, rows, channels, side)
        by_channel = [sample[:, channel] for channel in range(channels)]
        return cls(
            tuple(float(values.mean()) / 255 for values in by_channel),
            tuple(float(values.std()) / 255 or 1.0 for values in by_channel),
        )

    def __call__(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        mean, std = 255 * np.array([self.mean, self.std], np.float32)[:, :, None, None]
        pixels = images.astype(np.float32, order="C")
        pixels -= mean
        pixels *= 1 / std
        return pixels


def load(
    examples: Examples,
    rows: NDArray[np.int64],
    channels: int,
    side: int,
    augmentation: Augmentation = Augmentation.NONE,
    draws: NDArray[np.float32] | None = None,
) -> NDArray[np.uint8]:
    """Returns bytes of shape (len(rows), channels, side, side), augmented as `draws` choose."""
    images: NDArray[Any] = examples.images[rows]
    if draws is not None and augmentation is Augmentation.SHIFT_AND_FLIP:
        images = _shifted(images, draws[:, 1:3])
    if images.shape[1:] != (channels, side, side):
        optional.require("PIL", "resizing the images", package="pillow")
        from markstep._train import resizing

        if examples.is_in_memory:
            images = np.stack([resizing.from_pixels(image, channels, side) for image in images])
        else:
            crops = [None] * len(rows) if draws is None else draws[:, 1:]
            pairs = zip(images, crops, strict=True)
            scale = partial(resizing.from_file, examples.pixel_ranges, channels, side)
            images = np.stack([scale(path, crop) for path, crop in pairs])
    if draws is not None:
        flipped = draws[:, 0] < 0.5
        images[flipped] = images[flipped][..., ::-1]
    return images


def _shifted(images: NDArray[np.uint8], draws: NDArray[np.float32]) -> NDArray[np.uint8]:
    margin = (_MOST_SHIFT, _MOST_SHIFT)
    padded = np.pad(images, ((0, 0), (0, 0), margin, margin))
    windows = np.lib.stride_tricks.sliding_window_view(padded, images.shape[2:], axis=(2, 3))  # type: ignore[call-overload, unused-ignore]
    top, left = (draws.astype(np.float64) * (2 * _MOST_SHIFT + 1)).astype(np.int64).T
    shifted: NDArray[np.uint8] = windows[np.arange(len(images)), :, top, left]
    return shifted
