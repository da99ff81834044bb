"""Which replica the calling code belongs to.

A replica is a whole process, or a thread with a device of its own. The latter is found by device,
since backward hooks and async step closures run on other threads, which share its default device.
"""

import os
import pickle
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from markstep._distributed import external_launch, safe_pickle
from markstep._distributed.connection import Connection, Replica
from markstep._runtime.devices import DeviceLike, index_of
from markstep._runtime.devices import devices as all_devices
from markstep._runtime.native import engine
from markstep._support import environment

_THREADS_IN_A_REPLICA = (
    "this process is one of several replicas, and cannot run more on threads: "
    "use the device directly, or DistributedDataParallel"
)
_HOW_TO_CONNECT = "Start the processes with torchrun or torch_xla.launch, or unset the variable."

_whole_process: list[Replica] = []
_by_device: dict[int, Replica] = {}
_opted_out: set[int] = set()
_lock = threading.Lock()


def current() -> Replica | None:
    process = of_process()
    if not _by_device and process is None:
        return None
    index = engine.default_device()
    return None if index in _opted_out else _by_device.get(index, process)


def of_process() -> Replica | None:
    return _whole_process[0] if _whole_process else external_launch.detect_replica()


def become(replica: Replica) -> None:
    """Makes this whole process a replica."""
    _whole_process[:] = [replica]


def ordinal() -> int:
    replica = current()
    return replica.connection.rank if replica else 0


def local_ordinal() -> int:
    replica = current()
    return replica.local_ordinal if replica else 0


def world_size() -> int:
    replica = current()
    return replica.connection.size if replica else 1


def process_index() -> int:
    """Returns this process's index among those that run replicas."""
    replica = of_process()
    return replica.connection.rank if replica else 0


def process_count() -> int:
    """Returns the number of processes that run replicas."""
    replica = of_process()
    return replica.connection.size if replica else 1


def data_ordinal(default: int = 0) -> int:
    """Returns the ordinal. Outside a replica, it returns `XRT_SHARD_ORDINAL` or `default`."""
    return ordinal() if current() else int(environment.SHARD_ORDINAL.get() or default)


def data_world_size(default: int = 1) -> int:
    """Returns the world size. Outside a replica, it returns `XRT_SHARD_WORLD_SIZE` or `default`."""
    return world_size() if current() else _shard_count(default)


def is_master_ordinal(local: bool = True) -> bool:
    """Whether the calling replica is the first on its host (`local`), or the first of all."""
    return (local_ordinal() if local else data_ordinal()) == 0


def usable_devices() -> list[str]:
    """Returns the names of the devices that this process may train on."""
    replica = of_process()
    if replica and replica.connection.is_started:
        return ["xla:0"]  # Lightning copies all its state if it sees several.
    return [str(device) for device in all_devices()]


def _shard_count(default: int) -> int:
    return int(environment.SHARD_WORLD_SIZE.get() or default)


def _launcher_world_size() -> int:
    text = environment.WORLD_SIZE.get()
    return int(text) if text.isdecimal() else 1


def collective_count(device_index: int) -> int:
    """How many collectives the device's replica has started."""
    replica = _by_device.get(device_index) or of_process()
    return replica.connection.collective_count if replica else 0


def for_collective() -> Replica | None:
    """Returns `current()`. Raises if the data is divided among processes that it cannot reach."""
    replica = current()
    if replica is None and _opted_out and engine.default_device() in _opted_out:
        return None
    reached = replica.connection.size if replica and replica.is_process else 1
    if replica and not replica.is_process and (own := of_process()) and own.connection.size > 1:
        raise RuntimeError(_THREADS_IN_A_REPLICA)
    if (shards := _shard_count(1)) not in (1, reached):
        raise RuntimeError(
            f"XRT_SHARD_WORLD_SIZE divides the data among {shards} processes, but does not connect "
            f"them, so each would train a model of its own. {_HOW_TO_CONNECT}"
        )
    if reached == 1 and (size := _launcher_world_size()) > 1:
        raise RuntimeError(
            f"WORLD_SIZE is {size}, but RANK is not a number from 0 to {size - 1}, so this process "
            f"cannot join the others. {_HOW_TO_CONNECT}"
        )
    return replica


def exchange(purpose: str, value: Any) -> list[Any]:
    """Returns every replica's value, by ordinal. `safe_pickle` says which types may be sent."""
    payload, own_classes = safe_pickle.encode(value)
    payloads = exchange_bytes(purpose, payload)
    if len(payloads) == 1:
        return [pickle.loads(payload)]  # It never left this process.
    return [safe_pickle.decode(each, own_classes, rank) for rank, each in enumerate(payloads)]


def exchange_bytes(purpose: str, payload: bytes) -> list[bytes]:
    replica = for_collective()
    if replica is None or replica.connection.size == 1:
        return [payload]
    group = replica.connection.group(purpose)
    replica.connection.finish_collectives()
    return group.share(purpose, payload)


@contextmanager
def replicated(connections: Sequence[Connection]) -> Iterator[None]:
    """Makes each of their devices a replica."""
    indices = tuple(each.device_index for each in connections)
    with _lock:
        if busy := _by_device.keys() & indices:
            raise RuntimeError(f"xla:{min(busy)} is already running a replica")
        if (own := of_process()) and own.connection.is_connected:
            raise RuntimeError(_THREADS_IN_A_REPLICA)
        for each in connections:
            _by_device[each.device_index] = Replica(each, each.rank, each.size, 0, indices)
    try:
        yield
    finally:
        for index in indices:
            _by_device.pop(index, None)
            _opted_out.discard(index)


def set_replication(device: DeviceLike, devices: Iterable[DeviceLike] | None) -> None:
    """Makes `device` this thread's default. In a replica, empty `devices` suspends replication.

    This starts no replicas: a lone thread keeps a world size of 1, whatever it lists.
    """
    index = index_of(device)
    wanted = tuple(map(index_of, devices or ()))
    if replica := _by_device.get(index, of_process()):
        if not wanted:
            _opted_out.add(index)
        elif replica.is_process or wanted == replica.device_indices:
            _opted_out.discard(index)
        else:
            running = [f"xla:{each}" for each in replica.device_indices]
            raise ValueError(f"devices must be empty, or the running replicas' own: {running}")
    engine.set_default_device(index)
    # accelerate calls this, and then takes a process without LOCAL_RANK for no host's first.
    # A program that this process starts must not inherit it, and take itself for a replica.
    environment.LOCAL_RANK.set_if_unset(local_ordinal(), is_inherited=False)


# A forked child, such as a loader's worker, has none of the other replicas' threads.
os.register_at_fork(after_in_child=_by_device.clear)
