"""Learns when a device's work is done, without making the recording thread wait."""

import os
import time
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from markstep._runtime.native import engine

_watchers: dict[int, ThreadPoolExecutor] = {}


def submit_and_watch(device_index: int) -> Future[float]:
    """Submits the pending work. The future gives the `perf_counter` time at which it was done.

    The engine raises a failure only once. If the future has it, the caller must pass it on.
    """
    # Jobs finish whole and in order, so this is ready just when all that came before it is.
    marker = torch.zeros((), device=torch.device("xla", device_index))
    engine.submit(device_index)
    if device_index not in _watchers:
        watcher = ThreadPoolExecutor(
            1, "markstep-watcher", engine.set_default_device, (device_index,)
        )
        _watchers.setdefault(device_index, watcher)
    return _watchers[device_index].submit(_time_when_ready, marker)


def wait_for_callbacks(device_index: int) -> None:
    """Returns once the device's futures are done, and their callbacks too."""
    if watcher := _watchers.pop(device_index, None):
        watcher.shutdown()


def _time_when_ready(marker: torch.Tensor) -> float:
    marker.cpu()
    return time.perf_counter()


os.register_at_fork(after_in_child=_watchers.clear)
