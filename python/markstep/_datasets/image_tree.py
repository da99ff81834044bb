"""A tree of folders and the images in them, listed only as far as it is asked. Needs Pillow."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from markstep._datasets import folders, image_formats
from markstep._support import log_files
from markstep._support.errors import CommandError


class Folder:
    def __init__(self, path: Path, logdir: Path | None, parent: "Folder | None" = None) -> None:
        self.path = path
        self.name = folders.canonical(path.name)
        self._logdir = logdir
        self._real_path = Path(os.path.realpath(path))
        # The real paths of the way here, and of all above them.
        self._above: set[Path] = {self._real_path, *self._real_path.parents}
        self._above |= parent._above if parent else set()

    @cached_property
    def children(self) -> list["Folder"]:
        """The subfolders, with or without images."""
        return [each for each in self._contents[0] if isinstance(each, Folder)]

    @cached_property
    def subfolders(self) -> list["Folder"]:
        """The subfolders that hold images, at any depth."""
        return [each for each in self.children if each.has_images]

    @cached_property
    def own_images(self) -> list[str]:
        return [each for each in self._contents[0] if isinstance(each, str)]

    @cached_property
    def has_images(self) -> bool:
        """Whether there are images at any depth.

        Images that cannot be read count too, so that they are refused and not passed over.
        """
        if self.own_images or any(map(image_formats.is_picture, self._contents[1])):
            return True
        return any(each.has_images for each in self.children)

    def all_images(self) -> list[str]:
        """Returns the images at any depth, in the order of their paths."""
        return list(self._walk(set()))

    def other_files(self) -> Iterator[str]:
        """Yields the files at any depth that are no images."""
        yield from self._contents[1]
        for child in self.children:
            yield from child.other_files()

    def _walk(self, visited: set[Path]) -> Iterator[str]:
        if self._real_path in visited:  # Two links may lead to one folder.
            return
        visited.add(self._real_path)
        self._require_readable_pictures()
        for each in self._contents[0]:
            yield from each._walk(visited) if isinstance(each, Folder) else (each,)

    def _require_readable_pictures(self) -> None:
        """Refuses a picture that Pillow cannot read, unless a readable image has the same stem.

        A camera's raw file, or an original that has been converted, has such a copy.
        """
        pictures = [*filter(image_formats.is_picture, self._contents[1])]
        stems = {os.path.splitext(path)[0] for path in self.own_images} if pictures else set()
        for path in pictures:
            stem, extension = os.path.splitext(path)
            if stem not in stems:
                raise CommandError(
                    f"{path}: the installed Pillow cannot read {extension} files: "
                    "convert them to JPEG or PNG"
                )

    @cached_property
    def _contents(self) -> tuple[list["Folder | str"], list[str]]:
        """The subfolders and the images, in order, and the other files."""
        entries = folders.entries(self.path)
        if self._holds_logs([entry.name for entry in entries]):
            entries = [entry for entry in entries if not log_files.is_log_file(entry.name)]
        contents: list[Folder | str] = []
        others = []
        for entry in entries:
            if entry.is_dir():
                child = Folder(Path(entry.path), self._logdir, self)
                if child._real_path not in self._above:  # A link may lead back up.
                    contents.append(child)
            elif image_formats.is_image(entry.path):
                contents.append(entry.path)
            else:
                others.append(entry.path)
        return contents, others

    def _holds_logs(self, names: list[str]) -> bool:
        """Whether this run or an earlier one draws its curves here."""
        if self._logdir and self._real_path.is_relative_to(os.path.realpath(self._logdir)):
            return True
        return any(name.startswith(log_files.EVENTS_PREFIX) for name in names)
