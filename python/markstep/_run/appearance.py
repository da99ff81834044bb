"""Shows the script its device tensors as the CPU tensors that it believes them to be.

A script that saw `xla` could fail a check of its own, or take a library's path for TPUs. PyTorch's
code and ours must see the real device, so each answer depends on the module that asks.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from markstep._run import moving
from markstep._run.sides import is_on_device
from markstep._run.wrapping import hide_wrappers, transparent, wrap
from markstep._runtime.dispatch_modes import hide_from_dynamo
from markstep._runtime.host_memory import alias_on_host
from markstep._runtime.storages import has_device_storage

_CPU = torch.device("cpu")
# safetensors copies a tensor to the host if it says that it is elsewhere, and then takes a pointer.
_INFORMED_PACKAGES = ("torch", "markstep", "torch_xla", "safetensors")
# These parts of PyTorch compare or move tensors on the script's behalf.
_ACTING_FOR_THE_SCRIPT = ("torch.testing", "torch.nn.modules.module")
_ABSENT = object()

# What `Tensor` itself held under each name that is masked now.
_replaced: dict[str, Any] = {}
# The host memory behind each pointer that the script was given.
_pointed_at = WeakTensorKeyDictionary()


def enable() -> None:
    if _replaced:
        return
    _wrap_printing()
    masks: dict[str, _Mask] = {name: _Property(name, value) for name, value in _VALUES.items()}
    masks |= {name: _Method(name, method) for name, method in _METHODS.items()}
    for name, mask in masks.items():
        _replaced[name] = vars(Tensor).get(name, _ABSENT)
        setattr(Tensor, name, mask)


def disable() -> None:
    while _replaced:
        name, earlier = _replaced.popitem()
        if earlier is _ABSENT:
            delattr(Tensor, name)
        else:
            setattr(Tensor, name, earlier)


@functools.cache
def _is_script(module_name: object) -> bool:
    name = str(module_name)
    is_informed = name.partition(".")[0] in _INFORMED_PACKAGES
    return not is_informed or name.startswith(_ACTING_FOR_THE_SCRIPT)


class _Mask:
    """A descriptor that gives PyTorch's own attribute on the class.

    `__torch_function__` overrides compare against that one.
    """

    def __init__(self, name: str, replacement: Any) -> None:
        unmasked = next(vars(each)[name] for each in Tensor.__mro__ if name in vars(each))
        self._get = unmasked.__get__
        self._replacement = replacement


class _Property(_Mask):
    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        if (
            tensor is not None
            and _is_script(sys._getframe(1).f_globals.get("__name__"))
            and is_on_device(tensor)
        ):
            return self._replacement
        return self._get(tensor, owner)

    def __set__(self, tensor: Tensor, value: object) -> None:
        self._get.__self__.__set__(tensor, value)


class _Method(_Mask):
    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        method = self._get(tensor, owner)
        if tensor is None or not _is_script(sys._getframe(1).f_globals.get("__name__")):
            return method
        return functools.partial(_call, self._replacement, method, tensor)


@transparent
def _call(replacement: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return replacement(*args, **kwargs)
    except BaseException as error:
        hide_wrappers(error)
        raise


def _side(tensor: Tensor) -> torch.device:
    """Where a conversion to "the CPU" leaves the tensor."""
    return tensor.device if is_on_device(tensor) else _CPU


def _names_cpu(value: object) -> bool:
    if isinstance(value, torch.device):
        return value.type == "cpu"
    return isinstance(value, str) and value.partition(":")[0] == "cpu"


def _is_cpu_tensor(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_cpu or is_on_device(value))


@transparent
def _to(method: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    if args and _is_cpu_tensor(args[0]):
        args = (_side(tensor), args[0].dtype, *args[1:])
    elif is_on_device(tensor):
        if args and _names_cpu(args[0]):
            args = (tensor.device, *args[1:])
        elif _names_cpu(kwargs.get("device")):
            kwargs["device"] = tensor.device
    return method(*args, **kwargs)


@transparent
def _cpu(method: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    if is_on_device(tensor):
        moving.take_results([tensor])
    if is_on_device(tensor) and not args:
        return tensor.to(tensor.device, **kwargs)
    return method(*args, **kwargs)


@transparent
def _type_as(method: Callable[..., Any], tensor: Tensor, other: Any) -> Any:
    if _is_cpu_tensor(tensor) and _is_cpu_tensor(other):
        return tensor.to(other.dtype)
    return method(other)


@transparent
def _type(method: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not is_on_device(tensor):
        return method(*args, **kwargs)
    # PyTorch reads the arguments, for a tensor that has no elements to copy.
    result = torch.empty(0, dtype=tensor.dtype, device="cpu").type(*args, **kwargs)
    if isinstance(result, str):
        return result
    return tensor.to(result.dtype) if result.is_cpu else method(*args, **kwargs)


def _get_device(method: Callable[..., Any], tensor: Tensor) -> Any:
    return -1 if is_on_device(tensor) else method()


def _is_shared(method: Callable[..., Any], tensor: Tensor) -> Any:
    return False if is_on_device(tensor) else method()


def _data_ptr(method: Callable[..., Any], tensor: Tensor) -> Any:
    """Gives memory that can be read and written, for as long as the tensor lives."""
    if not has_device_storage(tensor):
        return method()
    _pointed_at[tensor] = alias = alias_on_host(tensor, fixes_size=False)
    return alias.data_ptr()


@transparent
def _numpy(method: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    if kwargs == {"force": True} and is_on_device(tensor):
        return tensor.detach().resolve_conj().resolve_neg().numpy(*args)
    return method(*args, **kwargs)


def _share_memory(method: Callable[..., Any], tensor: Tensor) -> Any:
    if is_on_device(tensor):
        moving.bring_home([tensor])
    return method()


_VALUES = {"device": _CPU, "is_cpu": True, "is_xla": False}
_METHODS: dict[str, Callable[..., Any]] = {
    "to": _to,
    "cpu": _cpu,
    "type_as": _type_as,
    "type": _type,
    "get_device": _get_device,
    "is_shared": _is_shared,
    "data_ptr": _data_ptr,
    "numpy": _numpy,
    "share_memory_": _share_memory,
}
for _function in (_Property.__get__, _Method.__get__, _call):
    hide_from_dynamo(_function, callees_too=True)


@functools.cache
def _wrap_printing() -> None:
    wrap(torch._tensor_str, "_add_suffixes", _add_suffixes)


def _add_suffixes(
    original: Callable[..., str], text: str, suffixes: list[str], *args: Any, **kwargs: Any
) -> str:
    if _replaced:
        suffixes = [each for each in suffixes if not each.startswith("device='xla")]
    return original(text, suffixes, *args, **kwargs)
