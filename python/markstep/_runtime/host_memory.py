"""Gives the host a device tensor's memory."""

import torch
from torch import Tensor


def alias_on_host(tensor: Tensor, fixes_size: bool = True) -> Tensor:
    alias: Tensor = torch.ops.markstep._share_with_host(tensor.detach())
    return alias


def is_shared_with_host(tensor: Tensor) -> bool:
    return not tensor.untyped_storage().resizable()
