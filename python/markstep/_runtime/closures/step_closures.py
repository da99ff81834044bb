"""Puts calls off until a step's end, so that their reads do not stall the step's recording.

The queues belong to devices and not to threads, because a closure may be added from a backward
hook, which runs on a thread that never ends a step.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from markstep._runtime.closures.async_runner import AsyncRunner
from markstep._runtime.native import engine


class _Closure(NamedTuple):
    call: Callable[[], object]
    is_async: bool
    marker: "engine.Update | None"  # The point in its step at which it was added.


class _DeviceClosures:
    """The closures that wait for one device's next step end."""

    def __init__(self, device_index: int) -> None:
        self.runner = AsyncRunner(device_index)
        self.waiting: deque[_Closure] = deque()
        self._lock = threading.Lock()

    def add(self, closure: _Closure) -> None:
        with self._lock:
            self.waiting.append(closure)

    def run(self) -> None:
        # An async closure that syncs must not take over the training loop's closures.
        if not self.waiting or self.runner.is_current_thread():
            return
        due = self.take()
        reports_errors = bool(self.runner.errors) and any(closure.is_async for closure in due)
        try:
            while due:
                self.start(due.popleft())
        finally:
            # After an exception, the closures not yet run are first in line at the next step end.
            with self._lock:
                self.waiting.extendleft(reversed(due))
        if reports_errors:
            raise self.next_async_error()

    def take(self) -> deque[_Closure]:
        with self._lock:
            due, self.waiting = self.waiting, deque()
        return due

    def start(self, closure: _Closure) -> None:
        if closure.marker and closure.marker.is_undone():
            return  # Eager would have raised before adding it.
        if closure.is_async:
            self.runner.submit(closure.call, closure.marker)
        else:
            closure.call()

    def next_async_error(self) -> RuntimeError:
        cause = self.runner.errors.popleft()
        error = RuntimeError(f"an async step closure failed: {cause!r}")
        error.__cause__ = cause
        return error


_by_device: dict[int, _DeviceClosures] = {}


def add_step_closure(
    closure: Callable[..., object], args: Iterable[object] = (), run_async: bool = False
) -> None:
    """Calls `closure(*args)` once, after the default device's next step end, or else at exit.

    Closures run in the order added. With `run_async` they run on a background thread, where
    tensors have the values of that step end. An exception there is raised as a `RuntimeError` by a
    later step end that has async closures, or at exit. A closure is dropped once an op that came
    before it in its step is known to have failed.
    """
    index = engine.default_device()
    has_own_step = index in engine.started_devices() and not is_async_thread()
    add(index, partial(closure, *args), run_async, engine.mark(index) if has_own_step else None)


def add(
    index: int,
    call: Callable[[], object],
    run_async: bool = False,
    marker: "engine.Update | None" = None,
) -> None:
    """Puts a call off until the next step end of the device with this index."""
    closures = _by_device.get(index) or _by_device.setdefault(index, _DeviceClosures(index))
    closures.add(_Closure(call, run_async, marker))


def run(device_index: int) -> None:
    """Runs the closures that were added since the device's last step end."""
    if closures := _by_device.get(device_index):
        closures.run()


def device_indices() -> list[int]:
    """The devices that have been given closures."""
    return list(_by_device)


def is_async_thread() -> bool:
    return any(closures.runner.is_current_thread() for closures in list(_by_device.values()))


def wait_for_async() -> None:
    for closures in list(_by_device.values()):
        closures.runner.wait()


def are_waiting(device_index: int) -> bool:
    return device_index in _by_device and bool(_by_device[device_index].waiting)


def finish(device_index: int, runs_waiting: bool) -> list[Exception]:
    """Runs or drops the waiting closures, and waits for the async ones. Returns their failures."""
    closures, errors = _by_device.get(device_index), list[Exception]()
    if closures is None:
        return errors
    for closure in closures.take():
        try:
            if runs_waiting:
                closures.start(closure)
        except Exception as error:
            errors.append(error)
    closures.runner.wait()
    while closures.runner.errors:
        errors.append(closures.next_async_error())
    return errors


# A forked child has no runner threads, and must not repeat its parent's closures.
os.register_at_fork(after_in_child=_by_device.clear)
