"""Lets a compiled backward pass draw the device's random numbers again.

Where a checkpoint recomputes dropout, PyTorch wraps the op in two operators of its own. One saves
the generator's state going forward, and the other draws from that state going backward. Both know
a fixed set of devices.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._prims import rng_prims
from torch.utils._pytree import tree_leaves

from markstep._torch import device_module


def use_device_generator(graph: fx.GraphModule) -> None:
    """Replaces those two operators in `graph` and its subgraphs."""
    replacements = {
        rng_prims.run_and_save_rng_state: _run_and_save_state,
        rng_prims.run_with_rng_state: _run_with_state,
    }
    for module in graph.modules():
        if not isinstance(module, fx.GraphModule):
            continue
        nodes = [node for node in module.graph.nodes if node.target in replacements]
        for node in nodes:
            node.target = replacements[node.target]
        if nodes:
            module.recompile()


def _run_and_save_state(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    device = _device_of(args, kwargs)
    if device is None:
        return rng_prims.run_and_save_rng_state(op, *args, **kwargs)
    return device_module.get_rng_state(device), op(*args, **kwargs)


def _run_with_state(state: torch.Tensor, op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    device = _device_of(args, kwargs)
    if device is None:
        return rng_prims.run_with_rng_state(state, op, *args, **kwargs)
    current = device_module.get_rng_state(device)
    device_module.set_rng_state(state, device)
    try:
        return op(*args, **kwargs)
    finally:
        device_module.set_rng_state(current, device)


def _device_of(args: Any, kwargs: dict[str, Any]) -> torch.device | None:
    """The `xla` device that an op draws on, if it does."""
    named = kwargs.get("device")
    given = [leaf.device for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    devices = given if named is None else [torch.device(named)]
    return next((device for device in devices if device.type == "xla"), None)
