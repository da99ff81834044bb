"""Each device's stream of random numbers. Its whole state is one integer."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from markstep._runtime.devices import DeviceLike, index_of
from markstep._runtime.native import engine

# PyTorch's seeds may be negative or fill 64 bits, while a state must fit an int64 tensor.
_STATE_MASK = 2**63 - 1
# The distance between the seeds of neighbouring devices. The engine's generators use the same.
_SEED_STRIDE = 0x9E3779B97F4A7C15


def seed_for_device(seed: int, index: int) -> int:
    """Derives a device's seed from a common one, so that replicas draw different numbers."""
    return int(seed) + index * _SEED_STRIDE


def get_rng_state(device: DeviceLike = None) -> int:
    """Returns the state from which `set_rng_state` resumes the device's stream exactly."""
    return engine.rng_state(index_of(device))


def set_rng_state(seed: int, device: DeviceLike = None) -> None:
    """Restarts the device's stream from a seed, or from a result of `get_rng_state`."""
    engine.set_rng_state(index_of(device), int(seed) & _STATE_MASK)


def manual_seed(seed: int, device: DeviceLike = None) -> None:
    """Seeds one device. `torch.manual_seed` seeds all of them, and the CPU."""
    set_rng_state(seed, device)
    if engine.follows_host():
        torch.default_generator.manual_seed(int(seed) & _STATE_MASK)


@contextmanager
def fork_rng(device: DeviceLike = None, enabled: bool = True) -> Iterator[None]:
    """Puts the device's stream back, on exit, to where it was on entry."""
    if not enabled:
        yield
        return
    index = index_of(device)
    state = get_rng_state(index)
    try:
        yield
    finally:
        set_rng_state(state, index)
