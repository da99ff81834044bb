"""Lists folders, leaving out what operating systems and tools leave lying in them."""

import os
import unicodedata
from pathlib import Path

from markstep._support.errors import CommandError

_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}
_LITTER |= {"thumbs.db", "desktop.ini"}


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """Returns the folder's entries, in an order that depends on no file system."""
    try:
        with os.scandir(folder) as listing:
            kept = [entry for entry in listing if not _is_litter(entry.name)]
    except OSError as error:
        raise CommandError(f"{folder}: cannot open the folder: {error.strerror}") from error
    for entry in kept:
        try:
            entry.is_dir()  # The entry remembers the answer, so later calls cannot fail.
        except OSError as error:
            raise CommandError(f"{entry.path}: cannot follow the link: {error.strerror}") from error
    return sorted(kept, key=lambda entry: canonical(entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(folder) if entry.is_dir()]


def file_names(folder: Path) -> set[str]:
    return {entry.name for entry in entries(folder) if not entry.is_dir()}


def canonical(name: str) -> str:
    """Returns a name in Unicode's composed form.

    macOS spells an accented letter as two characters, and other systems as one.
    """
    return unicodedata.normalize("NFC", name)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER
