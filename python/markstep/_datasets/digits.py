"""The 1,797 handwritten digits that ship in the package. See `uci_digits/NOTICE.md`."""

from pathlib import Path

from markstep._datasets import idx
from markstep._datasets.dataset import Dataset, numbered_classes

_FOLDER = Path(__file__).with_name("uci_digits")


def read_digits() -> Dataset:
    """Returns the digits, with every fifth image of each class held out for the test."""
    digits = idx.read_examples(_FOLDER / "images-idx3-ubyte.gz", _FOLDER / "labels-idx1-ubyte.gz")
    return Dataset(*digits.split(), numbered_classes(10))
