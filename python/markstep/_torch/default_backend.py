"""Lets `torch.compile` take device tensors when it is given no back end.

Inductor has no code for the device. It needs none: the graph's ops record into the step, which the
engine compiles as a whole.
"""

from collections.abc import Callable
from typing import Any

import torch

from markstep._torch.patching import wrap


def install() -> None:
    wrap(torch._TorchCompileInductorWrapper, "__call__", _compile)


def _compile(original: Callable[..., Any], self: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
    from markstep._torch.dynamo import nodes

    tensors = nodes.tensors_of(list(nodes.all_nodes(graph)))
    if any(tensor.device.type == "xla" for tensor in tensors):
        return graph.forward
    return original(self, graph, *args, **kwargs)
