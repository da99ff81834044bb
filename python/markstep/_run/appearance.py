"""Shows the script its device tensors as the CPU tensors that it believes them to be.

A script that saw `xla` could fail a check of its own, or take a library's path for TPUs. PyTorch's
code and ours must see the real device, so each answer depends on the module that asks.
"""

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor, TypedStorage, UntypedStorage
from torch.jit import _builtins
from torch.utils._device import _device_constructors
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakTensorKeyDictionary

from markstep._run import moving
from markstep._run.sides import is_on_device
from markstep._run.wrapping import transparent, wrap
from markstep._runtime.dispatch_modes import hide_from_dynamo
from markstep._runtime.host_memory import alias_on_host
from markstep._runtime.storages import has_device_storage
from markstep._torch.tracebacks import hide_wrappers

_CPU = torch.device("cpu")
# safetensors copies a tensor to the host if it says that it is elsewhere, and then takes a pointer.
_INFORMED_PACKAGES = ("torch", "markstep", "torch_xla", "safetensors")
# These parts of PyTorch compare or move tensors on the script's behalf.
_ACTING_FOR_THE_SCRIPT = ("torch.testing", "torch.nn.modules.module")
_ABSENT = object()

# What each class itself held under each name that is masked now.
_replaced: dict[tuple[type, str], Any] = {}
# The host memory behind each pointer that the script was given.
_pointed_at = WeakTensorKeyDictionary()


def enable() -> None:
    if _replaced:
        return
    _wrap_functions()
    masks: list[_Mask] = [_Property(Tensor, name, value) for name, value in _VALUES.items()]
    masks += [_Method(Tensor, name, method) for name, method in _METHODS.items()]
    masks += [_StorageDevice(kind, "device", _CPU) for kind in (UntypedStorage, TypedStorage)]
    for mask in masks:
        _replaced[mask.kind, mask.name] = vars(mask.kind).get(mask.name, _ABSENT)
        setattr(mask.kind, mask.name, mask)


def disable() -> None:
    while _replaced:
        (kind, name), earlier = _replaced.popitem()
        if earlier is _ABSENT:
            delattr(kind, name)
        else:
            setattr(kind, name, earlier)


@functools.cache
def _is_script(module_name: object) -> bool:
    name = str(module_name)
    is_informed = name.partition(".")[0] in _INFORMED_PACKAGES
    return not is_informed or name.startswith(_ACTING_FOR_THE_SCRIPT)


class _Mask:
    """A descriptor that gives PyTorch's own attribute on the class.

    `__torch_function__` overrides compare against that one.
    """

    def __init__(self, kind: type, name: str, replacement: Any) -> None:
        self.kind, self.name = kind, name
        unmasked = next(vars(each)[name] for each in kind.__mro__ if name in vars(each))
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


class _StorageDevice(_Mask):
    def __get__(self, storage: object, owner: type | None = None) -> Any:
        device = self._get(storage, owner)
        is_ours = storage is not None and device.type == "xla"
        return (
            _CPU if is_ours and _is_script(sys._getframe(1).f_globals.get("__name__")) else device
        )


class _Method(_Mask):
    def __init__(self, kind: type, name: str, replacement: Any) -> None:
        super().__init__(kind, name, replacement)

        @functools.wraps(self._get(None, kind))
        @transparent
        def call(tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return replacement(self._get(tensor, type(tensor)), tensor, *args, **kwargs)
            except BaseException as error:
                hide_wrappers(error)
                raise

        hide_from_dynamo(call, callees_too=True)
        self._call = call

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        if tensor is None or not _is_script(sys._getframe(1).f_globals.get("__name__")):
            return self._get(tensor, owner)
        return MethodType(self._call, tensor)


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
def _to(method: Callable[..., Any], tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    if not args and "tensor" in kwargs:
        args = (kwargs.pop("tensor"),)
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


@transparent
def _call_on_host(method: Callable[..., Any], tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    """Serves the methods that call a Python function for each element."""
    args, kwargs = tree_map_only(Tensor, _host_alias, ((tensor, *args), kwargs))
    getattr(Tensor, method.__name__)(*args, **kwargs)
    return tensor


def _host_alias(tensor: Tensor) -> Tensor:
    if not has_device_storage(tensor):
        return tensor
    return alias_on_host(tensor, fixes_size=False).requires_grad_(tensor.requires_grad)


@transparent
def _pin_memory(method: Callable[..., Any], tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    return (tensor.to(_CPU).pin_memory if is_on_device(tensor) else method)(*args, **kwargs)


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
    "pin_memory": _pin_memory,
    **dict.fromkeys(("apply_", "map_", "map2_"), _call_on_host),
}
for _function in (_Property.__get__, _StorageDevice.__get__, _Method.__get__):
    hide_from_dynamo(_function, callees_too=True)


@functools.cache
def _wrap_functions() -> None:
    wrap(torch._tensor_str, "_add_suffixes", _add_suffixes)
    # PyTorch fills these two tables on their first use, and they must list its own functions.
    _device_constructors()
    _builtins._get_builtin_table()  # type: ignore[no-untyped-call, unused-ignore]
    for name in ("as_tensor", "asarray"):
        wrap(torch, name, _convert)
        _builtins._register_builtin(getattr(torch, name), f"aten::{name}")


@transparent
def _convert(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A tensor that is asked for on the CPU is there already, so the result shares its memory."""
    if (
        not torch.compiler.is_compiling()
        and _replaced
        and args
        and isinstance(args[0], Tensor)
        and is_on_device(args[0])
        and _is_script(sys._getframe(2).f_globals.get("__name__"))
        and _names_cpu(kwargs.get("device") or torch.get_default_device())
    ):
        kwargs["device"] = args[0].device
    return original(*args, **kwargs)


def _add_suffixes(
    original: Callable[..., str], text: str, suffixes: list[str], *args: Any, **kwargs: Any
) -> str:
    if _replaced:
        suffixes = [each for each in suffixes if not each.startswith("device='xla")]
    return original(text, suffixes, *args, **kwargs)
