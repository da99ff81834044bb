"""Lets a process group of the host's, such as Gloo's, take device tensors.

It gets their aliases on the host, so an asynchronous call's result arrives as it does on the CPU.
"""

from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_map_only

from markstep._run.sides import is_on_device
from markstep._run.wrapping import transparent, wrap
from markstep._runtime.host_memory import alias_on_host
from markstep._runtime.native import engine

# How the names of a group's methods begin, without underscores. They vary with PyTorch's version.
_TRANSFERS = ("all", "broadcast", "gather", "recv", "reduce", "scatter", "send")


def install() -> None:
    if not dist.is_available():
        return
    for name in list(vars(dist.ProcessGroup)):
        if name.removeprefix("_").startswith(_TRANSFERS):
            wrap(dist.ProcessGroup, name, _on_host)
    wrap(dist, "_broadcast_coalesced", _on_host)  # DistributedDataParallel's, for its buffers.


@transparent
def _on_host(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = tree_map_only(Tensor, _alias, (args, kwargs))
    return original(*args, **kwargs)


def _alias(tensor: Tensor) -> Tensor:
    if not is_on_device(tensor):
        return tensor
    # A script that reduces its gradients one by one would otherwise run a program for each.
    engine.submit(tensor.get_device())
    return alias_on_host(tensor, fixes_size=False)
