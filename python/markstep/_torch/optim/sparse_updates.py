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


def _update(
    original: Callable[..., None], params: list[Tensor], grads: list[Tensor], *args: Any, **kw: Any
) -> None:
    # Both autograd and PyTorch's check of invariants would see the padding.
    if (
        torch.compiler.is_compiling()
        or not any(each.is_xla and each.is_sparse for each in grads)
        or torch.is_grad_enabled()
        or torch.sparse.check_sparse_tensor_invariants.is_enabled()  # type: ignore[no-untyped-call, unused-ignore]
    ):
        return original(params, grads, *args, **kw)
    padded = torch.ops.markstep._pad_when_coalescing(True)
    try:
        return original(params, grads, *args, **kw)
    finally:
        torch.ops.markstep._pad_when_coalescing(padded)
