"""Runs a function as one replica per device, each on a thread."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C._distributed_c10d import HashStore

from markstep._distributed import cpu_affinity, replicas
from markstep._distributed.connection import Connection
from markstep._runtime import flush
from markstep._runtime.eager_mode import eager_mode_context, is_eager_mode
from markstep._runtime.native import engine


def run(
    function: Callable[[int], Any], device_indices: Sequence[int], on_failure: Callable[[], None]
) -> list[Any]:
    """Returns `function(ordinal)` of each replica, or raises the first exception among them.

    `on_failure` must make the replicas that are still running finish soon.
    """
    size = len(device_indices)
    store = HashStore()
    connections = [
        Connection(n, size, each, lambda: store) for n, each in enumerate(device_indices)
    ]
    for connection in connections:
        connection.store()  # From now on it can tell the others why it failed.
    results: list[Any] = [None] * size
    errors: list[BaseException] = []
    all_threads, grad_enabled = torch.get_num_threads(), torch.is_grad_enabled()
    is_eager = is_eager_mode()
    # Unlike `Thread.join`, waiting for an event is safe to interrupt.
    finished = [threading.Event() for _ in range(size)]

    def run_replica(ordinal: int) -> None:
        try:
            engine.set_default_device(device_indices[ordinal])
            torch.set_num_threads(max(1, min(all_threads, cpu_affinity.quota()) // size))
            torch.set_grad_enabled(grad_enabled)
            with eager_mode_context(is_eager):
                results[ordinal] = function(ordinal)
            flush.flush_devices([device_indices[ordinal]])
            connections[ordinal].leave("has already returned")
        except BaseException as error:
            errors.append(error)  # Before leaving, which makes the others raise too.
            connections[ordinal].fail(error)
            on_failure()
        finally:
            finished[ordinal].set()

    with replicas.replicated(connections):
        started = 0
        try:
            for ordinal in range(size):
                name = f"markstep-replica-{ordinal}"
                threading.Thread(None, run_replica, name, (ordinal,), daemon=True).start()
                started += 1
            _wait_for_all(finished)
        except BaseException:
            for connection in connections:
                connection.interrupt("was interrupted")
            on_failure()
            _wait_for_all(finished[:started])
            raise
        finally:
            torch.set_num_threads(all_threads)  # The replicas also set it for future threads.
    if errors:
        raise errors[0]
    return results


def _wait_for_all(events: Sequence[threading.Event]) -> None:
    for event in events:
        event.wait()
