"""An index file and a folder of tensor files, which are replaced together or not at all.

No call renames both at once. So a save fills a staging folder of its own, and takes effect when it
replaces the index, whose references name that folder. Only then does the folder get its usual
name. A reader looks in both places, and so is right wherever a writer was stopped.
"""

import contextlib
import os
import secrets
import shutil
import socket
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import filelock
import torch

from markstep._support.atomic_file import atomic_write, sync_folder

StrPath = str | os.PathLike[str]

# A writer that holds the lock for longer is taken to have been killed.
_LOCK_TIMEOUT_SECONDS = 20.0


class Writer:
    def __init__(self, path: StrPath) -> None:
        self.save_id = f"{_host_id()}{secrets.token_hex(8)}"
        self._path = path
        self._folder = _folder_of(path)
        self._staging = _hidden_beside(self._folder, self.save_id)
        self._index: os.stat_result | None = None

    @contextlib.contextmanager
    def staging(self) -> Iterator[None]:
        """Holds the staging folder, which a lock marks as in use."""
        self._staging.mkdir()
        try:
            with _opened_folder(self._staging) as descriptor:
                with contextlib.suppress(OSError):  # Not every file system can lock a folder.
                    filelock.lock_descriptor(descriptor)
                self._copy_mode(self._folder, self._staging)
                yield
        except BaseException:
            if not self._has_taken_effect():
                shutil.rmtree(self._staging, ignore_errors=True)
            raise

    def add(self, tid: int, tensor: torch.Tensor) -> str:
        """Returns the digest by which `read_tensor` knows the file."""
        path = self._staging / _file_name(tid)
        with path.open("x+b") as file:
            self._copy_mode(self._folder / _file_name(0), path)
            torch.save(tensor, file)
            os.fsync(file.fileno())
            return _digest(file)

    def commit(self, index: object) -> None:
        sync_folder(self._staging)
        with contextlib.ExitStack() as locked:
            with atomic_write(self._path) as file:
                torch.save(index, file)
                os.fsync(file.fileno())  # Before locking, so that the lock covers only renames.
                self._index = os.fstat(file.fileno())
                locked.enter_context(_acquire_lock(_hidden_beside(self._folder, "lock")))
            if self._folder.exists():
                self._folder.rename(_hidden_beside(self._folder, f"{self.save_id}.old"))
            self._staging.rename(self._folder)
            unused = self._unused_folders()
        sync_folder(self._folder.parent)
        for folder in unused:
            shutil.rmtree(folder, ignore_errors=True)

    def _copy_mode(self, old: Path, new: Path) -> None:
        with contextlib.suppress(OSError):  # This is the first save, or there are no modes here.
            try:
                mode = old.stat().st_mode
            except FileNotFoundError:  # Another writer may be between its two renames.
                mode = os.stat(self._path).st_mode
                mode |= (mode & 0o444) >> 2 if new.is_dir() else 0  # Who may read may enter.
            new.chmod(mode)

    def _has_taken_effect(self) -> bool:
        try:
            return self._index is not None and os.path.samestat(self._index, os.stat(self._path))
        except FileNotFoundError:
            return False

    def _unused_folders(self) -> list[Path]:
        """The old folder, and those of killed writers on this host."""
        prefix = _hidden_beside(self._folder, _host_id()).name
        own = (each for each in self._folder.parent.iterdir() if each.name.startswith(prefix))
        return [folder for folder in own if folder.suffix == ".old" or _is_abandoned(folder)]


class ReplacedError(RuntimeError):
    """A tensor's file is not the one that its index names."""


def read_tensor(path: StrPath, tid: int, save_id: str, digest: str) -> torch.Tensor:
    """Reads one tensor of the save at `path`, and checks that it belongs to that save.

    Index files that PyTorch/XLA wrote have neither `save_id` nor `digest`.
    """
    folder = _folder_of(path)
    with _open_tensor(folder, tid, save_id) as file:
        if digest and _digest(file) != digest:
            raise ReplacedError(f"{file.name} belongs to another save than {os.fspath(path)}")
        tensor: torch.Tensor = torch.load(file, weights_only=True)
        return tensor


def _open_tensor(folder: Path, tid: int, save_id: str) -> BinaryIO:
    if save_id.isalnum():
        with contextlib.suppress(FileNotFoundError):
            return (_hidden_beside(folder, save_id) / _file_name(tid)).open("rb")
    return (folder / _file_name(tid)).open("rb")


def _digest(file: BinaryIO) -> str:
    """Returns the hash of an archive's records, which PyTorch stores in the archive."""
    file.seek(0)
    digest: str = torch._C.PyTorchFileReader(file).serialization_id()
    file.seek(0)
    return digest


def _file_name(tid: int) -> str:
    return f"tensor_{tid:d}.pt"


def _folder_of(path: StrPath) -> Path:
    return Path(os.path.realpath(f"{os.fspath(path)}.tensors"))


def _hidden_beside(folder: Path, ending: str) -> Path:
    return folder.with_name(f".{folder.name}.{ending}")


def _host_id() -> str:
    return f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"


@contextlib.contextmanager
def _opened_folder(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _is_abandoned(staging: Path) -> bool:
    """Whether a staging folder's writer was killed.

    A live writer locks its folder before it puts anything there.
    """
    with contextlib.suppress(OSError), _opened_folder(staging) as descriptor:
        return filelock.lock_descriptor(descriptor, blocking=False) and any(staging.iterdir())
    return False


def _acquire_lock(path: Path) -> contextlib.AbstractContextManager[object]:
    """Waits for the other writers of this path, on any host.

    The lock is the file's existence, which works even where hosts share no file locks.
    """
    lock = filelock.SoftFileLock(path, timeout=_LOCK_TIMEOUT_SECONDS)
    while True:
        try:
            return lock.acquire(poll_interval=0.005)
        except filelock.Timeout:
            lock.break_lock()
