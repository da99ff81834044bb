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
from markstep._distributed.connection import Membership, Replica, loopback_device
from markstep._support import environment


class _Place(NamedTuple):
    rank: int
    size: int
    local_rank: int
    local_size: int
    master: str

    @property
    def is_one_host(self) -> bool:
        return self.local_size == self.size


class _Adoption(NamedTuple):
    place: _Place
    replica: Replica


_adoption: list[_Adoption] = []
# The process that connected. A child that it forks inherits the replica, but must not end it.
_starter: list[int] = []


def adopt_if_launched() -> Replica | None:
    """Connects to nothing yet: a loader's worker has these variables too.

    Until the program acts as a replica the answer may change, since many set the variables late.
    """
    if not _starter:
        if (rank_and_size := _rank_and_size()) is None:
            return None
        place = _place_of(*rank_and_size)
        if not _adoption or _adoption[0].place != place:
            _adopt(place, lambda: job_store.open_shared(place.rank, place.size))
    return _adoption[0].replica


def adopt_store(store: Store, rank: int, size: int) -> Replica:
    """For processes that have met through `store` already."""
    replica = _adopt(_place_of(rank, size, store), lambda: PrefixStore("markstep", store))
    replica.membership.store()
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


def _place_of(rank: int, size: int, store: Store | None = None) -> _Place:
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
    return _Place(rank, size, local_rank, max(local_size, local_rank + 1), master)


def _master_of(store: Store | None) -> str:
    """A program that gave `init_process_group` a URL has not set MASTER_ADDR."""
    if store is None and dist.is_initialized():
        store = dist.distributed_c10d._get_default_store()
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, TCPStore) else environment.MASTER_ADDR.get()


def _worker_folder() -> Path | None:
    """torchrun's agent names it for the worker's true local rank, within a folder of its own."""
    folder = Path(environment.TORCHRUN_ERROR_FILE.get()).parent
    return folder if folder.name.isdecimal() else None


def _adopt(place: _Place, open_store: Callable[[], Store]) -> Replica:
    def start() -> Store:
        # A mask that is not the launcher's is one that it chose for this process.
        if place.local_size > 1 and os.sched_getaffinity(0) == os.sched_getaffinity(os.getppid()):
            cpu_affinity.take_share(place.local_rank, place.local_size)
        store = open_store()
        if not place.is_one_host:
            source = network.source_address(network.resolve(place.master))
            store.set(f"source/{place.rank}", source)
        _starter[:] = [os.getpid()]
        # A process that `multiprocessing` has forked runs these at its end, and no exit handlers.
        multiprocessing.util.Finalize(None, _leave, exitpriority=0)
        return store

    def make_device() -> Any:
        return loopback_device() if place.is_one_host else _network_device(membership)

    membership = Membership(place.rank, place.size, 0, start, make_device)
    host = environment.GROUP_RANK.as_int(place.rank // place.local_size)
    folder = own.parent if (own := _worker_folder()) else Path(tempfile.gettempdir())
    replica = Replica(membership, place.local_rank, place.local_size, host, folder=folder)
    _adoption[:] = [_Adoption(place, replica)]
    return replica


@atexit.register
def _leave() -> None:
    if _starter != [os.getpid()] or not (membership := _adoption[0].replica.membership).is_running:
        return
    if error := getattr(sys, "last_value", None):
        membership.fail(error)
    else:
        membership.leave("has already exited")


def _network_device(membership: Membership) -> Any:
    """The interface that the user named, or else the one that leads to the other hosts."""
    if interface := network.chosen_interface():
        return ProcessGroupGloo.create_device(interface=interface)
    keys = [f"source/{rank}" for rank in range(membership.size)]
    sources = [each.decode() for each in membership.store().multi_get(keys)]
    return ProcessGroupGloo.create_device(hostname=network.gloo_address(sources, membership.rank))
