"""One pass over a source of batches, read and copied to the devices ahead of their consumers."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from torch_xla._native import engine
from torch_xla._profiler import event_log
from torch_xla._transfer import to_device

# Closing waits for the batch being read, since the next pass may use the same worker processes.
# It gives up after this long, since a source may block for ever.
_CLOSE_TIMEOUT_SECONDS = 5.0
# A device whose consumer takes nothing for this long stops holding back one that has run dry.
# The first may well be waiting for the second, in a collective or on the same thread.
_PATIENCE_SECONDS = 0.5

WAIT_COUNTER = "LoaderWaitMicroseconds"
_THREAD_NAME = "markstep-loader"


def is_prefetching_thread() -> bool:
    return threading.current_thread().name == _THREAD_NAME


@contextmanager
def _timed(name: str) -> Iterator[None]:
    scope = engine.Scope(name)
    yield
    scope.end("loader", "")
    event_log.keep_thread_name()


class Prefetcher:
    """Deals batches to devices in turn from a thread, keeping at most `depth` ready for each.

    A last round that cannot serve every device is dropped, so that all take equally many steps.
    """

    def __init__(self, batches: Iterator[Any], device_indices: Sequence[int], depth: int) -> None:
        self._depth = depth
        self._ready: dict[int, deque[Any]] = {index: deque() for index in device_indices}
        self._changed = threading.Condition()
        self._ended = False
        self._error: BaseException | None = None
        self._finished_devices: set[int] = set()
        self._idle_devices: set[int] = set()
        self._starved_devices: set[int] = set()
        self._process_id = os.getpid()
        self._thread = threading.Thread(
            target=self._read, args=(batches,), name=_THREAD_NAME, daemon=True
        )

    def start(self) -> None:
        """Starts reading, unless it has."""
        if self._thread.ident is None:
            self._thread.start()

    def take(self, device_index: int) -> Any:
        """Returns the device's next batch.

        After the last one, raises the source's exception if it had one, or else `StopIteration`.
        """
        ready = self._ready[device_index]
        with self._changed:
            self._idle_devices.discard(device_index)
            if not ready and not self._ended:
                self._wait_for_batch(device_index)
            if ready:
                self._changed.notify_all()
                return ready.popleft()
            already_told = device_index in self._finished_devices
            self._finished_devices.add(device_index)
        if self._error is None or already_told:
            raise StopIteration
        raise self._error

    def is_finished(self, device_index: int) -> bool:
        """Whether the device's consumer has seen the end of the pass."""
        return device_index in self._finished_devices

    def abandon(self, device_index: int) -> None:
        """Drops the device's share from now on, so that the others can go on without it."""
        with self._changed:
            self._finished_devices.add(device_index)
            self._ready[device_index].clear()
            self._ended |= self._finished_devices == self._ready.keys()
            self._changed.notify_all()

    def close(self) -> None:
        """Ends the pass early, dropping the batches that are ready."""
        if os.getpid() != self._process_id:
            return  # A forked child has no thread, and may have inherited the lock while held.
        with self._changed:
            self._ended = True
            for ready in self._ready.values():
                ready.clear()
            self._changed.notify_all()
        # Garbage collection runs on any thread.
        if self._thread.ident not in (None, threading.get_ident()):
            self._thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _wait_for_batch(self, device_index: int) -> None:
        start, scope = time.perf_counter(), engine.Scope("device loader")
        self._starved_devices.add(device_index)
        self._changed.notify_all()
        try:
            self._changed.wait_for(lambda: self._ready[device_index] or self._ended)
        finally:
            self._starved_devices.discard(device_index)
        scope.end("loader wait", "")
        engine.add_to_counter(WAIT_COUNTER, round(1e6 * (time.perf_counter() - start)))

    def _read(self, batches: Iterator[Any]) -> None:
        try:
            while self._wait_for_room() and self._deal_round(batches):
                pass
        except BaseException as error:
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _wait_for_room(self) -> bool:
        """Returns false if the pass was closed instead."""
        with self._changed:
            while not self._ended and (full := self._full_devices()):
                if not self._changed.wait(_PATIENCE_SECONDS if self._starved_devices else None):
                    self._idle_devices |= full
            return not self._ended

    def _full_devices(self) -> set[int]:
        full = {index for index, ready in self._ready.items() if len(ready) >= self._depth}
        return full - self._idle_devices if self._starved_devices else full

    def _deal_round(self, batches: Iterator[Any]) -> bool:
        """Returns false if the pass is over."""
        with _timed("read batch"):
            on_host = list(islice(batches, len(self._ready)))
        if len(on_host) < len(self._ready):
            return False
        with _timed("copy batch"):
            moved = {
                index: to_device(batch, index)
                for index, batch in zip(self._ready, on_host, strict=True)
            }
        with self._changed:
            if self._ended:
                return False
            for index, batch in moved.items():
                if index not in self._finished_devices:
                    self._ready[index].append(batch)
            self._changed.notify_all()
        return True
