"""Tells the user what was read, so that a misread folder shows before training starts."""

from collections.abc import Sequence

import numpy as np

from markstep._datasets.dataset import Augmentation, Dataset
from markstep._support.text import printable

_MOST_NAMES = 20


def describe(dataset: Dataset, augmentation: Augmentation) -> str:
    class_count = len(dataset.class_names)
    counts = np.bincount(dataset.train.labels, minlength=class_count)
    classes = [f"{name} ({n})" for name, n in zip(dataset.class_names, counts, strict=True)]
    is_cut = class_count > _MOST_NAMES
    spread = f", with {counts.min()} to {counts.max()} training images each" if is_cut else ""
    way_out = "" if augmentation is Augmentation.NONE else " (--no-augment turns them off)"
    lines = [
        f"data: {len(dataset.train)} training images, {len(dataset.test)} test images",
        f"{class_count} classes: {listed(classes)}{spread}",
        f"augmentation: {augmentation.value}{way_out}",
        *dataset.remarks,
    ]
    return "\n".join(map(printable, lines))


def listed(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")
