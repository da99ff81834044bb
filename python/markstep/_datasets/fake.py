"""Random images and labels, for timing and for trying flags out."""

import numpy as np

from markstep._datasets.dataset import Dataset, Examples, numbered_classes

_TRAINING_STEPS, _TEST_STEPS = 20, 2


def make(shape: tuple[int, int, int], class_count: int, images_per_step: int) -> Dataset:
    random = np.random.default_rng(0)
    image_bytes = int(np.prod(shape))

    def examples(count: int) -> Examples:
        # Overlapping windows on one run of noise all differ, and take next to no memory.
        noise = random.integers(256, size=image_bytes + count - 1, dtype=np.uint8)
        windows = np.lib.stride_tricks.sliding_window_view(noise, image_bytes)
        return Examples(windows.reshape(count, *shape), random.integers(class_count, size=count))

    train, test = (examples(steps * images_per_step) for steps in (_TRAINING_STEPS, _TEST_STEPS))
    return Dataset(train, test, numbered_classes(class_count))
