"""Runs a device's asynchronous step closures, in order, each on the values of its own step."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from markstep._runtime.closures import reachable_tensors
from markstep._runtime.closures.snapshot import Snapshot
from markstep._runtime.native import engine

# Waiting closures keep their tensors alive, so slow ones must hold the training loop back.
_MOST_WAITING = 100
_MOST_HELD_BYTES = 256 << 20
_SMALL_TASK_BYTES = _MOST_HELD_BYTES // _MOST_WAITING
# Beyond this much of the host's tensors, waiting for the closure is cheaper than copying them.
_MOST_COPIED_BYTES = 64 << 20


class _Task(NamedTuple):
    call: Callable[[], object]
    snapshot: Snapshot | None
    marker: "engine.Update | None"

    @property
    def held_bytes(self) -> int:
        return self.snapshot.total_bytes if self.snapshot else 0


class AsyncRunner:
    """A queue of closures, whose thread starts on first use. The flush at exit waits for it."""

    def __init__(self, device_index: int) -> None:
        self.errors: deque[BaseException] = deque()
        self._device_index = device_index
        self._thread: threading.Thread | None = None
        self._tasks: deque[_Task] = deque()  # The first is running.
        self._changed = threading.Condition()
        self._snapshots: set[Snapshot] = set()

    def is_current_thread(self) -> bool:
        return self._thread is threading.current_thread()

    def submit(self, call: Callable[[], object], marker: "engine.Update | None" = None) -> None:
        """Queues `call`, with a snapshot of the tensors that it can reach.

        If the snapshot would cost too much, this waits until the call has run. The call is dropped
        if its step fails before `marker`.
        """
        tensors = reachable_tensors.tensors_of(call)
        snapshot = Snapshot(tensors, self._snapshots) if tensors else None
        if tensors is None or (snapshot and snapshot.copied_bytes > _MOST_COPIED_BYTES):
            self._enqueue(_Task(call, None, marker))
            self.wait()
        else:
            self._enqueue(_Task(call, snapshot, marker))

    def wait(self) -> None:
        """Returns once all that was submitted has run."""
        with self._changed:
            self._changed.wait_for(lambda: not self._tasks)

    def _enqueue(self, task: _Task) -> None:
        if not self._has_thread():
            return self._run(task._replace(snapshot=None))
        with self._changed:
            self._changed.wait_for(lambda: self._has_room_for(task))
        if task.snapshot:
            task.snapshot.take()
        with self._changed:
            self._tasks.append(task)
            self._changed.notify_all()

    def _has_room_for(self, task: _Task) -> bool:
        if len(self._tasks) >= _MOST_WAITING:
            return False
        if task.held_bytes <= _SMALL_TASK_BYTES:
            return True
        large = sum(each.held_bytes for each in self._tasks if each.held_bytes > _SMALL_TASK_BYTES)
        return large == 0 or large + task.held_bytes <= _MOST_HELD_BYTES

    def _has_thread(self) -> bool:
        if self._thread is None:
            thread = threading.Thread(target=self._serve, name="markstep-closures", daemon=True)
            with contextlib.suppress(RuntimeError):  # At a limit of threads, or during exit.
                thread.start()
                self._thread = thread
        return self._thread is not None

    def _serve(self) -> None:
        engine.set_default_device(self._device_index)
        engine.mark_background_thread()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._tasks)
            self._run(self._tasks[0])
            with self._changed:
                self._tasks.popleft()
                self._changed.notify_all()

    def _run(self, task: _Task) -> None:
        try:
            with task.snapshot.reading() if task.snapshot else contextlib.nullcontext():
                if task.marker:
                    task.marker.wait_for_checks()
                if not (task.marker and task.marker.is_undone()):
                    task.call()
        except BaseException as error:
            self.errors.append(error)
