"""Opens the key-value store through which the processes of a job find each other."""

import contextlib
import datetime
import errno
import socket
import uuid
from collections.abc import Iterator

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore
from torch.distributed.rendezvous import rendezvous

from markstep._distributed import colocation, network
from markstep._distributed.connection import collective_timeout, timeout_message
from markstep._support import environment
from markstep._support.polling import backoff


def open_shared(rank: int, size: int) -> Store:
    """Returns a part of the job's store that no earlier start of the job has used."""
    timeout = datetime.timedelta(seconds=collective_timeout())
    store = PrefixStore("markstep", _find_or_open(rank, size, timeout))
    return PrefixStore(_agree_on_prefix(store, rank, size, timeout), store)


def open_at(master: str, port: int, rank: int, size: int, timeout: datetime.timedelta) -> Store:
    """Rank 0 serves the store, on the one address that the job needs, and the others call it."""
    if rank == 0:
        _await_name(master)
    with _is_on_one_host(master, port, rank, size, timeout) as is_one_host:
        if rank == 0:
            store = _serve_or_share(network.store_address(master, is_one_host), port)
        else:
            store = TCPStore(network.address_to_call(master, is_one_host), port, timeout=timeout)
        store.set_timeout(timeout)
        # Rank 0 must stay in this context until every rank has read its answer and found the store.
        _agree_on_prefix(PrefixStore("markstep/found", store), rank, size, timeout)
    return store


def is_served_by_torchrun(port: int) -> bool:
    has_agent = environment.TORCHRUN_STORE.get() == "True"
    return has_agent and port == environment.MASTER_PORT.as_int()


def serve(address: str, port: int) -> Store:
    """Listens on this address alone. By itself, PyTorch's store listens on every interface.

    If the program later has PyTorch open a store on this port, that one shares our server.
    """
    listener = socket.create_server(
        (address, port), family=network.family_of(address), backlog=socket.SOMAXCONN
    )
    return TCPStore(
        address,
        port,
        is_master=True,
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=listener.detach(),
    )


def _find_or_open(rank: int, size: int, timeout: datetime.timedelta) -> Store:
    if dist.is_initialized() and (dist.get_rank(), dist.get_world_size()) == (rank, size):
        return dist.distributed_c10d._get_default_store()
    network.set_master_defaults()
    if is_served_by_torchrun(environment.MASTER_PORT.as_int()):
        store: Store = next(rendezvous("env://", rank, size, timeout=timeout))[0]
        return store
    return open_at(
        environment.MASTER_ADDR.get(), environment.MASTER_PORT.as_int(), rank, size, timeout
    )


@contextlib.contextmanager
def _is_on_one_host(
    master: str, port: int, rank: int, size: int, timeout: datetime.timedelta
) -> Iterator[bool]:
    if local_size := environment.LOCAL_WORLD_SIZE.as_int():
        yield local_size == size
    elif network.means_this_host(master):
        yield True
    elif network.is_own_name(master):
        job = f"{port}/{size}"
        with colocation.all_ranks_are_local(job, rank, size, timeout.total_seconds()) as is_local:
            yield is_local
    else:
        yield False


def _serve_or_share(address: str, port: int) -> Store:
    try:
        return serve(address, port)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
    # PyTorch may be serving that port in this process already. If not, this raises.
    return TCPStore(address, port, is_master=True, wait_for_workers=False, multi_tenant=True)


def _await_name(master: str) -> None:
    # A cluster may publish a host's name a little after it starts the host.
    for _ in backoff(min(60, collective_timeout())):
        try:
            network.resolve(master)
            return
        except socket.gaierror as error:
            reason = error.strerror
    raise RuntimeError(f"the replicas cannot start: MASTER_ADDR is {master!r}: {reason}")


def _agree_on_prefix(store: Store, rank: int, size: int, timeout: datetime.timedelta) -> str:
    """Returns a key prefix that is new for this start of the job. It is also a barrier.

    The store outlives a restart, and hosts count restarts differently. So rank 0 makes up a prefix,
    and sends it to each rank under a random key that the rank has just announced.
    """
    own = uuid.uuid4().hex
    store.set(f"hello/{rank}", own)
    absent = set(range(1, size)) if rank == 0 else {0}
    for _ in backoff(timeout.total_seconds()):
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
    raise RuntimeError(f"the replicas cannot start: {timeout_message(names, rank, timeout)}")
