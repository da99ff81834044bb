"""Reads a data set that has a folder of image files for each class. Needs Pillow."""

import csv
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from markstep._datasets import folders, image_files, image_formats, splits
from markstep._datasets.dataset import Augmentation, Dataset, Examples
from markstep._datasets.description import listed
from markstep._datasets.image_tree import Folder
from markstep._support.errors import CommandError

# Tiny ImageNet keeps its validation images in one folder, and their classes in this file.
_ANNOTATIONS = "val_annotations.txt"


def read_folder(root: Path, logdir: Path | None) -> Dataset:
    """Lists the images. Without a labelled test folder, holds some of each class out."""
    layout = splits.find(Folder(root, logdir))
    train_files = _files_by_class(layout.train)
    class_names = list(train_files)
    _require_two_classes(layout.train.path, class_names)
    train = _examples(train_files, class_names)
    for folder in layout.tests:
        if test_files := _labelled_files(folder, layout.train.path, class_names):
            test, used = _examples(test_files, class_names), [layout.train, folder]
            remarks = [f"test images: {folder.path}"]
            break
    else:
        (train, test), used = train.split(), [layout.train]
        remarks = [f"test images: every fifth of each class in {layout.train.path}"]
    if len(test) == 0:
        raise CommandError(
            f"{layout.train.path}: no class has a second image to hold out for the test"
        )

    # A run meets the test images last, so they gain most from being checked first.
    paths = [*test.images, *train.images]
    image_files.check(paths)
    ranges = image_files.pixel_ranges(paths)
    for kind, (black, white) in ranges.items():
        remarks.append(f"{kind} images: {black:g} is black and {white:g} is white")
    if left_out := [*_left_out(used, layout.beside, set(paths))]:
        remarks.append(f"left out: {listed(left_out)}")
    train, test = (replace(part, pixel_ranges=ranges) for part in (train, test))
    return Dataset(train, test, class_names, Augmentation.CROP_AND_FLIP, remarks)


def _require_two_classes(folder: Path, class_names: Sequence[str]) -> None:
    if not class_names:
        raise CommandError(
            f"{folder}: holds no IDX files, no CIFAR batches and no folders of images"
        )
    if len(class_names) == 1:
        raise CommandError(
            f"{folder}: holds only one class, {class_names[0]!r}: "
            "each class needs a folder of its own here"
        )


def _labelled_files(
    folder: Folder, train_folder: Path, class_names: Sequence[str]
) -> dict[str, list[str]]:
    """Returns nothing if the images are not sorted into classes, as in many competitions."""
    names = [each.name for each in folder.subfolders]
    is_sorted = len(names) > 1 or any(name in class_names for name in names)
    if is_sorted:
        files = _files_by_class(folder)
    elif names or folder.own_images:
        files = _annotated_files(folder)
    else:
        return {}
    if unseen := [name for name in files if name not in class_names]:
        raise CommandError(
            f"{files[unseen[0]][0]}: its class {unseen[0]!r} has no images in {train_folder}"
        )
    return files


def _annotated_files(folder: Folder) -> dict[str, list[str]]:
    """Returns the files by class, according to the folder's annotations file.

    Each line has a file's name, its class and perhaps more, with tabs between them.
    """
    annotations = folder.path / _ANNOTATIONS
    if not annotations.exists():
        return {}
    text = annotations.read_text(encoding="utf-8-sig", errors="surrogateescape")
    try:
        rows = list(csv.reader(folders.canonical(text).splitlines(), delimiter="\t"))
    except csv.Error as error:
        raise CommandError(f"{annotations}: not a table with tabs: {error}") from error
    classes = {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}
    files: dict[str, list[str]] = {}
    for path in folder.all_images():
        name = folders.canonical(os.path.basename(path))
        if name not in classes:
            raise CommandError(
                f"{annotations}: has no line with {name!r}, a tab and its class, in UTF-8"
            )
        files.setdefault(classes[name], []).append(path)
    return files


def _files_by_class(folder: Folder) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for class_folder in folder.subfolders:
        files.setdefault(class_folder.name, []).extend(class_folder.all_images())
    return files


def _left_out(used: Sequence[Folder], beside: Sequence[Folder], read: set[str]) -> Iterator[str]:
    for folder in beside:
        if not any(each.path.is_relative_to(folder.path) for each in used):
            yield f"the folder {folder.name}"
    if loose := sum(path not in read for folder in used for path in folder.own_images):
        yield f"{loose} image{'s' * (loose > 1)} in no class folder"
    others = (path for folder in used for path in folder.other_files())
    for extension, count in Counter(map(image_formats.extension_of, others)).most_common():
        yield f"{count} {extension or 'other'} file{'s' * (count > 1)}"


def _examples(files: Mapping[str, Sequence[str]], class_names: Sequence[str]) -> Examples:
    paths = [path for name in class_names for path in files.get(name, ())]
    counts = [len(files.get(name, ())) for name in class_names]
    return Examples(np.array(paths, dtype=object), np.repeat(np.arange(len(counts)), counts))
