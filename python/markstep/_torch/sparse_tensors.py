"""Has `Tensor.new` make sparse tensors on the device, which SparseAdam relies on."""

from typing import Any

import torch
from torch import Tensor

from markstep._runtime.dispatch_modes import hide_from_dynamo

_original: Any = torch._C.TensorBase.new


class _NewMethod:
    """A descriptor that gives our method on a sparse device tensor, and otherwise PyTorch's."""

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        if tensor is None:
            return _original
        is_ours = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.SparseXLA)
        return (_new if is_ours else _original).__get__(tensor)


def install() -> None:
    hide_from_dynamo(_NewMethod.__get__, callees_too=True)
    Tensor.new = _NewMethod()  # type: ignore[method-assign, assignment, unused-ignore]


def _new(tensor: Tensor, *args: Any, device: Any = None, **kwargs: Any) -> Tensor:
    device = tensor.device if device is None else torch.device(device)
    if device.type != "xla":
        raise RuntimeError(f"new(): expected a device of type xla, but got {device}")
    if args and isinstance(args[0], Tensor):
        return torch.sparse_coo_tensor(*args, dtype=tensor.dtype, device=device)
    on_host = torch.empty(0, dtype=tensor.dtype, layout=torch.sparse_coo, device="cpu")
    return on_host.new(*args, **kwargs).to(device)
