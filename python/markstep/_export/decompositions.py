"""Spells ops that have no lowering in ops that have one, for an export.

Most decompositions are PyTorch's. Those here stand in where it has none, or where its own would
need the host. Each may return `NotImplemented`.
"""

from typing import Any

import torch
from torch._decomp import decomposition_table

_aten = torch.ops.aten
_HELD_BY_FLOAT32 = (torch.float32, torch.bfloat16, torch.float16)


def find(op: Any) -> Any:
    """Returns None if the op has no decomposition."""
    return _OWN.get(op) or decomposition_table.get(op)


def _embedding(table: torch.Tensor, indices: torch.Tensor, *_: Any) -> Any:
    if table.dtype not in _HELD_BY_FLOAT32:
        return NotImplemented
    return torch.embedding(table.float(), indices.long()).to(table.dtype)


def _index_select(x: torch.Tensor, dim: int, index: torch.Tensor) -> Any:
    """The device lowers this op only for indices that it has seen. An embedding checks any."""
    if not _can_index_rows(x, index):
        return NotImplemented
    slices = x.movedim(dim, 0)
    rows = torch.embedding(slices.reshape(len(slices), -1), index)
    return rows.view(len(index), *slices.shape[1:]).movedim(0, dim).contiguous()


def _index_add_(
    x: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor, *, alpha: float = 1
) -> Any:
    """Likewise, as an embedding's gradient."""
    if not _can_index_rows(x, index):
        return NotImplemented
    slices, rows = x.movedim(dim, 0), source.movedim(dim, 0).reshape(len(index), -1)
    sums = _aten.embedding_dense_backward(rows.float(), index.long(), len(slices), -1, False)
    slices.add_(sums.view(slices.shape), alpha=alpha)
    return x


def _can_index_rows(x: torch.Tensor, index: torch.Tensor) -> bool:
    is_empty = x.numel() == 0 or index.numel() == 0
    return x.dtype in _HELD_BY_FLOAT32 and x.dim() > 0 and index.dim() == 1 and not is_empty


def _functional_batch_norm(
    x: torch.Tensor, weight: Any, bias: Any, mean: torch.Tensor, variance: torch.Tensor, *rest: Any
) -> Any:
    mean, variance = mean.clone(), variance.clone()
    return *_aten.native_batch_norm(x, weight, bias, mean, variance, *rest), mean, variance


_OWN: dict[Any, Any] = {
    _aten.embedding.default: _embedding,
    _aten.index_select.default: _index_select,
    _aten.index_add_.default: _index_add_,
    _aten.index_add.default: lambda x, *rest, **options: _index_add_(x.clone(), *rest, **options),
    # A functional program has these two in place of writes.
    _aten.copy.default: lambda x, source, *_, **__: x.clone().copy_(source),
    _aten._native_batch_norm_legit_functional.default: _functional_batch_norm,
}
