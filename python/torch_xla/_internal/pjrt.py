"""Launchers for tests."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from markstep._distributed import launcher, replica_threads
from markstep._runtime.devices import device_count

__all__ = ["run_multiprocess", "spawn", "spawn_threads"]


def run_multiprocess(
    fn: Callable[..., Any], *args: Any, start_method: str = "spawn", **kwargs: Any
) -> dict[int, Any]:
    """Calls `fn(*args, **kwargs)` in a process for each device, and gives results by ordinal."""
    call = functools.partial(fn, *args, **kwargs)
    return launcher.run(_without_ordinal, (call,), None, False, start_method, keeps_results=True)


def spawn(
    fn: Callable[..., Any],
    nprocs: int | None = None,
    start_method: str = "spawn",
    args: Sequence[Any] = (),
) -> None:
    """`xmp.spawn`, with its arguments in another order."""
    launcher.spawn(fn, args, nprocs, start_method=start_method)


def spawn_threads(fn: Callable[..., Any], args: Sequence[Any] = ()) -> None:
    """Calls `fn(ordinal, *args)` on a thread for each device."""
    replica_threads.run(lambda n: fn(n, *args), range(device_count()), on_failure=lambda: None)


def _without_ordinal(_: int, call: Callable[[], Any]) -> Any:
    return call()
