"""Moves a graph's inputs to the device, and its results and its writes back, all under autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from markstep._runtime.dispatch_modes import hide_from_dynamo
from markstep._runtime.native import engine

DEVICE = torch.device("xla")
# PyTorch gives a large tensor fresh pages, whose faults take three times as long as the copy.
_LEAST_CACHED_BYTES = 1 << 20


def to_device(tensor: Tensor) -> Tensor:
    return tensor.to(DEVICE)


class Transfers:
    """One call's tensors on both sides.

    Every call copies its inputs anew, since a write through `.data` or NumPy leaves no trace.
    """

    def __init__(self, arguments: Sequence[Any], written: set[int], has_backward: bool) -> None:
        self.on_device = list(arguments)
        self._hosts: list[Tensor] = []
        self._copies: list[Tensor] = []
        # The graph may turn gradients on itself. Outside inference mode, a copy counts its writes.
        with torch.inference_mode(False), torch.set_grad_enabled(has_backward):
            for index, host in enumerate(arguments):
                if isinstance(host, Tensor):
                    may_borrow = not has_backward and index not in written
                    self.on_device[index] = copy = _upload(host, may_borrow)
                    self._hosts.append(host)
                    self._copies.append(copy)
        self._before = [(copy.grad_fn, copy._version) for copy in self._copies]

    def write_back(self) -> None:
        """Gives the host's tensors what the graph wrote to their copies, as autograd saw it."""
        for index in torch.ops.markstep._find_overwritten(self._copies) if self._copies else ():
            host, copy = self._hosts[index], self._copies[index]
            grad_fn, version = self._before[index]
            with torch.set_grad_enabled(copy.grad_fn is not grad_fn):
                # Batch norm's update, like a write to `.data`, does not count as a new version.
                (host if copy._version != version else host.data).copy_(copy)

    def download(self, results: Sequence[Any]) -> list[Any]:
        known = dict(zip(map(id, self._copies), self._hosts, strict=True))
        with torch.enable_grad():
            for result in results:
                if id(result) not in known:
                    known[id(result)] = _download(result) if isinstance(result, Tensor) else result
        return [known[id(result)] for result in results]


def _upload(host: Tensor, may_borrow: bool) -> Tensor:
    # With no backward pass to come, weights are read in place. Copying them can take longer than
    # a small batch does.
    if may_borrow and isinstance(host, nn.Parameter):
        borrowed: Tensor | None = torch.ops.markstep._borrow_from_host.default(
            host, engine.default_device()
        )
        if borrowed is not None:
            return borrowed
    copy = host.to(DEVICE)
    if copy.grad_fn is not None:
        copy.grad_fn.register_prehook(_submit_backward)
    return copy


def _download(result: Tensor) -> Tensor:
    if result.nbytes < _LEAST_CACHED_BYTES or not result.is_contiguous():
        return result.to("cpu", copy=True)
    host: Tensor = torch.ops.markstep._empty_on_host.default(result)
    return host.copy_(result)


def _submit_backward(_gradients: Any) -> None:
    """Makes the backward pass one program, where reading each gradient would make one each.

    Autograd runs the latest nodes first, so all of the graph is recorded before any copy's turn.
    """
    engine.submit(engine.default_device())


hide_from_dynamo(_submit_backward, callees_too=True)
