"""Tells the folders of a training and a test split from the folders of classes.

A name alone does not settle it: `train` may be a vehicle. A split also holds class folders.
"""

import re
from dataclasses import dataclass

from markstep._datasets.image_tree import Folder
from markstep._support.errors import CommandError

_TRAIN_WORDS = ("train", "training")
# In order of preference.
_TEST_WORDS = ("val", "valid", "validation", "test", "testing", "dev", "eval", "evaluation")
_UNLABELLED_WORDS = ("pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled")
_SPLIT_WORDS = (*_TRAIN_WORDS, *_TEST_WORDS, *_UNLABELLED_WORDS)
_FILLER_WORDS = ("set", "data", "dataset", "images", "image", "imgs", "img", "split")
# A data set has a training split, and perhaps a validation and a test split.
_MOST_SPLITS = 3


@dataclass(frozen=True)
class Splits:
    train: Folder  # It holds the class folders.
    tests: list[Folder]  # The candidates, best first.
    beside: list[Folder]  # All the folders beside the training split.


def find(root: Folder) -> Splits:
    """Refuses a layout that can be read in two ways."""
    candidates = _training_splits(root)
    if not candidates and len(root.subfolders) == 1 and _training_splits(root.subfolders[0]):
        return find(root.subfolders[0])  # An archive has unpacked into a folder of its own.
    if not candidates:
        _require_classes(root)
        return Splits(root, [], [])
    exact = [each for each in candidates if each.name.lower() in _TRAIN_WORDS]
    if len(candidates) > 1 and not exact:
        raise CommandError(
            f"{root.path}: both {candidates[0].name!r} and {candidates[1].name!r} look like the "
            "training images: rename the one to use to 'train'"
        )
    train = (exact or candidates)[0]
    beside = [each for each in root.children if each is not train]
    tests = [each for each in beside if _has_word(each, _TEST_WORDS) and each not in candidates]
    tests.sort(key=_preference)
    if not any(_is_named_only(each, _TEST_WORDS) or _shares_classes(each, train) for each in tests):
        _require_no_class_beside(train, beside)
    return Splits(_unwrapped(train), [*map(_unwrapped, tests)], beside)


def _training_splits(root: Folder) -> list[Folder]:
    named = [each for each in root.children if _has_word(each, _TRAIN_WORDS)]
    return [each for each in named if _holds_classes(each, root)]


def _holds_classes(folder: Folder, root: Folder) -> bool:
    """Whether the folder is a split that holds class folders.

    With nothing but splits beside it, even a single class folder makes it a split.
    """
    count = len(_unwrapped(folder).subfolders)
    return count > 1 or (count == 1 and all(map(_is_split, root.subfolders)))


def _unwrapped(split: Folder) -> Folder:
    """Goes into `train/train` or `train/images`, if that is where the class folders are."""
    while len(split.subfolders) == 1 and not split.own_images:
        (inner,) = split.subfolders
        if not (_has_word(inner, _SPLIT_WORDS + _FILLER_WORDS) and inner.subfolders):
            break
        split = inner
    return split


def _require_no_class_beside(train: Folder, beside: list[Folder]) -> None:
    for other in beside:
        if not _is_split(other) and other.has_images:
            raise CommandError(
                f"{train.path}: cannot tell whether this is a class like {other.name!r} or holds "
                f"the classes: if it holds them, give it as --data; if not, move all the class "
                "folders into a new folder named 'train'"
            )


def _require_classes(root: Folder) -> None:
    """Refuses subfolders that would be taken for classes, but look like splits."""
    folders = root.subfolders
    names = " and ".join(repr(each.name) for each in folders[:_MOST_SPLITS])
    trains = [each for each in folders if _has_word(each, _TRAIN_WORDS)]
    has_plain_pair = all(
        any(_is_named_only(each, words) for each in folders)
        for words in (_TRAIN_WORDS, _TEST_WORDS)
    )
    if trains and (has_plain_pair or all(map(_is_split, folders))):
        raise CommandError(
            f"{trains[0].path}: its images are not sorted into classes: "
            "each class needs a folder of its own here"
        )
    if 1 < len(folders) <= _MOST_SPLITS and _hold_the_same_classes(folders):
        raise CommandError(
            f"{root.path}: cannot tell whether {names} are classes or splits, as they hold folders "
            "of the same names: if they are splits, rename them to 'train' and 'val'; if not, move "
            "them into a new folder named 'train'"
        )


def _hold_the_same_classes(folders: list[Folder]) -> bool:
    """Whether the folders have several subfolders' names in common, as splits do.

    `cat/train` and `dog/train` are no sign of splits, since the classes come first there.
    """
    if any(each.own_images for each in folders):
        return False
    inner = [
        {each.name for each in _unwrapped(folder).subfolders if not _is_split(each)}
        for folder in folders
    ]
    return len(set.intersection(*inner)) > 1


def _shares_classes(test: Folder, train: Folder) -> bool:
    classes = {each.name for each in _unwrapped(train).subfolders}
    return any(each.name in classes for each in _unwrapped(test).subfolders)


def _preference(test: Folder) -> tuple[bool, int]:
    first = min(_TEST_WORDS.index(word) for word in _words(test) if word in _TEST_WORDS)
    return test.name.lower() not in _TEST_WORDS, first


def _is_split(folder: Folder) -> bool:
    return _has_word(folder, _SPLIT_WORDS)


def _has_word(folder: Folder, words: tuple[str, ...]) -> bool:
    return any(word in words for word in _words(folder))


def _is_named_only(folder: Folder, words: tuple[str, ...]) -> bool:
    """True of `test`, `test_set` and `test2017`, but not of `test_tube`."""
    rest = [word for word in _words(folder) if word not in _FILLER_WORDS]
    return len(rest) == 1 and rest[0] in words


def _words(folder: Folder) -> list[str]:
    """Cuts `seg_train`, `TrainData`, `train2017` and `trainset` into their words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).lower()
    spaced = re.sub(rf"({'|'.join(_SPLIT_WORDS)})({'|'.join(_FILLER_WORDS)})", r"\1 \2", spaced)
    return re.findall(r"[^\W\d_]+", spaced)
