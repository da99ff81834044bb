"""Lets Adagrad and SparseAdam record their sparse updates with no wait and no new shapes.

Both merge a gradient's repeated rows, whose number changes at every step. The merged tensor never
leaves these functions, so inside them the engine may pad it to the size that it had.
"""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from markstep._torch.patching import wrap


def install() -> None:
    wrap(importlib.import_module("torch.optim.adagrad"), "adagrad", _update)
    wrap(importlib.import_module("torch.optim._functional"), "sparse_adam", _update)


def _update(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    if torch.compiler.is_compiling() or len(args) < 3 or not _may_pad(*args[1:3]):
        return original(*args, **kwargs)
    padded = torch.ops.markstep._pad_when_coalescing(True)
    try:
        return original(*args, **kwargs)
    finally:
        torch.ops.markstep._pad_when_coalescing(padded)


def _may_pad(grads: list[Tensor], states: list[Tensor]) -> bool:
    """False where autograd, a check of invariants or a kernel on the host would see the padding."""
    return (
        any(each.is_sparse and each.device.type == "xla" for each in grads)
        and all(grad.dtype == state.dtype for grad, state in zip(grads, states, strict=False))
        and not torch.is_grad_enabled()
        and not torch.sparse.check_sparse_tensor_invariants.is_enabled()  # type: ignore[no-untyped-call, unused-ignore]
    )
