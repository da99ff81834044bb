"""Has `Tensor.type` accept the names that it gives device tensors: `torch.xla.FloatTensor`."""

import functools
from typing import Any

import torch
from torch import Tensor

from markstep._runtime.dispatch_modes import hide_from_dynamo

_PREFIX = "torch.xla."
_original: Any = torch._C.TensorBase.type


class _TypeMethod:
    """A descriptor that gives our method on a tensor, and PyTorch's on the class.

    `__torch_function__` overrides compare against the latter.
    """

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        return _original if tensor is None else _type.__get__(tensor)


def install() -> None:
    hide_from_dynamo(_TypeMethod.__get__, callees_too=True)
    hide_from_dynamo(_type, callees_too=False)
    Tensor.type = _TypeMethod()  # type: ignore[method-assign, assignment, unused-ignore]


@functools.wraps(_original)
def _type(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    name = args[0] if args else kwargs.get("dtype")
    if not isinstance(name, str) or not name.startswith(_PREFIX):
        return _original(tensor, *args, **kwargs)
    dtype = torch.empty(0, device="cpu").type(f"torch.{name.removeprefix(_PREFIX)}").dtype
    return tensor.to(tensor.device if tensor.device.type == "xla" else "xla", dtype)
