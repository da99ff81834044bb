"""The optimizer's step, with gradients averaged over the replicas."""

from collections.abc import Mapping
from typing import Any

import torch

from torch_xla import _collectives, _replicas, _step


def fetch_gradients(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    """Returns the gradients of those of the optimizer's parameters that have one."""
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


def reduce_gradients(
    optimizer: torch.optim.Optimizer, groups: _collectives.Groups = None, pin_layout: bool = True
) -> None:
    """Replaces each gradient with its mean over the replicas, or over the caller's group."""
    if _replicas.world_size() > 1:
        scale = 1 / len(_collectives.own_group(groups))
        # In the order in which backward makes them, so that the first bucket can leave early.
        gradients = fetch_gradients(optimizer)[::-1]
        _collectives.all_reduce(_collectives.REDUCE_SUM, gradients, scale, groups)


def optimizer_step(
    optimizer: torch.optim.Optimizer,
    barrier: bool = False,
    optimizer_args: Mapping[str, Any] | None = None,
    groups: _collectives.Groups = None,
    pin_layout: bool = True,
) -> Any:
    """Averages the gradients and returns `optimizer.step(**optimizer_args)`.

    With `barrier`, also ends the step.
    """
    reduce_gradients(optimizer, groups)
    result = optimizer.step(**(optimizer_args or {}))
    if barrier:
        _step.sync()
    return result
