"""Lets a script that was written for the CPU treat the device's tensors as the host's.

The engine mixes the two in ops. This module covers the places where PyTorch compares devices
outside any op.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from markstep import _torch
from markstep._run import autocast, mixed_aliases, mixed_gradients
from markstep._run.wrapping import transparent, wrap
from markstep._runtime.native import engine

_TensorLists = Sequence[Sequence[Tensor | None]]


@functools.cache
def enable() -> None:
    """Shares ops, autocast and random state between host and device, for the whole process."""
    _torch.install()
    engine.enable_mixing()
    engine.follow_host()
    mixed_gradients.install()
    mixed_aliases.install()
    wrap(torch._C, "_group_tensors_by_device_and_dtype", _group_by_first_list)
    wrap(torch._ops, "resolve_key", _resolve_key)
    autocast.install()


@transparent
def _group_by_first_list(
    original: Callable[..., Any], lists: _TensorLists, with_indices: bool = False
) -> Any:
    """Groups an optimizer's tensors by their parameter's device, wherever the others are."""
    try:
        return original(lists, with_indices)
    except RuntimeError:
        if not lists or any(len(each) not in (0, len(lists[0])) for each in lists):
            raise
    stand_ins = [
        [_stand_in(tensor, leader) for tensor, leader in zip(each, lists[0], strict=False)]
        for each in lists
    ]
    return {
        key: (
            [[each[index] for index in indices] if each else [] for each in lists],
            indices if with_indices else [],
        )
        for key, (_, indices) in original(stand_ins, True).items()
    }


@transparent
def _stand_in(tensor: Tensor | None, leader: Tensor | None) -> Tensor | None:
    """Returns what PyTorch's check of dtypes may see in place of `tensor`."""
    if tensor is None or leader is None or not mixed_gradients.is_across(tensor, leader.device):
        return tensor
    # PyTorch lets a count of steps be on the host, and of another dtype.
    return (
        tensor if tensor.is_cpu and tensor.dim() == 0 else leader.new_empty(0, dtype=tensor.dtype)
    )


@transparent
def _resolve_key(original: Callable[..., Any], op: Any, key: DispatchKey) -> Any:
    """Keeps the engine's check from hiding the decompositions that `torch.compile` relies on."""
    if key == DispatchKey.AutogradXLA and key not in op.py_kernels and op.py_kernels:
        on_host = original(op, DispatchKey.AutogradCPU)
        if on_host in op.py_kernels and on_host != DispatchKey.AutogradCPU:
            return on_host
    return original(op, key)
