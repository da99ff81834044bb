"""Every change that markstep makes to PyTorch's Python code, which knows a fixed set of devices.

`install` makes them all. None may change what happens to the tensors of other devices.
"""

import torch


def install() -> None:
    """Makes the changes, once per process."""
    # These start all of markstep, which the back end for the host's tensors in `dynamo` must not.
    from markstep._torch import (
        backward,
        checkpointing,
        copying,
        cuda_autocast,
        data_loader,
        default_backend,
        device_mesh,
        device_module,
        distributed,
        fake_tensors,
        global_settings,
        guard_text,
        numpy_arrays,
        seeding,
        serialization,
        shared_memory,
        sparse_tensors,
        step_marks,
        storage_methods,
        type_names,
    )
    from markstep._torch.optim import adam, foreach, rollback, sparse_updates, state_placement

    if getattr(torch, "xla", None) is device_module:
        return
    torch._register_device_module("xla", device_module)
    storage_methods.install()
    copying.install()
    serialization.install()
    shared_memory.install()
    numpy_arrays.install()
    global_settings.install()
    type_names.install()
    sparse_tensors.install()
    seeding.install()
    backward.install()
    checkpointing.install()
    cuda_autocast.install()
    fake_tensors.install()
    guard_text.install()
    default_backend.install()
    distributed.install()
    device_mesh.install()
    data_loader.install()
    step_marks.install()
    foreach.install()
    adam.install()
    sparse_updates.install()
    state_placement.install()
    rollback.install()
