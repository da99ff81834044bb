"""Questions about an optimizer that both the replicas and the hooks into `torch.optim` ask."""

from torch import Tensor
from torch.optim import Optimizer


def is_builtin(optimizer: Optimizer) -> bool:
    """Whether it is one of PyTorch's own optimizers, whose behaviour we know. A subclass is not."""
    return type(optimizer).__module__.startswith("torch.optim.")


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    weights: list[Tensor] = []
    for group in optimizer.param_groups:
        weights += group["params"]
    return weights
