"""The back end of `torch.compile(backend="markstep")`, which PyTorch finds by its entry point.

It takes Dynamo's graph whole and leaves the backward pass to autograd, so activations stay on the
device. Under AOTAutograd each saved one would cross to the host and back.

It loads the engine alone. The rest of markstep would tell frameworks that the device is wanted.
"""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from markstep._runtime.native import engine
from markstep._torch import backward
from markstep._torch.dynamo.host_context import following_host
from markstep._torch.dynamo.host_graph import DeviceGraph, StaysOnHostError, rewrite_for_device
from markstep._torch.dynamo.transfers import Transfers

_logger = logging.getLogger("markstep.compile")
# The inputs of calls whose wait Ctrl-C ended. The device may still be reading them.
_interrupted: list[Sequence[Any]] = []


def compile_graph(
    graph: fx.GraphModule, inputs: Sequence[Any], **_tuning: Any
) -> Callable[..., Any]:
    """Returns a function that does what `graph` does. `mode` and `options` tune only Inductor."""
    try:
        on_device = rewrite_for_device(graph, inputs)
    except StaysOnHostError as reason:
        _logger.info("A graph runs as it is, since %s.", reason)
        return graph.forward
    backward.install()

    def run(*arguments: Any) -> Any:
        if _writes_an_alias(on_device, arguments):
            return graph(*arguments)
        return _run_on_device(on_device, arguments)

    return run


def _writes_an_alias(graph: DeviceGraph, arguments: Sequence[Any]) -> bool:
    """Whether one input would have to see a write to another, which separate copies cannot."""
    if not graph.written:
        return False
    uses = Counter(_address(each) for each in arguments if isinstance(each, Tensor))
    return any(uses[_address(arguments[index])] > 1 for index in graph.written)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _run_on_device(graph: DeviceGraph, arguments: Sequence[Any]) -> Any:
    transfers = Transfers(arguments, graph.written, graph.has_backward)
    try:
        with following_host():
            results = graph.run(*transfers.on_device)
    finally:
        if not graph.has_backward:
            _finish_reading(arguments)
    on_host = transfers.download(results)
    transfers.write_back()
    with torch.set_grad_enabled(torch.is_grad_enabled()):  # Each view sets its own mode.
        return graph.finish(*on_host)


def _finish_reading(arguments: Sequence[Any]) -> None:
    """Waits until the device no longer reads the memory that it has borrowed from the inputs."""
    _interrupted.append(arguments)
    engine.submit(engine.default_device())
    engine.wait(engine.default_device())
    _interrupted.clear()
