"""Gives the host and the device one state of autocast.

A script turns it on for "cpu", and a library turns it off for `x.device.type`. Both mean all of the
script's tensors.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from markstep._run.wrapping import transparent, wrap
from markstep._runtime.native import engine

_SIDES = ("cpu", "xla")
_library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call, unused-ignore]


def install() -> None:
    torch.set_autocast_dtype("xla", torch.get_autocast_dtype("cpu"))
    torch.set_autocast_enabled("xla", torch.is_autocast_enabled("cpu"))
    for name, older_name in (
        ("set_autocast_enabled", "set_autocast_cpu_enabled"),
        ("set_autocast_dtype", "set_autocast_cpu_dtype"),
    ):
        wrap(torch, older_name, functools.partial(_set_by_older_name, name))
        wrap(torch, name, _set_for_both)
    wrap(torch.amp.autocast_mode, "_cast", _cast_inputs)
    # TorchScript casts by these ops, whose kernels know only the CPU and CUDA.
    for key in ("AutogradXLA", "XLA"):
        _library.impl("_autocast_to_reduced_precision", _narrow_in_script, key)
        _library.impl("_autocast_to_full_precision", _widen_in_script, key)


@transparent
def _set_for_both(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    original(*args, **kwargs)
    side = args[0] if args else kwargs.get("device_type")
    if side not in _SIDES:
        return
    engine.adopt_custom_ops()
    kwargs.pop("device_type", None)
    original(_SIDES[side == "cpu"], *args[1:], **kwargs)


@transparent
def _set_by_older_name(name: str, original: Callable[[Any], None], value: Any) -> None:
    original(value)
    getattr(torch, name)("cpu", value)


@transparent
def _cast_inputs(original: Callable[..., Any], value: Any, side: str, dtype: torch.dtype) -> Any:
    """Has `custom_fwd` cast the tensors of both sides."""
    if isinstance(value, torch.Tensor) and side in _SIDES and value.device.type in _SIDES:
        side = value.device.type
    return original(value, side, dtype)


@transparent
def _narrow_in_script(
    tensor: torch.Tensor, _on_cuda: bool, on_cpu: bool, _cuda_dtype: object, dtype: torch.dtype
) -> torch.Tensor:
    return tensor.to(dtype) if on_cpu and tensor.dtype == torch.float32 else tensor


@transparent
def _widen_in_script(tensor: torch.Tensor, _on_cuda: bool, on_cpu: bool) -> torch.Tensor:
    return tensor.float() if on_cpu and tensor.dtype in (torch.float16, torch.bfloat16) else tensor
