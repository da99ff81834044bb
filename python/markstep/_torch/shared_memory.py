"""Lets processes share the device's tensors, by `share_memory_` and `torch.multiprocessing`.

A shared storage is backed by one of the host's in shared memory. As under DLPack, an op that reads
it takes the host's writes first, and one that writes it waits for its result.
"""

import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import TypedStorage, UntypedStorage
from torch.multiprocessing import reductions

from markstep._runtime.child_processes import STARTUP
from markstep._runtime.storages import flat_tensor, is_on_device
from markstep._torch.patching import wrap

# The host's storage behind each shared one.
_hosts: weakref.WeakKeyDictionary[UntypedStorage, Any] = weakref.WeakKeyDictionary()
# The reverse, so that tensors that arrive on one storage stay on one.
_by_host: weakref.WeakValueDictionary[tuple[int, int], Any] = weakref.WeakValueDictionary()


def install() -> None:
    wrap(UntypedStorage, "share_memory_", _share_untyped)
    wrap(TypedStorage, "_share_memory_", _share_typed)
    wrap(UntypedStorage, "is_shared", lambda original, self: self in _hosts or original(self))
    ForkingPickler.register(UntypedStorage, _send_untyped)
    ForkingPickler.register(TypedStorage, _send_typed)


def _share(storage: UntypedStorage, dtype: torch.dtype) -> None:
    """Writes reach the host in whole elements of `dtype`."""
    if is_on_device(storage) and storage not in _hosts:
        host = torch.ops.markstep._share_with_host(flat_tensor(storage, dtype)).untyped_storage()
        _link(storage, host.share_memory_())


def _link(storage: UntypedStorage, host: UntypedStorage) -> None:
    _hosts[storage] = host
    _by_host[host._cdata, storage.device.index] = storage


def _share_untyped(original: Callable[..., Any], storage: UntypedStorage) -> Any:
    if not is_on_device(storage):
        return original(storage)
    _share(storage, torch.uint8)
    return storage


def _share_typed(original: Callable[..., Any], storage: TypedStorage) -> Any:
    _share(storage._untyped_storage, storage.dtype)
    return original(storage)


def _send_untyped(storage: UntypedStorage) -> Any:
    if not is_on_device(storage):
        return reductions.reduce_storage(storage)  # type: ignore[no-untyped-call, unused-ignore]
    _share(storage, torch.uint8)
    return _receive, (STARTUP, _hosts[storage], torch.uint8, storage.device.index)


def _send_typed(typed: TypedStorage) -> Any:
    storage = typed._untyped_storage
    if not is_on_device(storage):
        return reductions.reduce_typed_storage(typed)  # type: ignore[no-untyped-call, unused-ignore]
    _share(storage, typed.dtype)
    return _receive_typed, (STARTUP, _hosts[storage], typed.dtype, storage.device.index)


def _receive(_startup: object, host: UntypedStorage, dtype: torch.dtype, device_index: int) -> Any:
    storage = _by_host.get((host._cdata, device_index))
    if storage is None:
        shared = torch.ops.markstep._share_with_device(flat_tensor(host, dtype), device_index)
        _link(storage := shared.untyped_storage(), host)
    return storage


def _receive_typed(
    _startup: object, host: UntypedStorage, dtype: torch.dtype, device_index: int
) -> Any:
    storage = _receive(_startup, host, dtype, device_index)
    return reductions.rebuild_typed_storage(storage, dtype)  # type: ignore[no-untyped-call, unused-ignore]
