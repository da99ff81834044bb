"""Tells which tensors have a storage of their own, and makes tensors that view a storage."""

from typing import Any

import torch
from torch import Tensor, UntypedStorage


def is_on_device(storage: Any) -> bool:
    return bool(storage.device.type == "xla")


def has_own_storage(tensor: Tensor) -> bool:
    """Whether its storage holds its values, unlike that of a fake, wrapper or sparse tensor."""
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return False
    with torch._C.DisableTorchFunction():
        is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
        return is_dense and torch._C._has_storage(tensor)


def has_device_storage(tensor: Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return tensor.device.type == "xla" and has_own_storage(tensor)


def flat_tensor(storage: UntypedStorage, dtype: torch.dtype = torch.uint8) -> Tensor:
    """Returns a tensor that covers the whole storage. It is of bytes if `dtype` does not fit."""
    if storage.nbytes() % dtype.itemsize:
        dtype = torch.uint8
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)


def view_like(tensor: Tensor, storage: UntypedStorage) -> Tensor:
    """A plain tensor that reads `storage` as `tensor` reads its own."""
    view = torch.empty(0, dtype=tensor.dtype, device=storage.device)
    view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(view, tensor.is_conj())
    torch._C._set_neg(view, tensor.is_neg())
    return view
