"""Gives the device the host's autocast and random state, while it runs one of the host's graphs.

Both are set for the calling thread alone, so the rest of the program sees no change.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.utils.checkpoint

from markstep._runtime.native import engine


@contextmanager
def following_host() -> Iterator[None]:
    was_following = engine.follow_host_on_thread(True)
    is_enabled, dtype = torch.is_autocast_enabled("xla"), torch.get_autocast_dtype("xla")
    follow_autocast()
    try:
        yield
    finally:
        torch.set_autocast_enabled("xla", is_enabled)
        torch.set_autocast_dtype("xla", dtype)
        engine.follow_host_on_thread(was_following)


def follow_autocast() -> None:
    torch.set_autocast_enabled("xla", torch.is_autocast_enabled("cpu"))
    torch.set_autocast_dtype("xla", torch.get_autocast_dtype("cpu"))


def checkpoint(subgraph: Callable[..., Any], *args: Any) -> Any:
    """Runs a checkpointed part, which the backward pass runs again in the same state."""

    # With no tensor among its arguments, PyTorch saves and restores the host's state.
    def run() -> Any:
        with following_host():
            return subgraph(*args)

    return torch.utils.checkpoint.checkpoint(run, use_reentrant=False)
