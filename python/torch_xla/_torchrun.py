"""Makes a process that `torchrun` started a replica."""

import atexit
import datetime
import ipaddress
import os
import socket
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, ProcessGroupGloo, Store
from torch.distributed.rendezvous import rendezvous

from torch_xla import _cores, _environment, _replicas
from torch_xla._environment import whole_number
from torch_xla._membership import Membership, loopback_device, pauses, silence
from torch_xla._replicas import Replica


def adopt_if_launched() -> None:
    """It connects to nothing yet: a loader's worker has these variables too."""
    if dist.is_available() and dist.is_torchelastic_launched():
        _adopt()


def replica_from_variables() -> Replica | None:
    """This process's replica, if it is one, or if some launcher has set `RANK` and `WORLD_SIZE`."""
    if _replicas.of_process() is None and {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        _adopt()
    return _replicas.of_process()


def adopt_store(store: Store, rank: int, size: int) -> Replica:
    """For processes that the program started itself, and that have met through `store`."""
    address = _environment.master_address()
    device = loopback_device if address in ("localhost", "127.0.0.1") else _network_device
    membership = Membership(rank, size, 0, lambda: PrefixStore("markstep", store), device)
    local = (rank, size) if device is loopback_device else (whole_number("LOCAL_RANK", 0), 1)
    return _become(Replica(membership, *local, folder=Path(tempfile.gettempdir())))


def _become(replica: Replica) -> Replica:
    _replicas.become(replica)
    atexit.register(_leave, replica.membership, os.getpid())
    return replica


def _adopt() -> None:
    rank, size = whole_number("RANK", 0), whole_number("WORLD_SIZE", 1)
    if not 0 <= rank < size:
        raise ValueError(f"RANK must be from 0 to WORLD_SIZE - 1, but they are {rank} and {size}")
    local_rank, local_size = whole_number("LOCAL_RANK", 0), whole_number("LOCAL_WORLD_SIZE", 1)
    local_size = max(local_size, local_rank + 1)

    def open_store() -> Store:
        # A mask that is not the launcher's is one that it chose for this process.
        if local_size > 1 and os.sched_getaffinity(0) == os.sched_getaffinity(os.getppid()):
            _cores.take_share(local_rank, local_size)
        return _open_store(rank, size)

    device = loopback_device if local_size == size else _network_device
    membership = Membership(rank, size, 0, open_store, device)
    host = whole_number("GROUP_RANK", rank // local_size)
    # The agent gives each of its workers a folder within one of its own.
    own = os.environ.get("TORCHELASTIC_ERROR_FILE")
    folder = Path(own).parents[1] if own else Path(tempfile.gettempdir())
    _become(Replica(membership, local_rank, local_size, host, folder=folder))


def _leave(membership: Membership, process_id: int) -> None:
    if os.getpid() != process_id or not membership.is_running:
        return
    if error := getattr(sys, "last_value", None):
        membership.fail(error)
    else:
        membership.leave("has already exited")


def _open_store(rank: int, size: int) -> Store:
    _environment.set_master_defaults()
    timeout = datetime.timedelta(seconds=_environment.collective_timeout())
    store = PrefixStore("markstep", next(rendezvous("env://", rank, size, timeout=timeout))[0])
    return PrefixStore(_agree_on_prefix(store, rank, size, timeout), store)


def _agree_on_prefix(store: Store, rank: int, size: int, timeout: datetime.timedelta) -> str:
    """The store outlives a restart, and hosts count restarts differently. So rank 0 makes up a
    prefix, and hands it to each rank under a key that only this start of that rank knows."""
    own = uuid.uuid4().hex
    store.set(f"hello/{rank}", own)
    absent = set(range(1, size)) if rank == 0 else {0}
    for _ in pauses(timeout.total_seconds()):
        if rank != 0 and store.check([f"welcome/{own}"]):
            prefix = store.get(f"welcome/{own}").decode()
            store.set(f"{prefix}/heard/{rank}", "")
            return prefix
        if rank == 0:
            absent = {other for other in absent if not store.check([f"{own}/heard/{other}"])}
            if not absent:
                return own
            for key in (f"hello/{other}" for other in absent):
                if store.check([key]):
                    store.set(f"welcome/{store.get(key).decode()}", own)
    names = ", ".join(map(str, sorted(absent)))
    raise RuntimeError(f"the replicas cannot start: {silence(names, rank, timeout)}")


def _network_device() -> Any:
    """The interface that the user named, or else the one that leads to the master."""
    if names := os.environ.get("GLOO_SOCKET_IFNAME"):
        return ProcessGroupGloo.create_device(interface=names.partition(",")[0])
    master = _environment.master_address()
    family, kind, _, _, address = socket.getaddrinfo(master, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)  # It only looks up the route.
        own = probe.getsockname()[0]
    if ipaddress.ip_address(own).is_loopback:
        return ProcessGroupGloo.create_default_device()
    return ProcessGroupGloo.create_device(hostname=own)
