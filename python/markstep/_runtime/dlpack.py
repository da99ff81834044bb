"""Shares memory with other libraries. The device's memory is the CPU's, so that is what they see.

An op that writes a shared tensor waits for its result, and one that reads it first takes the
host's writes.
"""

from typing import Any

import torch
import torch.utils.dlpack

from markstep._runtime.host_memory import alias_on_host
from markstep._runtime.native import engine


def to_dlpack(xla_tensor: torch.Tensor) -> Any:
    """A DLPack capsule of the tensor's memory, once its value is computed."""
    return torch._C._to_dlpack(alias_on_host(xla_tensor))


def from_dlpack(ext_tensor: Any) -> torch.Tensor:
    """A tensor on the default device, on the memory of a capsule or of any DLPack producer."""
    if isinstance(ext_tensor, torch.Tensor) and ext_tensor.device.type == "xla":
        return ext_tensor.detach()
    on_host = torch.utils.dlpack.from_dlpack(ext_tensor)
    shared: torch.Tensor = torch.ops.markstep._share_with_device(on_host, engine.default_device())
    return shared
