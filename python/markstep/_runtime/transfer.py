"""Copies nested structures to a device and back."""

from typing import Any

import torch

from markstep._runtime.devices import DeviceLike, index_of
from markstep._runtime.nested import is_device_tensor, map_selected, map_tensors


def send_cpu_data_to_device(datas: Any, device: DeviceLike, input_sharding: object = None) -> Any:
    """Returns a copy of a nested structure with its tensors on `device`.

    A bare tensor comes back in a list.
    """
    refuse_sharding(input_sharding)
    return to_device([datas] if isinstance(datas, torch.Tensor) else datas, index_of(device))


def to_device(data: Any, device_index: int) -> Any:
    """Returns a copy of `data` with its tensors on the device. Safe on any thread."""
    device = torch.device("xla", device_index)
    return map_tensors(lambda tensor: tensor.to(device), data)


def to_host(data: Any) -> Any:
    """Returns a copy of `data` with its device tensors on the CPU, detached."""
    return map_selected(
        is_device_tensor, lambda tensor: tensor.detach().cpu(), data, keep_tuples=True
    )


def refuse_sharding(input_sharding: object) -> None:
    """Ignoring a sharding would leave the caller believing that the data was split."""
    if input_sharding is not None:
        raise NotImplementedError("input_sharding is not supported: a tensor lives on one device")
