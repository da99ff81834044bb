"""Makes an optimizer's state follow its parameters to and from the device."""

from typing import Any

import torch
from torch.optim import Optimizer

from torch_xla._native import engine


def before_step(optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
    """Runs before each step of every optimizer, so it looks at one parameter of each group."""
    if torch.compiler.is_compiling() or not engine.has_started():
        return
    for group in optimizer.param_groups:
        first = next((weight for weight in group["params"] if optimizer.state.get(weight)), None)
        if first is not None and _strays(optimizer.state[first], first, group):
            for weight in group["params"]:
                state = optimizer.state.get(weight, {})
                state.update({k: state[k].to(weight.device) for k in _strays(state, weight, group)})


def _strays(state: dict[str, Any], weight: torch.Tensor, group: dict[str, Any]) -> list[str]:
    """The names of the tensors that a move to or from the device has left behind."""
    counts_on_device = group.get("fused") or group.get("capturable")
    return [
        name
        for name, value in state.items()
        if isinstance(value, torch.Tensor)
        and value.device != weight.device
        and "xla" in (value.device.type, weight.device.type)
        # Optimizers keep their counts on the host on purpose.
        and (value.dim() > 0 or not value.is_cpu or counts_on_device)
    ]
