"""Finds out whether all of a job's processes are on one host, without opening a port.

Each process binds a name among Linux's abstract sockets. Only processes that share a loopback
interface can see each other's names. Rank 0 looks for them all, and publishes its answer as one
more name.
"""

import contextlib
import hashlib
import socket
from collections.abc import Iterator

from markstep._support.polling import backoff

# A process on another host cannot be told from a late one. This is how long rank 0 waits for it.
_TIMEOUT_SECONDS = 10.0


@contextlib.contextmanager
def all_ranks_are_local(job: str, rank: int, size: int, seconds: float) -> Iterator[bool]:
    """Yields rank 0's answer. Only the processes on rank 0's host may call it.

    The answer is visible only while rank 0 is inside the context.
    """
    prefix = f"\0markstep/{hashlib.blake2b(job.encode(), digest_size=16).hexdigest()}/"
    with contextlib.ExitStack() as stack:

        def bind(name: object) -> None:
            bound = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            with contextlib.suppress(
                OSError
            ):  # A second job on this port fails later, at the store.
                bound.bind(f"{prefix}{name}")

        if rank == 0:
            waits = backoff(min(_TIMEOUT_SECONDS, seconds / 2))
            is_local = any(all(_is_bound(f"{prefix}{n}") for n in range(1, size)) for _ in waits)
            bind(is_local)
        else:
            bind(rank)
            answers = (
                v for _ in backoff(seconds) for v in (True, False) if _is_bound(f"{prefix}{v}")
            )
            if (first := next(answers, None)) is None:
                raise RuntimeError(
                    f"the replicas cannot start: rank 0 has not answered rank {rank} in "
                    f"{seconds:g} s, on the host that MASTER_ADDR names"
                )
            is_local = first
        yield is_local


def _is_bound(name: str) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(name) == 0
