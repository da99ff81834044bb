"""Reads CIFAR-10 and CIFAR-100, in their "python" and "binary" versions."""

import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from markstep._datasets import folders, inert_pickle
from markstep._datasets.dataset import (
    Augmentation,
    Dataset,
    Examples,
    numbered_classes,
    require_trained_classes,
)
from markstep._support.errors import CommandError

_SHAPE = (3, 32, 32)
_IMAGE_BYTES = 3 * 32 * 32


@dataclass(frozen=True)
class _Variant:
    class_count: int
    train_files: tuple[str, ...]
    test_file: str
    label_key: str
    # A binary record starts with this many labels, of which the last is the class.
    label_bytes: int

    def is_among(self, names: Collection[str]) -> bool:
        return any(name in names or f"{name}.bin" in names for name in self.train_files)


_VARIANTS = (
    _Variant(10, tuple(f"data_batch_{n}" for n in range(1, 6)), "test_batch", "labels", 1),
    _Variant(100, ("train",), "test", "fine_labels", 2),
)


def recognizes(file_names: Collection[str]) -> bool:
    return any(variant.is_among(file_names) for variant in _VARIANTS)


def read_folder(folder: Path) -> Dataset:
    names = folders.file_names(folder)
    variant = next(variant for variant in _VARIANTS if variant.is_among(names))
    paths = [_find(folder, names, name) for name in (*variant.train_files, variant.test_file)]
    *parts, test = [_read_batch(path, variant) for path in paths]
    train = Examples(
        np.concatenate([part.images for part in parts], dtype=np.uint8),
        np.concatenate([part.labels for part in parts]),
    )
    require_trained_classes(train, test, paths[-1])
    return Dataset(train, test, numbered_classes(variant.class_count), Augmentation.SHIFT_AND_FLIP)


def _find(folder: Path, names: Collection[str], name: str) -> Path:
    for spelling in (name, f"{name}.bin"):
        if spelling in names:
            return folder / spelling
    raise CommandError(f"{folder / name}: no such file, with or without .bin")


def _read_batch(path: Path, variant: _Variant) -> Examples:
    try:
        read = _read_binary if path.suffix == ".bin" else _read_pickle
        pixels, labels = read(path, variant)
    except OSError as error:
        raise CommandError(f"{path}: cannot be read: {error.strerror}") from error
    if len(labels) != len(pixels) or len(pixels) == 0:
        raise CommandError(f"{path}: holds {len(pixels)} images and {len(labels)} labels")
    if (unknown := (labels < 0) | (labels >= variant.class_count)).any():
        index = np.argmax(unknown)
        raise CommandError(
            f"{path}: the label at index {index} is {labels[index]}, "
            f"but the classes are 0 to {variant.class_count - 1}"
        )
    return Examples(pixels.reshape(-1, *_SHAPE), labels.astype(np.int64))


def _read_binary(path: Path, variant: _Variant) -> tuple[NDArray[Any], NDArray[Any]]:
    content = np.frombuffer(path.read_bytes(), np.uint8)
    record_bytes = variant.label_bytes + _IMAGE_BYTES
    if len(content) % record_bytes:
        raise CommandError(
            f"{path}: truncated: its {len(content)} bytes are not whole records of {record_bytes}"
        )
    records = content.reshape(-1, record_bytes)
    return records[:, variant.label_bytes :], records[:, variant.label_bytes - 1]


def _read_pickle(path: Path, variant: _Variant) -> tuple[NDArray[Any], NDArray[Any]]:
    data = path.read_bytes()
    try:
        batch = inert_pickle.load_dict(data)
        labels = np.fromiter(batch.get(variant.label_key, ()), np.int64)
    except MemoryError:
        raise
    except Exception as error:
        cause = textwrap.shorten(str(error), 200) or type(error).__name__
        raise CommandError(f"{path}: not a CIFAR batch: {cause}") from error
    pixels = batch.get("data")
    if not (
        isinstance(pixels, np.ndarray)
        and pixels.dtype == np.uint8
        and pixels.shape[1:] == (_IMAGE_BYTES,)
    ):
        raise CommandError(f"{path}: not a CIFAR batch: no 'data' of {_IMAGE_BYTES} bytes an image")
    return pixels, labels
