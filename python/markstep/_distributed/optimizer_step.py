"""The optimizer's step, with gradients averaged over the replicas."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from markstep._distributed import collectives, gradient_reduction, initial_broadcast, primitives
from markstep._runtime import step
from markstep._runtime.optimizers import is_builtin


def fetch_gradients(optimizer: Optimizer) -> list[torch.Tensor]:
    """Returns the gradients of those of the optimizer's parameters that have one."""
    return gradient_reduction.Gradients(optimizer)


def reduce_gradients(
    optimizer: Optimizer, groups: collectives.Groups = None, pin_layout: bool = True
) -> None:
    """Replaces each gradient with its mean over the replicas, or over the caller's group.

    The first call also gives the optimizer's model the first replica's parameters and buffers.
    """
    members = collectives.own_group(groups)
    if len(members) > 1:
        initial_broadcast.broadcast_once(optimizer, members)
        gradient_reduction.all_reduce_gradients(optimizer, members, 1 / len(members))


def optimizer_step(
    optimizer: Optimizer,
    barrier: bool = False,
    optimizer_args: Mapping[str, Any] | None = None,
    groups: collectives.Groups = None,
    pin_layout: bool = True,
) -> Any:
    """Does `reduce_gradients` and returns `optimizer.step(**optimizer_args)`.

    A `closure` among the arguments has its gradients and its loss averaged each time it runs.
    With `barrier`, also ends the step.
    """
    arguments = dict(optimizer_args or {})
    members = collectives.own_group(groups)
    if len(members) > 1:
        initial_broadcast.broadcast_once(optimizer, members)
        closure = arguments.get("closure")
        if closure is not None:
            arguments["closure"] = _averaging(closure, optimizer, members)
        # PyTorch's optimizers call the closure first. Others, such as SAM, may step before it.
        if closure is None or not is_builtin(optimizer):
            gradient_reduction.all_reduce_gradients(optimizer, members, 1 / len(members))
    result = optimizer.step(**arguments)
    if barrier:
        step.sync()
    return result


def _averaging(
    closure: Callable[[], Any], optimizer: Optimizer, members: Sequence[int]
) -> Callable[[], Any]:
    def mean(value: torch.Tensor) -> torch.Tensor:
        return primitives.reduce("closure's loss", "sum", [value], members, 1 / len(members))[0]

    def run() -> Any:
        loss = closure()
        gradient_reduction.all_reduce_gradients(optimizer, members, 1 / len(members))
        # L-BFGS decides by the loss how to go on, and all replicas must decide alike.
        if isinstance(loss, float):
            return mean(torch.tensor(loss, dtype=torch.float64, device="cpu")).item()
        is_number = torch.is_tensor(loss) and loss.numel() == 1 and loss.is_floating_point()
        return mean(loss) if is_number else loss

    return run
