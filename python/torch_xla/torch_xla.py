"""The functions that PyTorch/XLA has at its top level."""

from typing import Any

from markstep import compile, device, launch, manual_seed
from markstep._runtime.devices import device_count, devices, real_devices
from markstep._runtime.native import engine
from markstep._runtime.step import end_step

__all__ = [
    "compile",
    "device",
    "device_count",
    "devices",
    "launch",
    "manual_seed",
    "real_devices",
    "step",
    "sync",
]


def sync(wait: bool = False, reset_scope: bool = True) -> None:
    """Ends the step: submits the default device's pending work, then runs the step closures.

    Returns before the work is done, unless `wait` is set. `reset_scope` has no effect.
    """
    end_step(engine.default_device(), wait)


def step() -> Any:
    """`compile()` as a context."""
    return compile()
