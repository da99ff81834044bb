"""Tells from a folder's contents what kind of data set it holds."""

import os
from collections.abc import Iterator
from pathlib import Path

from markstep._datasets import cifar, folders, idx
from markstep._datasets.dataset import Dataset
from markstep._support import optional
from markstep._support.errors import CommandError


def read_dataset(root: Path, logdir: Path | None = None) -> Dataset:
    """Reads the IDX files, CIFAR batches or folders of images in `root`, but not the logs."""
    found = []
    for folder in _likely_places(root):
        names = folders.file_names(folder)
        found += [(folder, reader) for reader in (idx, cifar) if reader.recognizes(names)]
        if found and folder == root:
            break
    if len(found) > 1:
        places = " and ".join(str(folder) for folder, _ in found)
        raise CommandError(f"{root}: holds several data sets, in {places}: name one of them")
    if not found:
        needed_by = f"{root}: holds no IDX files and no CIFAR batches, and reading image files"
        optional.require("PIL", needed_by, package="pillow")
        from markstep._datasets import image_folder

        return image_folder.read_folder(root, logdir)
    folder, reader = found[0]
    dataset: Dataset = reader.read_folder(folder)
    return dataset


def _likely_places(root: Path) -> Iterator[Path]:
    """Yields where torchvision and the archives put files, without listing every class folder."""
    yield root
    for folder in folders.subfolders(root):
        if any(word in folder.name.lower() for word in ("raw", "cifar", "mnist")):
            yield folder
        if os.path.isdir(folder / "raw"):
            yield folder / "raw"
