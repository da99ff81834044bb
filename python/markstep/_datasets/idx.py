"""Reads IDX files, the format of MNIST and Fashion-MNIST.

A file holds two zero bytes, a type code, the number of dimensions, each dimension's size as a
big-endian 32-bit integer, and then the elements in row-major order.
"""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Collection
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from markstep._datasets import folders
from markstep._datasets.dataset import Dataset, Examples, numbered_classes, require_trained_classes
from markstep._support.errors import CommandError

_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTE = 0x08
_RANKS = {"labels": 1, "images": 3}
_CHUNK_BYTES = 1 << 20
_FILE_NAME = re.compile(r"(train|t10k)-(images|labels)[-.]idx[13]-ubyte(\.gz)?")


def recognizes(file_names: Collection[str]) -> bool:
    return any(map(_FILE_NAME.fullmatch, file_names))


def read_folder(folder: Path) -> Dataset:
    """Reads the four files of a data set laid out as MNIST is."""
    names = folders.file_names(folder)
    # All four are found before any is read, so that a missing one is reported at once.
    train_files, test_files = [
        (_find(folder, names, split, "images"), _find(folder, names, split, "labels"))
        for split in ("train", "t10k")
    ]
    train, test = read_examples(*train_files), read_examples(*test_files)
    if train.images.shape[1:] != test.images.shape[1:]:
        raise CommandError(
            f"{train_files[0]}: the images are {_by(train.images.shape[2:])}, "
            f"but those of {test_files[0].name} are {_by(test.images.shape[2:])}"
        )
    require_trained_classes(train, test, test_files[1])
    return Dataset(train, test, numbered_classes(int(train.labels.max()) + 1))


def read_examples(images_path: Path, labels_path: Path) -> Examples:
    """Reads a file of images and the file of their labels."""
    images, labels = _read_file(images_path, "images"), _read_file(labels_path, "labels")
    if len(images) != len(labels):
        raise CommandError(
            f"{labels_path}: holds {len(labels)} labels, "
            f"but {images_path.name} holds {len(images)} images"
        )
    return Examples(images[:, None], labels.astype(np.int64))


def _find(folder: Path, names: set[str], split: str, kind: str) -> Path:
    spellings = [
        f"{split}-{kind}{separator}idx{_RANKS[kind]}-ubyte{extension}"
        for extension in ("", ".gz")
        for separator in "-."
    ]
    for name in spellings:
        if name in names:
            return folder / name
    raise CommandError(f"{folder / spellings[0]}: no such file, with or without .gz")


def _read_file(path: Path, kind: str) -> NDArray[np.uint8]:
    try:
        with path.open("rb") as file:
            # Browsers unpack downloads without renaming them, so the name proves nothing.
            if not file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
                return _parse(file, path, kind)
            with gzip.open(file) as unpacked:
                return _parse(unpacked, path, kind)
    except EOFError as error:
        raise CommandError(f"{path}: truncated: the gzip data ends early") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise CommandError(f"{path}: damaged gzip data: {error}") from error
    except OSError as error:
        raise CommandError(f"{path}: cannot be read: {error.strerror}") from error


def _parse(stream: BufferedIOBase, path: Path, kind: str) -> NDArray[np.uint8]:
    rank = _RANKS[kind]
    magic = bytes([0, 0, _UNSIGNED_BYTE, rank])
    header = struct.Struct(f">4s{rank}I")
    start = stream.read(header.size)
    if not magic.startswith(start[:4]):
        raise CommandError(
            f"{path}: not an IDX file of {kind}: "
            f"it starts with 0x{start[:4].hex()}, not 0x{magic.hex()}"
        )
    if len(start) < header.size:
        raise CommandError(f"{path}: truncated: it ends inside the header, at byte {len(start)}")
    shape = header.unpack(start)[1:]
    size = math.prod(shape)
    if size == 0:
        raise CommandError(f"{path}: holds no {kind}: its header gives the size {_by(shape)}")
    # Asking for one byte more finds excess data, and makes gzip verify its checksum.
    content = _read_at_most(stream, size + 1)
    if len(content) < size:
        raise CommandError(
            f"{path}: truncated: its header claims {shape[0]} {kind} in {size} bytes, "
            f"but only {len(content)} follow"
        )
    if len(content) > size:
        raise CommandError(f"{path}: holds more than the {shape[0]} {kind} that its header claims")
    return np.frombuffer(content, np.uint8).reshape(shape)


def _read_at_most(stream: BufferedIOBase, limit: int) -> bytearray:
    """Reads in chunks, so that memory follows what the file holds and not what it claims."""
    content = bytearray()
    while chunk := stream.read(min(_CHUNK_BYTES, limit - len(content))):
        content += chunk
    return content


def _by(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
