"""A data set for image classification."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from markstep._support.errors import CommandError

_HOLD_OUT_EVERY = 5

# For each kind of image with more than 8 bits, such as "16-bit", the values of black and white.
PixelRanges: TypeAlias = Mapping[str, tuple[float, float]]


class Augmentation(Enum):
    """The random changes that suit a kind of image."""

    NONE = "none"
    SHIFT_AND_FLIP = "random shifts and left-right flips"
    CROP_AND_FLIP = "random crops and left-right flips"


@dataclass(frozen=True)
class Examples:
    """Images, and the class of each."""

    # Bytes of shape (count, channels, height, width), or an array of the paths of files.
    images: NDArray[np.uint8] | NDArray[np.object_]
    labels: NDArray[np.int64]
    pixel_ranges: PixelRanges = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_in_memory(self) -> bool:
        return bool(self.images.dtype == np.uint8)

    def split(self) -> tuple[Self, Self]:
        """Returns a training and a test part, the latter of every fifth image of each class."""
        held_out = np.zeros(len(self), dtype=bool)
        for label in np.unique(self.labels):
            members = np.flatnonzero(self.labels == label)
            held_out[members[::_HOLD_OUT_EVERY]] = len(members) > 1
        return self._rows(~held_out), self._rows(held_out)

    def _rows(self, chosen: NDArray[np.bool_]) -> Self:
        return replace(self, images=self.images[chosen], labels=self.labels[chosen])


@dataclass(frozen=True)
class Dataset:
    train: Examples
    test: Examples
    class_names: Sequence[str]
    augmentation: Augmentation = Augmentation.NONE
    # What the reader chose or left out, as lines for the user.
    remarks: Sequence[str] = ()


def evenly_spaced(length: int, count: int) -> NDArray[np.int64]:
    """Returns `count` indices from all over `range(length)`, or all of them if there are fewer."""
    count = min(count, length)
    return np.arange(count, dtype=np.int64) * length // max(1, count)


def numbered_classes(count: int) -> list[str]:
    return [str(label) for label in range(count)]


def require_trained_classes(train: Examples, test: Examples, test_labels_file: Path) -> None:
    unseen = ~np.isin(test.labels, train.labels)
    if unseen.any():
        index = np.argmax(unseen)
        raise CommandError(
            f"{test_labels_file}: the label at index {index} is {test.labels[index]}, "
            "a class with no training images"
        )
