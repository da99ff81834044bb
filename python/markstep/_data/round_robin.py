"""Reads one pass over a source of batches, and hands them to one or more devices in turn.

A batch is read when a loop asks for it, on that loop's thread. The loop has just submitted its last
step, so the device computes while the source loads. Reading further ahead on another thread would
change the program. The source would compete with the loop for the host's random generators, and
would be ahead of the loop when that breaks off or saves the source's state.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from markstep._distributed import replicas
from markstep._runtime.native import engine
from markstep._runtime.nested import map_selected
from markstep._runtime.transfer import to_device

# A full queue blocks reading for all devices, but only for this long. Its loop may be waiting for a
# device whose queue is empty, in a collective or on the same thread.
_IDLE_TIMEOUT_SECONDS = 0.5

WAIT_COUNTER = "LoaderWaitMicroseconds"

_this_thread = threading.local()


def is_reading() -> bool:
    """Whether the calling thread is inside a device loader, which is timing it already."""
    return getattr(_this_thread, "is_reading", False)


@dataclass
class _SourceError:
    error: Exception


@dataclass
class _DeviceQueue:
    """The batches that wait for one device."""

    ready: deque[Any] = field(default_factory=deque)
    # Its batch of an incomplete last round, if it has one.
    remainder: list[Any] = field(default_factory=list)
    got_remainder: bool = False
    # How many collectives its replica had started when the loop asked for its first batch.
    earlier_collectives: int | None = None
    is_idle: bool = False
    has_failed: bool = False
    is_finished: bool = False


class RoundRobinReader:
    """Reads a round at a time: one batch for each device. A device's queue holds `depth` batches.

    An incomplete last round is dropped if the pass has had collectives, since the replicas must
    then take equally many steps.
    """

    def __init__(self, batches: Iterator[Any], device_indices: Sequence[int], depth: int) -> None:
        self._batches: Iterator[Any] | None = batches
        self._depth = depth
        self._queues = {index: _DeviceQueue() for index in device_indices}
        self._round: list[Any] = []
        self._changed = threading.Condition()
        self._has_reader = False

    def take(self, device_index: int) -> Any:
        """Returns the device's next batch, or raises what the source did."""
        queue = self._queues[device_index]
        if queue.earlier_collectives is None:
            queue.earlier_collectives = replicas.collective_count(device_index)
        queue.is_idle = False
        if not queue.ready and self._batches is not None:
            self._fill_timed(queue)
        with self._changed:
            self._changed.notify_all()
            if queue.ready:
                batch = queue.ready.popleft()
            elif queue.remainder and (
                replicas.collective_count(device_index) == queue.earlier_collectives
            ):
                batch, queue.got_remainder = queue.remainder.pop(), True
            else:
                self.abandon(device_index)
                raise StopIteration
        queue.has_failed = isinstance(batch, _SourceError)
        if queue.has_failed:
            raise batch.error
        return batch

    def is_finished(self, device_index: int) -> bool:
        """Whether the device's loop has seen the end of the pass."""
        return self._queues[device_index].is_finished

    def has_failed(self, device_index: int) -> bool:
        """Whether the last thing that the device's loop got was an exception of the source's."""
        return self._queues[device_index].has_failed

    def got_remainder(self, device_index: int) -> bool:
        """Whether the device's loop has had a batch of an incomplete round."""
        return self._queues[device_index].got_remainder

    def abandon(self, device_index: int) -> None:
        """Drops the device's batches from now on, so that the others can go on without it."""
        with self._changed:
            queue = self._queues[device_index]
            queue.is_finished = True
            queue.ready.clear()
            queue.remainder.clear()
            self._changed.notify_all()

    def close(self) -> None:
        """Ends the pass early, dropping the batches that are ready. Safe on any thread."""
        with self._changed:
            self._batches = None
            for queue in self._queues.values():
                queue.ready.clear()
                queue.remainder.clear()
            self._changed.notify_all()

    def _fill_timed(self, queue: _DeviceQueue) -> None:
        start, scope = time.perf_counter(), engine.Scope("device loader")
        was_reading, _this_thread.is_reading = is_reading(), True
        try:
            self._fill(queue)
        finally:
            _this_thread.is_reading = was_reading
        if not was_reading:
            scope.end("loader wait", "")
            engine.add_to_counter(WAIT_COUNTER, round(1e6 * (time.perf_counter() - start)))

    def _fill(self, queue: _DeviceQueue) -> None:
        """Reads the next round, unless another device's loop does so first."""
        with self._changed:
            while not queue.ready and self._batches is not None:
                if self._has_reader:
                    self._changed.wait()
                elif not (full := self._full_queues()):
                    break
                elif not self._changed.wait(_IDLE_TIMEOUT_SECONDS):
                    for other in full:
                        other.is_idle = True
            if queue.ready or self._batches is None:
                return
            batches, self._has_reader = self._batches, True
        try:
            self._read_round(batches)
        finally:
            with self._changed:
                self._has_reader = False
                self._changed.notify_all()

    def _full_queues(self) -> list[_DeviceQueue]:
        queues = self._queues.values()
        return [each for each in queues if len(each.ready) >= self._depth and not each.is_idle]

    def _read_round(self, batches: Iterator[Any]) -> None:
        # An exception leaves the round as it is, for a loop that catches it and asks again.
        move = to_device if len(self._queues) == 1 else _copy_to_device
        try:
            for index in list(self._queues)[len(self._round) :]:
                self._round.append(move(next(batches), index))
        except StopIteration:
            self._enqueue(self._round, is_complete=False)
        except Exception as error:
            self._enqueue([_SourceError(error)] * len(self._queues))
            return
        else:
            self._enqueue(self._round)
        self._round = []

    def _enqueue(self, batches: Sequence[Any], is_complete: bool = True) -> None:
        with self._changed:
            for queue, batch in zip(self._queues.values(), batches, strict=False):
                if self._batches is not None and not queue.is_finished:
                    (queue.ready if is_complete else queue.remainder).append(batch)
            if not is_complete:
                self._batches = None


def _copy_to_device(batch: Any, device_index: int) -> Any:
    """Moves a batch to the device, and copies its NumPy arrays too.

    The source may reuse its buffers for the next device's batch before this one has been used.
    """
    device = torch.device("xla", device_index)
    return map_selected(
        lambda value: isinstance(value, torch.Tensor | np.ndarray),
        lambda value: value.to(device, copy=True) if torch.is_tensor(value) else value.copy("K"),
        batch,
    )
