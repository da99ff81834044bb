"""Has `torch.save` and `torch.load` handle the device's storages.

Reading a storage may raise the failure of an earlier step, and `torch.save` empties its file before
it reads any. So here a path is opened only once all storages have been read. A file that the caller
opened is empty already: it is written whole, and the failure is raised afterwards.
"""

import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import UntypedStorage, serialization

from markstep._runtime.devices import index_of
from markstep._runtime.native import engine
from markstep._runtime.storages import flat_tensor, is_on_device
from markstep._torch.patching import wrap

# Two deserializers with one priority break PyTorch's registry. Its own have 10 and 20 to 26.
_DESERIALIZER_PRIORITY = 87


@dataclass
class _Save:
    """One call of `torch.save`."""

    is_file_open: bool
    devices: set[int] = field(default_factory=set)
    failure: Exception | None = None

    def record(self, storage: UntypedStorage) -> None:
        index = storage.device.index
        must_wait = index not in self.devices
        self.devices.add(index)
        if not self.is_file_open:
            return
        try:
            if torch.ops.markstep._is_pending(flat_tensor(storage)):
                engine.submit(index)
                must_wait = True
            if must_wait:
                engine.wait(index)
        except Exception as error:
            self.failure = self.failure or error


class _ThreadState(threading.local):
    save: _Save | None = None


_thread = _ThreadState()
_saves_as_host = False


def install() -> None:
    serialization.register_package(_DESERIALIZER_PRIORITY, _tag_storage, _restore_storage)
    wrap(serialization, "_open_zipfile_writer", _open_archive)
    wrap(serialization, "_open_file_like", _open_old_format)
    wrap(torch._utils, "_get_restore_location", _locate_tensor)


def save_as_host(is_on: bool) -> None:
    """While this is on, files say that the device's storages are the CPU's."""
    global _saves_as_host  # noqa: PLW0603
    _saves_as_host = is_on


def _tag_storage(storage: Any) -> str | None:
    """Returns a device storage's location, and tells the running save about the storage.

    PyTorch calls this for each storage while it pickles, before it reads any of them.
    """
    if not is_on_device(storage):
        return None
    if _thread.save:
        _thread.save.record(storage)
    return "cpu" if _saves_as_host else str(storage.device)


def _restore_storage(storage: Any, location: str) -> UntypedStorage | None:
    if location.partition(":")[0] != "xla":
        return None
    return flat_tensor(storage).to(torch.device("xla", index_of(location))).untyped_storage()


def _locate_tensor(original: Callable[..., Any], device: Any) -> Any:
    """Lets `map_location` be a function when a file from PyTorch/XLA is loaded.

    Those files name a device for each tensor, and PyTorch then refuses a function. We call the
    function on an empty storage, and use the device that it chooses.
    """
    map_location: Any = serialization._serialization_tls.map_location
    if not callable(map_location) or torch.device(device).type != "xla":
        return original(device)
    moved = map_location(torch.empty(0, device="cpu").untyped_storage(), str(device))
    return device if moved is None else moved.device


def _open_archive(original: Callable[..., Any], destination: Any) -> Any:
    if not engine.has_started():
        return original(destination)
    if isinstance(destination, str | os.PathLike):
        return _archive_opened_last(lambda: original(destination))
    return _failure_raised_last(original(destination))


def _open_old_format(original: Callable[..., Any], destination: Any, mode: str) -> Any:
    if mode != "wb" or not engine.has_started():
        return original(destination, mode)
    if isinstance(destination, str | os.PathLike):
        return _file_opened_last(lambda: original(destination, mode))
    return _failure_raised_last(original(destination, mode))


@contextmanager
def _saving(is_file_open: bool) -> Iterator[_Save]:
    outer, _thread.save = _thread.save, _Save(is_file_open)
    try:
        yield _thread.save
    finally:
        _thread.save = outer


@contextmanager
def _failure_raised_last(opener: Any) -> Iterator[Any]:
    with _saving(is_file_open=True) as save, opener as writer:
        yield writer
    if save.failure:
        raise save.failure


@contextmanager
def _file_opened_last(open_file: Callable[[], Any]) -> Iterator[io.BytesIO]:
    content = io.BytesIO()
    with _saving(is_file_open=False):
        yield content
    with open_file() as file:
        file.write(content.getbuffer())


@contextmanager
def _archive_opened_last(open_archive: Callable[[], Any]) -> Iterator["_DeferredArchive"]:
    with _saving(is_file_open=False) as save, ExitStack() as closer:
        archive = _DeferredArchive(lambda: closer.enter_context(open_archive()), save)
        yield archive
        archive.flush()


class _DeferredArchive:
    """An archive writer that holds its records back until `flush`, if any storage is the device's.

    The first record is the pickle, so by then every storage has been seen.
    """

    def __init__(self, open_archive: Callable[[], Any], save: _Save) -> None:
        self._open_archive = open_archive
        self._save = save
        self._archive: Any = None
        self._calls: list[tuple[str, tuple[Any, ...]]] = []

    def __getattr__(self, method: str) -> Any:
        if self._save.devices:
            return lambda *args: self._calls.append((method, args))
        return getattr(self._opened(), method)

    def flush(self) -> None:
        archive = self._opened()
        for method, args in self._calls:
            getattr(archive, method)(*args)

    def _opened(self) -> Any:
        if self._archive is None:
            self._archive = self._open_archive()
        return self._archive
