"""Collectives that autograd can differentiate."""

from typing import Any

import torch
from torch import Tensor

from markstep._distributed import collectives, primitives, replicas


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, value: Tensor, reduce_type: str, scale: float, groups: collectives.Groups
    ) -> Any:
        total = collectives.all_reduce(reduce_type, value, 1.0, groups)
        ctx.scale = scale
        if reduce_type == collectives.REDUCE_SUM:
            ctx.save_for_backward(None)
        elif reduce_type == collectives.REDUCE_MUL:
            ctx.save_for_backward(_product_of_others(value, groups))
        else:
            ctx.save_for_backward(value == total)
        return (total * scale).to(value.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (factor,) = ctx.saved_tensors
        if factor is not None and factor.dtype == torch.bool:
            gradient = torch.where(factor, gradient, 0)
        elif factor is not None:
            gradient = gradient * factor.conj()
        return gradient * ctx.scale, None, None, None


def _product_of_others(value: Tensor, groups: collectives.Groups) -> Tensor:
    """Returns the product of the other replicas' values.

    Dividing the whole product by the replica's own value would fail where that is zero.
    """
    members = collectives.own_group(groups)
    (factors,) = primitives.gather("all_reduce(mul)'s gradient", [value], members)
    factors[members.index(replicas.ordinal())] = 1
    return factors.prod(0)


class _AllGather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, dim: int) -> Any:
        ctx.dim, ctx.shape = dim, value.shape
        ctx.ordinal, ctx.count = replicas.ordinal(), replicas.world_size()
        return collectives.all_gather(value, dim)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.chunk(ctx.count, ctx.dim)[ctx.ordinal].reshape(ctx.shape), None


class _SharedSum(torch.autograd.Function):
    """A sum over replicas whose backward pass counts every replica's loss."""

    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Any:
        return collectives.all_reduce(collectives.REDUCE_SUM, value).clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _apply(_SharedSum, gradient)


class _AllToAll(torch.autograd.Function):
    """Part j of a stack goes to replica j. Its gradient comes back the same way."""

    @staticmethod
    def forward(ctx: Any, stack: Tensor) -> Any:
        return primitives.all_to_all("all_to_all", [stack], collectives.own_group(None))[0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _apply(_AllToAll, gradient)


def _apply(function: Any, *arguments: object) -> Tensor:
    result: Tensor = function.apply(*arguments)
    return result


def all_reduce(
    reduce_type: str, value: Tensor, scale: float = 1.0, groups: collectives.Groups = None
) -> Tensor:
    """`xm.all_reduce`. Its backward pass uses this replica's gradient alone."""
    return _apply(_AllReduce, value, reduce_type, scale, groups)


def all_gather(value: Tensor, dim: int = 0) -> Tensor:
    """`xm.all_gather`. Its backward pass takes this replica's slice of this replica's gradient."""
    return _apply(_AllGather, value, dim)


def sum_over_replicas(value: Tensor) -> Tensor:
    """Sums `value` over the replicas. Its backward pass counts the loss of every replica."""
    return _apply(_SharedSum, value)


def distributed_mm(w: Tensor, x: Tensor, split: int = 1) -> Tensor:
    """Returns `W @ x`, where W is the replicas' `w` side by side.

    The gradients are those of the sum of all replicas' losses. `x` is handled in `split` blocks of
    columns, to save memory.
    """
    count, width = replicas.world_size(), w.size(1)
    if x.size(0) != count * width:
        raise ValueError(f"x must have {count} x {width} rows, but has {x.size(0)}")
    products = []
    for block in x.chunk(split, dim=1):
        # Each replica multiplies its rows of every `x`, and sends each product back.
        own_rows = _apply(_AllToAll, block.reshape(count, width, block.size(1)))
        products.append(_apply(_AllToAll, w @ own_rows).sum(0))
    return torch.cat(products, dim=1)
