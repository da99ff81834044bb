"""Spells ops that have no lowering in ops that have one, for an export.

Most decompositions are PyTorch's. Those here stand in where it has none.
"""

from typing import Any

import torch
from torch._decomp import decomposition_table

_aten = torch.ops.aten


def find(op: Any) -> Any:
    """Returns None if the op has no decomposition."""
    return _OWN.get(op) or decomposition_table.get(op)


def _functional_batch_norm(
    x: torch.Tensor, weight: Any, bias: Any, mean: torch.Tensor, variance: torch.Tensor, *rest: Any
) -> Any:
    mean, variance = mean.clone(), variance.clone()
    return *_aten.native_batch_norm(x, weight, bias, mean, variance, *rest), mean, variance


_OWN: dict[Any, Any] = {
    # A functional program has this in place of a write.
    _aten._native_batch_norm_legit_functional.default: _functional_batch_norm,
}
