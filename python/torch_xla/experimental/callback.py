"""Tells a script that a tensor has been computed, without making it wait."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

import torch

from markstep._runtime import completion
from markstep._runtime.closures import step_closures
from markstep._runtime.devices import index_of

__all__ = ["on_ready_callback", "on_ready_event"]


def on_ready_callback(tensor: torch.Tensor, callback: Callable[[torch.Tensor], object]) -> None:
    """Submits the pending work, and calls `callback(tensor)`, on any thread, once it is done."""
    index = index_of(tensor.device)

    def notify(finished: Future[float]) -> None:
        if finished.exception():
            step_closures.add(index, finished.result)  # The next step end raises it.
        callback(tensor)

    completion.submit_and_watch(index).add_done_callback(notify)


def on_ready_event(tensor: torch.Tensor) -> threading.Event:
    """Submits the pending work, and returns an event that is set once it is done."""
    event = threading.Event()
    on_ready_callback(tensor, lambda _: event.set())
    return event
