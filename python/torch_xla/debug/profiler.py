"""Names regions of a training loop and captures what it does, usually imported as `xp`."""

import functools
import inspect
import os
import socket
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

from torch.autograd import profiler as _torch_profiler
from torch.compiler import is_dynamo_compiling as _is_dynamo_compiling

from torch_xla import _replicas, _step
from torch_xla._native import engine
from torch_xla._profiler.capture import Capture as _Capture

if TYPE_CHECKING:
    from torch_xla._profiler.server import Server

__all__ = [
    "StepTrace",
    "Trace",
    "start_server",
    "start_trace",
    "stop_trace",
    "trace",
    "trace_detached",
    "trace_me",
]

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

# What `start_trace` began, and the folder for it. There is at most one.
_started: list[tuple[_Capture, Path]] = []
os.register_at_fork(after_in_child=_started.clear)


class Trace:
    """A named region: an event in a capture, and a scope of the ops that are recorded in it.

    It is an event in a `torch.profiler` capture too, and near free outside any.
    """

    _KIND = "scope"

    def __init__(self, name: str, **kwargs: object) -> None:
        self.name = name
        self._details = kwargs
        self._entries: list[tuple[engine.Scope | None, Any]] = []

    def __enter__(self) -> Self:
        if _is_dynamo_compiling():  # A call into the engine would split the graph.
            self._entries.append((None, None))
            return self
        scope = engine.Scope(str(self.name))
        event: Any = None
        if _torch_profiler._is_profiler_enabled:
            event = _torch_profiler.record_function(self.name, self._describe() or None)
            event.__enter__()
        self._entries.append((scope, event))
        return self

    def __exit__(self, *exception: object) -> None:
        scope, event = self._entries.pop()
        if scope is not None:
            scope.end(self._KIND, self._describe() if engine.is_capturing() else "")
        if event is not None:
            event.__exit__(*exception)

    def _describe(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self._details.items())


class StepTrace(Trace):
    """A region that ends the step on exit, so that a device loader does not end it again."""

    _KIND = "step"

    def __exit__(self, *exception: object) -> None:
        try:
            _step.end_traced_step()
        finally:
            super().__exit__(*exception)


def trace_me(
    scope: str,
) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """A decorator that makes each call a `Trace` named `scope`."""

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        @functools.wraps(function)
        def traced(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            with Trace(scope):
                return function(*args, **kwargs)

        return traced

    return decorate


def start_server(
    port: int, only_on_master: bool = True, *, host: str = "127.0.0.1"
) -> "Server | None":
    """Lets `trace` and XProf capture this process, until the returned object is dropped.

    Returns None on replicas other than the machine's first, unless `only_on_master` is false. With
    port 0 the system chooses one, and the object's `port` tells it. Whoever can reach `host` can
    take captures: there is no password and no encryption.
    """
    if only_on_master and _replicas.local_ordinal() != 0:
        return None
    from torch_xla._profiler.server import Server

    return Server(host, port)


def trace(
    service_addr: str,
    logdir: str | os.PathLike[str],
    duration_ms: int = 1000,
    num_tracing_attempts: int = 3,
    host_tracer_level: int = 2,
    device_tracer_level: int = 1,
    delay_ms: int = 0,
    timeout_s: float = 120,
    interval_s: float = 5,
) -> None:
    """Captures the server at `host:port`, or several separated by commas, into `logdir`.

    A capture that holds nothing is taken again at once, `num_tracing_attempts` times in all. After
    that, or if the server is absent or busy, it tries again every `interval_s`, and raises
    `RuntimeError` once `timeout_s` has passed.
    """
    from torch_xla._profiler import client

    client.trace(
        client.Request(
            service_addr,
            logdir,
            duration_ms,
            num_tracing_attempts,
            host_tracer_level,
            device_tracer_level,
            delay_ms,
            timeout_s,
            interval_s,
        )
    )


def trace_detached(*args: Any, **kwargs: Any) -> threading.Thread:
    """Does what `trace` does on a new thread, which it returns. Bad arguments raise at once."""
    from torch_xla._profiler import client

    arguments = inspect.signature(trace).bind(*args, **kwargs)
    arguments.apply_defaults()
    request = client.Request(**arguments.arguments)
    thread = threading.Thread(target=client.trace, args=(request,), name="markstep-trace")
    thread.start()
    return thread


def start_trace(log_dir: str | os.PathLike[str]) -> None:
    """Starts a capture of this process, which needs no server."""
    from torch_xla._profiler import files

    runs = files.prepare(log_dir)
    _started.append((_Capture(), runs))


def stop_trace() -> None:
    """Waits for the work that has been submitted, ends the capture and writes its files."""
    from torch_xla._profiler import files

    try:
        capture, runs = _started.pop()
    except IndexError:
        raise RuntimeError("No profile started") from None
    try:
        _step.wait_device_ops()
    finally:
        capture.stop()
        files.save(runs, {socket.gethostname(): files.encode(capture)})
    for warning in capture.warnings:
        warnings.warn(warning, stacklevel=2)
