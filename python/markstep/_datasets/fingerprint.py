"""A digest of examples, by which a checkpoint knows its training data wherever they are kept."""

import hashlib
import os
from pathlib import Path

import numpy as np

from markstep._datasets.dataset import Examples, evenly_spaced

# Reading every file of a large data set would take as long as an epoch.
_FILES_READ = 1000


def of_examples(examples: Examples) -> str:
    """Covers every label and pixel. Of files, it covers every size and a sample's contents."""
    digest = hashlib.sha256(examples.labels.astype("<i8").tobytes())
    if examples.is_in_memory:
        digest.update(repr(examples.images.shape).encode())
        for image in examples.images:
            digest.update(image.tobytes())
    else:
        digest.update(np.array([*map(os.path.getsize, examples.images)], "<i8").tobytes())
        for path in examples.images[evenly_spaced(len(examples), _FILES_READ)]:
            digest.update(Path(path).read_bytes())
    return digest.hexdigest()
