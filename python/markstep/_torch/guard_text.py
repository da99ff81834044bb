"""Keeps `torch.compile` from reading a device tensor only to describe it.

Up to PyTorch 2.12, it puts a tensor's `repr` in a guard's text, and drops any exception from that.
The read would cut the step, and the error of a failed step would be lost.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._guards import CompileContext

from markstep._torch.patching import wrap


def install() -> None:
    if torch.__version__ < "2.13":
        wrap(torch._tensor_str, "_str", _describe)


def _describe(original: Callable[..., str], tensor: Tensor, **options: Any) -> str:
    if CompileContext.try_get() is not None and tensor.device.type == "xla":
        return f"tensor(..., device='{tensor.device}', dtype={tensor.dtype})"
    return original(tensor, **options)
