"""Has `copy.deepcopy` and pickling keep the storages that device tensors share.

PyTorch believes that `xla` tensors have no storages, and would copy each tensor by itself.
"""

import copy
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary
from torch.utils.hooks import warn_if_has_hooks

from markstep._runtime.storages import flat_tensor, has_device_storage, view_like
from markstep._torch.patching import wrap


def install() -> None:
    wrap(Tensor, "__deepcopy__", _deep_copy)
    wrap(Tensor, "_reduce_ex_internal", _reduce)


def _deep_copy(original: Callable[..., Tensor], tensor: Tensor, memo: dict[Any, Any]) -> Tensor:
    # A `__torch_function__` gets the call first, and then comes back here.
    if id(tensor) in memo or has_torch_function_unary(tensor) or not has_device_storage(tensor):
        return original(tensor, memo)
    with torch.no_grad():
        clone = tensor.new_empty(0)
        # PyTorch refuses these, or gives them a storage of their own on the CPU too.
        if (
            not tensor.is_leaf
            or type(clone) is not type(tensor)
            or tensor.is_conj()
            or tensor.is_neg()
        ):
            return original(tensor, memo)
        storage = _copied_storage(tensor, memo)
        clone.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    memo[id(tensor)] = clone.requires_grad_(tensor.requires_grad)
    if tensor.grad is not None:
        clone.grad = copy.deepcopy(tensor.grad, memo)
    # `object.__getstate__` gives the attributes, and with them any slots.
    state: Any = copy.deepcopy(object.__getstate__(tensor), memo)
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    vars(clone).update(attributes or {})
    for name, value in slots.items():
        setattr(clone, name, value)
    return clone


def _copied_storage(tensor: Tensor, memo: dict[Any, Any]) -> Any:
    storage = tensor.untyped_storage()
    copies = memo.setdefault("torch", {})  # Where PyTorch keeps the storages that it has copied.
    if storage._cdata not in copies:
        # A copy in the tensor's own shape can keep the layout that the back end chose for it.
        is_whole = tensor.is_contiguous() and tensor.nbytes == storage.nbytes()
        whole = view_like(tensor, storage) if is_whole else flat_tensor(storage, tensor.dtype)
        copies[storage._cdata] = whole.clone().untyped_storage()
    return copies[storage._cdata]


def _reduce(original: Callable[..., Any], tensor: Tensor, protocol: int) -> Any:
    """Gives the form that a GPU's tensors have, which any `map_location` can move."""
    if not has_device_storage(tensor):
        return original(tensor, protocol)
    warn_if_has_hooks(tensor)  # type: ignore[no-untyped-call, unused-ignore]
    hooks: OrderedDict[int, Any] = OrderedDict()
    shape = tuple(tensor.shape)
    view = (tensor.storage_offset(), shape, tensor.stride(), tensor.requires_grad, hooks)
    flags = torch._utils.get_tensor_metadata(tensor)  # type: ignore[no-untyped-call, unused-ignore]
    extras = (flags,) if flags else ()
    if tensor.dtype in torch.storage._new_dtypes():
        storage = tensor.untyped_storage()
        return torch._utils._rebuild_tensor_v3, (storage, *view, tensor.dtype, *extras)
    typed = tensor._typed_storage()  # type: ignore[no-untyped-call, unused-ignore]
    return torch._utils._rebuild_tensor_v2, (typed, *view, *extras)
