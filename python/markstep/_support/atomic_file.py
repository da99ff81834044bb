"""Replaces a file whole or not at all.

The new content goes to a hidden temporary file beside the old one, which a rename then replaces.
Each writer has a temporary file of its own, so several hosts may save to one path: the last wins.
"""

import contextlib
import errno
import os
import secrets
import socket
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock

_SUFFIX = ".partial"
_ACCESS_LIST = "system.posix_acl_access"


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a binary file that takes the place of `path` if the block ends without an exception.

    It follows symbolic links, and keeps the old file's mode and, where allowed, its owner. A
    device or a pipe has no content to lose, and is written directly.
    """
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):
        with open(path, "wb") as stream:
            yield stream
        return
    if old and not os.access(path, os.W_OK):  # A rename would not ask.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))

    target = Path(os.path.realpath(path))
    prefix = _temporary_prefix(target)
    _remove_abandoned(target.parent, prefix)
    mode = stat.S_IMODE(old.st_mode) if old else 0o666
    with _reported_as(path):
        temporary, descriptor = _create_locked(target.parent, prefix, mode)
    try:
        with open(descriptor, "wb") as file:
            if old:
                _copy_permissions(target, old, descriptor)
            yield file
            file.flush()
            with _reported_as(path):
                os.fsync(descriptor)
                temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    """Makes the folder's entries survive a power cut, where the file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _temporary_prefix(target: Path) -> str:
    """Names the target and this host, in a length that fits however long their names are."""
    digest = zlib.crc32(os.fsencode(f"{socket.gethostname()}/{target.name}"))
    return f".{target.name[:40]}.{digest:08x}."


def _create_locked(folder: Path, prefix: str, mode: int) -> tuple[Path, int]:
    """Makes a new temporary file, whose lock tells other writers that it is not abandoned."""
    while True:
        temporary = folder / f"{prefix}{secrets.token_hex(8)}{_SUFFIX}"
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        with contextlib.suppress(OSError):  # Some file systems have no locks.
            filelock.lock_descriptor(descriptor)
        # Another writer may have removed it just before it was locked.
        if temporary.exists():
            return temporary, descriptor
        os.close(descriptor)


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Removes what killed writers on this host left. Another host's locks may be invisible here."""
    try:
        names = [name for name in os.listdir(folder) if name.startswith(prefix)]
    except OSError:
        return
    for name in names:
        with contextlib.suppress(OSError), open(folder / name, "r+b") as file:
            if filelock.lock_descriptor(file.fileno(), blocking=False):
                (folder / name).unlink()


def _copy_permissions(target: Path, old: os.stat_result, descriptor: int) -> None:
    """Copies each part that this user may set and that the file system has."""
    with contextlib.suppress(OSError):
        os.fchown(descriptor, -1, old.st_gid)
        os.fchown(descriptor, old.st_uid, -1)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
    with contextlib.suppress(OSError):
        os.setxattr(descriptor, _ACCESS_LIST, os.getxattr(target, _ACCESS_LIST))


@contextlib.contextmanager
def _reported_as(path: str | os.PathLike[str]) -> Iterator[None]:
    """Makes an `OSError` name the caller's path, and not the temporary file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
