"""Lets optimizers use their foreach and fused forms on the device.

Those record one call for all parameters, in place of one for each.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _foreach_utils

from markstep._runtime.nested import is_device_tensor
from markstep._torch.patching import wrap

# The module that defines the foreach and fused device lists, and one that imports them by name.
# `torch.optim.swa_utils` does too, but keeps the old list: its foreach path refuses integers.
_DEVICE_LIST_HOLDERS = ("torch.utils._foreach_utils", "torch.optim.optimizer")


def install() -> None:
    _add_to_device_list("_get_foreach_kernels_supported_devices")
    _add_to_device_list("_get_fused_kernels_supported_devices")
    wrap(importlib.import_module("torch.optim.sgd"), "_default_to_fused_or_foreach", _choose_sgd)


def _add_to_device_list(function_name: str) -> None:
    other_devices = getattr(_foreach_utils, function_name)

    @functools.wraps(other_devices)
    def with_xla() -> list[str]:
        return [*other_devices(), "xla"]

    for holder in map(importlib.import_module, _DEVICE_LIST_HOLDERS):
        if hasattr(holder, function_name):
            setattr(holder, function_name, with_xla)


def _choose_sgd(original: Callable[..., Any], params: list[Any], **options: Any) -> Any:
    """Keeps SGD off its foreach form while autograd records the step.

    SGD does not pass `differentiable` on, and its foreach form cannot be differentiated.
    """
    if torch.is_grad_enabled() and any(map(is_device_tensor, params)):
        options["differentiable"] = True
    return original(params, **options)
