"""Gives the host a device tensor's memory, for NumPy and other libraries."""

import torch
from torch import Tensor


def alias_on_host(tensor: Tensor, fixes_size: bool = True) -> Tensor:
    """Returns a CPU tensor with the same strides, outside autograd, that shares writes both ways.

    While its memory is in use, an op that writes the device's tensor waits for its result. With
    `fixes_size` the device's storage can never grow again. Without it, growing ends the sharing.
    """
    alias: Tensor = torch.ops.markstep._alias_on_host.default(tensor, fixes_size)
    return alias


def is_shared_with_host(tensor: Tensor) -> bool:
    """Whether an alias, an array or another process still sees the device tensor's storage."""
    return bool(torch.ops.markstep._is_shared_with_host.default(tensor))
