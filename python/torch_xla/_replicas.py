"""Which replica the calling code belongs to.

A replica is a whole process, or a thread with a device of its own. The latter is found by device,
since backward hooks and async step closures run on other threads, which share its default device.
"""

import os
import pickle
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch_xla._devices import DeviceLike, index_of
from torch_xla._membership import Membership
from torch_xla._native import engine


@dataclass(frozen=True)
class Replica:
    membership: Membership
    local_ordinal: int
    local_size: int
    host_index: int = 0
    # Those of all the replicas, if they are threads.
    device_indices: tuple[int, ...] = ()
    # Where the processes of one host can leave files for each other.
    folder: Path | None = None

    @property
    def is_process(self) -> bool:
        return not self.device_indices


_whole_process: list[Replica] = []
_by_device: dict[int, Replica] = {}
_opted_out: set[int] = set()
_lock = threading.Lock()


def current() -> Replica | None:
    if not _by_device and not _whole_process:
        return None
    index = engine.default_device()
    return None if index in _opted_out else _by_device.get(index, of_process())


def of_process() -> Replica | None:
    return _whole_process[0] if _whole_process else None


def become(replica: Replica) -> None:
    """Makes this whole process a replica."""
    _whole_process[:] = [replica]


def ordinal() -> int:
    replica = current()
    return replica.membership.rank if replica else 0


def local_ordinal() -> int:
    replica = current()
    return replica.local_ordinal if replica else 0


def world_size() -> int:
    replica = current()
    return replica.membership.size if replica else 1


def exchange(purpose: str, payload: Any) -> list[Any]:
    """Returns every replica's picklable payload, by ordinal."""
    return [pickle.loads(each) for each in exchange_bytes(purpose, pickle.dumps(payload))]


def exchange_bytes(purpose: str, payload: bytes) -> list[bytes]:
    replica = current()
    if replica is None or replica.membership.size == 1:
        return [payload]
    group = replica.membership.group(purpose)
    replica.membership.finish_collectives()
    return group.share(purpose, payload)


@contextmanager
def replicated(memberships: Sequence[Membership]) -> Iterator[None]:
    """Makes each of their devices a replica."""
    indices = tuple(each.device_index for each in memberships)
    with _lock:
        if busy := _by_device.keys() & indices:
            raise RuntimeError(f"xla:{min(busy)} is already running a replica")
        if (own := of_process()) and own.membership.is_connected:
            raise RuntimeError(
                "this process is one of several replicas, and cannot run more on threads: "
                "use the device directly, or DistributedDataParallel"
            )
        for each in memberships:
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


# A forked child, such as a loader's worker, has none of the other replicas' threads.
os.register_at_fork(after_in_child=_by_device.clear)
