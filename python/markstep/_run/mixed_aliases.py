"""Covers the older ways of making an alias of a tensor, in which PyTorch compares devices.

The alias must share the tensor's memory, so it is on that tensor's side.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from markstep._run.mixed_gradients import is_across
from markstep._run.wrapping import transparent, wrap
from markstep._runtime.native import engine


def install() -> None:
    legacy_types = type(torch.FloatTensor)
    engine.make_type_mutable(legacy_types)
    wrap(legacy_types, "__call__", _construct)
    wrap(legacy_types, "__instancecheck__", _is_instance)
    wrap(Tensor, "new", _new)
    wrap(Tensor, "set_", _set)


@transparent
def _stands_for(kind: Any, value: object) -> bool:
    """Whether the value would be of a type such as `torch.FloatTensor`, were it on the host."""
    if not isinstance(value, Tensor) or value.device.type != "xla":
        return False
    return bool(kind.__module__ == "torch" and kind.dtype == value.dtype)


@transparent
def _construct(original: Callable[..., Any], kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and _stands_for(kind, args[0]):
        return args[0].new(args[0])
    return original(kind, *args, **kwargs)


@transparent
def _is_instance(original: Callable[..., bool], kind: Any, value: object) -> bool:
    return original(kind, value) or _stands_for(kind, value)


@transparent
def _new(original: Callable[..., Any], tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], Tensor) and is_across(tensor, args[0].device):
        tensor = args[0].new_empty(0, dtype=tensor.dtype)
    elif (device := kwargs.get("device")) and is_across(tensor, torch.device(device)):
        tensor = tensor.new_empty(0, device=device)
    return original(tensor, *args, **kwargs)


@transparent
def _set(original: Callable[..., Any], tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
    """Turns a storage of the other side into a tensor, which the engine accepts."""
    if args and torch.is_storage(args[0]) and is_across(tensor, args[0].device):
        alias = torch.empty(0, dtype=tensor.dtype, device=args[0].device)
        return original(tensor, original(alias, *args, **kwargs))
    return original(tensor, *args, **kwargs)
