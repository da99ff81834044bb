"""Lets NumPy and DLPack take device tensors, and share their memory as they do a CPU tensor's.

PyTorch's own method runs on an alias on the host, so its checks and errors are eager's.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary

from markstep._runtime.host_memory import alias_on_host
from markstep._runtime.storages import has_device_storage
from markstep._torch.patching import wrap


def install() -> None:
    wrap(Tensor, "numpy", _numpy)  # `__array__` calls it, and so `np.asarray` does.
    wrap(Tensor, "__array_wrap__", _array_wrap)
    wrap(Tensor, "__dlpack__", _call_on_host)
    wrap(Tensor, "__dlpack_device__", _dlpack_device)
    for module in (torch, torch.utils.dlpack):
        wrap(module, "to_dlpack", _call_on_host)


def _is_ours(tensor: Any) -> bool:
    # PyTorch's method hands a subclass or a mode its turn, which then comes back here.
    if not isinstance(tensor, Tensor) or has_torch_function_unary(tensor):
        return False
    return not tensor.is_cpu and has_device_storage(tensor)


def _call_on_host(original: Callable[..., Any], tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _is_ours(tensor):
        tensor = alias_on_host(tensor).requires_grad_(tensor.requires_grad)
    return original(tensor, *args, **kwargs)


def _numpy(original: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    # PyTorch defines a forced array as that of `tensor.cpu()`, which is a copy.
    if kwargs.get("force"):
        return original(tensor, *args, **kwargs)
    return _call_on_host(original, tensor, *args, **kwargs)


def _array_wrap(original: Callable[..., Any], tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """Puts the result of `np.sin(tensor)` or `tensor * array` where the tensor is."""
    result = original(tensor, *args, **kwargs)
    return result.to(tensor.device) if _is_ours(tensor) else result


def _dlpack_device(original: Callable[..., Any], tensor: Any) -> Any:
    return original(torch.empty(0, device="cpu") if _is_ours(tensor) else tensor)
