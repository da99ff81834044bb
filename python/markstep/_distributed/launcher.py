"""Runs a function as several replicas, each a process of this host."""

import contextlib
import pickle
import socket
import tempfile
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch.multiprocessing as mp
from torch._C._distributed_c10d import FileStore, Store

from markstep._distributed import cpu_affinity, job_store, network, replicas
from markstep._distributed.connection import Connection, Replica, collective_timeout
from markstep._runtime import flush
from markstep._runtime.child_processes import STARTUP
from markstep._runtime.devices import device_count
from markstep._runtime.native import engine
from markstep._runtime.transfer import to_host
from markstep._support import environment

# After a replica fails, the others have this long to raise, and as long again to obey SIGTERM.
_GRACE_SECONDS = 5.0


class ReplicaTraceback(Exception):  # noqa: N818
    """The cause of an exception that came from another process."""


def launch(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    start_method: str = "spawn",
    debug_single_process: bool = False,
) -> None:
    """Calls `fn(ordinal, *args)` in a process for each device, and waits for them all.

    If `torchrun` or another launcher has started the processes, it calls `fn(LOCAL_RANK, *args)` in
    place.
    """
    spawn(fn, args, 1 if debug_single_process else None, start_method=start_method)


def spawn(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int | None = None,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Does what `launch` does, with `nprocs` replicas. A single replica runs in the caller.

    It always waits, whatever `join` is.
    """
    run(fn, args, nprocs, daemon, start_method, keeps_results=False)


def run(
    fn: Callable[..., Any],
    args: Sequence[Any],
    count: int | None,
    daemon: bool,
    start_method: str,
    keeps_results: bool,
) -> dict[int, Any]:
    """Returns the results by ordinal, or raises the first exception of any replica."""
    if count is not None and count < 1:
        raise ValueError(f"nprocs must be at least 1, but got {count}")
    if replica := replicas.of_process():
        replica.connection.store()
        try:
            result = fn(replica.local_ordinal, *args)
            flush.flush_devices()
        except Exception as error:
            replica.connection.fail(error)
            raise
        return {replica.connection.rank: result}
    count = count or device_count()
    if count == 1:
        result = fn(0, *args)
        flush.flush_devices()
        return {0: result}
    collective_timeout()  # A bad value raises here, and not in every child.
    engine.release_host_threads()
    with tempfile.TemporaryDirectory(prefix="markstep-") as name:
        folder = Path(name)
        arguments = (STARTUP, count, folder, _free_port(), fn, args, keeps_results)
        context = mp.start_processes(_run_replica, arguments, count, False, daemon, start_method)  # type: ignore[attr-defined, no-untyped-call, unused-ignore]
        _wait_for(context, folder)
        return {
            rank: pickle.loads(_result_file(folder, rank).read_bytes()) for rank in range(count)
        }


def _result_file(folder: Path, rank: int) -> Path:
    return folder / f"result-{rank}"


def _run_replica(
    rank: int,
    _startup: object,
    size: int,
    folder: Path,
    free_port: int,
    fn: Callable[..., Any],
    args: Sequence[Any],
    keeps_result: bool,
) -> None:
    environment.RANK.set(rank)
    environment.LOCAL_RANK.set(rank)
    environment.WORLD_SIZE.set(size)
    environment.LOCAL_WORLD_SIZE.set(size)
    network.set_master_defaults(free_port)
    environment.GLOO_INTERFACE.set_if_unset("lo")
    cpu_affinity.take_share(rank, size)
    _env_store = _serve_env_store() if rank == 0 else None  # It serves until this returns.
    connection = Connection(rank, size, 0, lambda: FileStore(str(folder / "store"), -1))
    store = connection.store()
    engine.set_default_device(0)
    replicas.become(Replica(connection, rank, size, folder=folder))
    try:
        result = _call(fn, rank, args)
        flush.flush_devices()
        _result_file(folder, rank).write_bytes(
            pickle.dumps(to_host(result) if keeps_result else None)
        )
        connection.leave("has already returned")
    except BaseException as error:
        # We take our number before telling the others, so that the original failure sorts first.
        path = folder / f"error-{store.add('failures', 1):06}"
        path.with_suffix(".partial").write_bytes(_pickled(rank, error))
        path.with_suffix(".partial").replace(path.with_suffix(".whole"))
        connection.fail(error)
        flush.cancel()
        raise SystemExit(1) from None


def _free_port() -> int:
    with socket.create_server((network.LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def _serve_env_store() -> Store | None:
    """Serves a store on `MASTER_ADDR` alone, for programs that call `init_process_group`.

    Our replicas meet through a file. But with `env://`, PyTorch would open its own store on every
    interface, unless it finds this one.
    """
    if network.means_this_host(master := environment.MASTER_ADDR.get()):
        with contextlib.suppress(OSError):  # If the port is taken, `init_process_group` says so.
            return job_store.serve(network.resolve(master), environment.MASTER_PORT.as_int())
    return None


def _call(fn: Callable[..., Any], rank: int, args: Sequence[Any]) -> Any:
    try:
        return fn(rank, *args)
    except SystemExit as request:
        if request.code:
            raise
        return None


def _pickled(rank: int, error: BaseException) -> bytes:
    summary = f"{type(error).__name__}: {error}"
    try:
        whole = pickle.dumps(error)
    except Exception:
        whole = b""
    return pickle.dumps((rank, summary, "".join(traceback.format_exception(error)), whole))


def _wait_for(context: Any, folder: Path) -> None:
    try:
        while not context.join(grace_period=_GRACE_SECONDS):
            pass
    except mp.ProcessExitedException as exited:  # type: ignore[attr-defined, unused-ignore]
        error = _first_failure(exited, folder)
        raise error from error.__cause__
    finally:
        for process in context.processes:
            process.terminate()
        for process in context.processes:
            process.join(_GRACE_SECONDS)
            process.kill()
            process.join()


def _first_failure(exited: Any, folder: Path) -> BaseException:
    reports = [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("error-*.whole"))]
    error: BaseException
    if exited.error_index not in (rank for rank, *_ in reports):
        how = f"exited with status {exited.exit_code}"
        if exited.signal_name:
            how = f"was killed by {exited.signal_name}"
        error = RuntimeError(f"rank {exited.error_index} {how}")
    else:
        rank, summary, trace, whole = reports.pop(0)
        error = RuntimeError(f"rank {rank} raised {summary}")
        with contextlib.suppress(Exception):  # Not every exception can be rebuilt.
            error = pickle.loads(whole)
        error.__cause__ = ReplicaTraceback(f"in rank {rank}:\n{trace}")
    for rank, summary, *_ in reports:
        error.add_note(f"rank {rank} then raised {summary}")
    return error
