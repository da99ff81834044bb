"""Every change that markstep makes to PyTorch's Python code, which knows a fixed set of devices.

`install` makes them all. None may change what happens to the tensors of other devices.
"""

import torch

from markstep._torch import (
    backward,
    copying,
    data_loader,
    device_module,
    distributed,
    fake_tensors,
    global_settings,
    seeding,
    serialization,
    shared_memory,
    storage_methods,
    type_names,
)
from markstep._torch.optim import foreach, rollback, state_placement


def install() -> None:
    """Makes the changes, once per process."""
    if getattr(torch, "xla", None) is device_module:
        return
    torch._register_device_module("xla", device_module)
    storage_methods.install()
    copying.install()
    serialization.install()
    shared_memory.install()
    global_settings.install()
    type_names.install()
    seeding.install()
    backward.install()
    fake_tensors.install()
    distributed.install()
    data_loader.install()
    foreach.install()
    state_placement.install()
    rollback.install()
