"""Finds out whether all of a job's processes are on one host, without opening a port.

Each holds a name among Linux's abstract sockets, which just those that share a loopback can see.
"""

import contextlib
import hashlib
import socket
from collections.abc import Iterator

from markstep._support.polling import backoff

# A process on another host cannot be told from a late one. This is how long rank 0 waits for it.
_PATIENCE_SECONDS = 10.0


@contextlib.contextmanager
def all_are_here(job: str, rank: int, size: int, seconds: float) -> Iterator[bool]:
    """For the processes on rank 0's host. All get its verdict, if they come before it leaves."""
    prefix = f"\0markstep/{hashlib.blake2b(job.encode(), digest_size=16).hexdigest()}/"
    with contextlib.ExitStack() as stack:

        def hold(name: object) -> None:
            holder = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            with contextlib.suppress(OSError):  # A second job on this port will hear of it later.
                holder.bind(f"{prefix}{name}")

        if rank == 0:
            waits = backoff(min(_PATIENCE_SECONDS, seconds / 2))
            verdict = any(all(_is_held(f"{prefix}{n}") for n in range(1, size)) for _ in waits)
            hold(verdict)
        else:
            hold(rank)
            heard = (v for _ in backoff(seconds) for v in (True, False) if _is_held(f"{prefix}{v}"))
            if (first := next(heard, None)) is None:
                raise RuntimeError(
                    f"the replicas cannot start: rank 0 has not answered rank {rank} in "
                    f"{seconds:g} s, on the host that MASTER_ADDR names"
                )
            verdict = first
        yield verdict


def _is_held(name: str) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(name) == 0
