"""Makes a process a replica if something other than `launch` has started it as one of several.

That may be `torchrun`, a script that sets `RANK` and `WORLD_SIZE`, or a program that starts its own
processes and calls `init_process_group`.
"""

import atexit
import multiprocessing.util
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, ProcessGroupGloo, Store, TCPStore

from markstep._distributed import cpu_affinity, job_store, network
from markstep._distributed.connection import Connection, Replica, loopback_device
from markstep._support import environment


class _Topology(NamedTuple):
    rank: int
    size: int
    local_rank: int
    local_size: int
    master: str

    @property
    def is_one_host(self) -> bool:
        return self.local_size == self.size


class _Detected(NamedTuple):
    topology: _Topology
    replica: Replica


_detected: list[_Detected] = []
# The process that connected. A child that it forks inherits the replica, but must not end it.
_connected_pid: list[int] = []


def detect_replica() -> Replica | None:
    """Returns this process's replica, if a launcher or `torch.distributed` has made it one.

    It does not connect yet, because a loader's worker inherits the same variables. The answer may
    change until the program acts as a replica, since many programs set the variables late.
    """
    if not _connected_pid:
        if (rank_and_size := _rank_and_size()) is None:
            return None
        topology = _topology_of(*rank_and_size)
        if not _detected or _detected[0].topology != topology:
            _make_replica(topology, lambda: job_store.open_shared(topology.rank, topology.size))
    return _detected[0].replica


def replica_from_store(store: Store, rank: int, size: int) -> Replica:
    """Makes this process a replica among processes that already share `store`."""
    replica = _make_replica(_topology_of(rank, size, store), lambda: PrefixStore("markstep", store))
    replica.connection.store()
    return replica


def _rank_and_size() -> tuple[int, int] | None:
    if environment.WORLD_SIZE.is_set():
        rank, size = environment.RANK.get(), environment.WORLD_SIZE.get()
        is_valid = rank.isdecimal() and size.isdecimal() and int(rank) < int(size)
        if is_valid and (int(size) > 1 or dist.is_torchelastic_launched()):
            return int(rank), int(size)
    if dist.is_initialized() and dist.get_world_size() > 1:
        return dist.get_rank(), dist.get_world_size()
    return None


def _topology_of(rank: int, size: int, store: Store | None = None) -> _Topology:
    master = _master_of(store)
    local_size = environment.LOCAL_WORLD_SIZE.as_int(size if network.means_this_host(master) else 1)
    local_size = max(local_size, 1)
    local_rank = environment.LOCAL_RANK.as_int(rank % local_size)
    # With `--virtual-local-rank`, torchrun gives every worker a LOCAL_RANK of 0.
    if local_rank == 0 and dist.is_torchelastic_launched():
        if own := _worker_folder():
            local_rank = int(own.name)
        elif environment.GROUP_WORLD_SIZE.as_int(1) * local_size == size:
            local_rank = rank % local_size
    return _Topology(rank, size, local_rank, max(local_size, local_rank + 1), master)


def _master_of(store: Store | None) -> str:
    """Returns the store's host. With a URL for `init_process_group`, MASTER_ADDR is unset."""
    if store is None and dist.is_initialized():
        store = dist.distributed_c10d._get_default_store()
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, TCPStore) else environment.MASTER_ADDR.get()


def _worker_folder() -> Path | None:
    """Returns the folder that torchrun made for this worker. Its name is the true local rank."""
    folder = Path(environment.TORCHRUN_ERROR_FILE.get()).parent
    return folder if folder.name.isdecimal() else None


def _make_replica(topology: _Topology, open_store: Callable[[], Store]) -> Replica:
    def start() -> Store:
        # If our CPU affinity differs from the launcher's, the launcher has pinned us already.
        if topology.local_size > 1 and os.sched_getaffinity(0) == os.sched_getaffinity(
            os.getppid()
        ):
            cpu_affinity.take_share(topology.local_rank, topology.local_size)
        store = open_store()
        if not topology.is_one_host:
            source = network.source_address(network.resolve(topology.master))
            store.set(f"source/{topology.rank}", source)
        _connected_pid[:] = [os.getpid()]
        # A process that `multiprocessing` has forked runs these at its end, and no exit handlers.
        multiprocessing.util.Finalize(None, _leave, exitpriority=0)
        return store

    def make_device() -> Any:
        return loopback_device() if topology.is_one_host else _network_device(connection)

    connection = Connection(topology.rank, topology.size, 0, start, make_device)
    host = environment.GROUP_RANK.as_int(topology.rank // topology.local_size)
    folder = own.parent if (own := _worker_folder()) else Path(tempfile.gettempdir())
    replica = Replica(connection, topology.local_rank, topology.local_size, host, folder=folder)
    _detected[:] = [_Detected(topology, replica)]
    return replica


@atexit.register
def _leave() -> None:
    if (
        _connected_pid != [os.getpid()]
        or not (connection := _detected[0].replica.connection).is_running
    ):
        return
    if error := getattr(sys, "last_value", None):
        connection.fail(error)
    else:
        connection.leave("has already exited")


def _network_device(connection: Connection) -> Any:
    """Returns Gloo's device on the interface that the user named, or that leads to other hosts."""
    if interface := network.chosen_interface():
        return ProcessGroupGloo.create_device(interface=interface)
    keys = [f"source/{rank}" for rank in range(connection.size)]
    sources = [each.decode() for each in connection.store().multi_get(keys)]
    return ProcessGroupGloo.create_device(hostname=network.gloo_address(sources, connection.rank))
