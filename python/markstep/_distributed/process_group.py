"""The process group of the `xla` back end of `torch.distributed`.

Its collectives are recorded as any op is, so their work handles are finished from the start.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from markstep._distributed import primitives, replicas
from markstep._distributed.collectives import overwrite

# Its methods are overloaded for callers, in forms that PyTorch never calls a back end with.
_ProcessGroup: Any = dist.ProcessGroup
_REDUCTIONS = {
    "SUM": "sum",
    "AVG": "sum",
    "PRODUCT": "mul",
    "MIN": "min",
    "MAX": "max",
    "BAND": "and",
    "BOR": "or",
}


class ProcessGroupXla(_ProcessGroup):  # type: ignore[misc]
    """Takes tensors on the device, and on the CPU, for which it waits.

    `torch.distributed` gives lists of tensors and an object of options. A direct caller, such as
    DDP's `join`, may give one tensor, with the root and the reduction as arguments of their own.
    """

    def __init__(self, members: Sequence[int]) -> None:
        super().__init__(members.index(replicas.ordinal()), len(members))
        self._members = list(members)
        self._name = self._description = ""

    def getBackendName(self) -> str:  # noqa: N802
        return "xla"

    def getGroupName(self) -> str:  # noqa: N802
        return self._name

    def setGroupName(self, name: str) -> None:  # noqa: N802
        self._name = name

    def getGroupDesc(self) -> str:  # noqa: N802
        return self._description

    def setGroupDesc(self, description: str) -> None:  # noqa: N802
        self._description = description

    def _get_backend(self, device: torch.device) -> Any:
        """`batch_isend_irecv` asks it whether messages can be coalesced."""
        return self if device.type == "xla" else super()._get_backend(device)

    def allreduce(self, tensors: Any, opts: Any = None, timeout: Any = None, op: Any = None) -> Any:
        tensors = _listed(tensors)
        return _done(tensors, self._reduced("all_reduce", tensors, opts or op))

    allreduce_coalesced = allreduce

    def reduce(
        self, tensors: Any, opts: Any = None, op: Any = None, timeout: Any = None, root: int = 0
    ) -> Any:
        tensors, root = _listed(tensors), _root(opts, root)
        reduction = opts if hasattr(opts, "reduceOp") else op
        totals = self._reduced(f"reduce to {self._members[root]}", tensors, reduction)
        return _done(tensors, totals if self.rank() == root else None)

    def broadcast(self, tensors: Any, opts: Any = None, timeout: Any = None, root: int = 0) -> Any:
        tensors, root = _listed(tensors), _root(opts, root)
        values = primitives.broadcast("broadcast", tensors, self._members, self._members[root])
        return _done(tensors, None if self.rank() == root else values)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None, timeout: Any = None) -> Any:
        if isinstance(inputs, Tensor):
            outputs, inputs = [outputs], [inputs]
        return _unstack_into(outputs, primitives.gather("all_gather", inputs, self._members))

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Any:
        return self.all_gather_single_coalesced([output], [tensor])

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        return _fill(outputs, primitives.gather("all_gather", inputs, self._members))

    def gather(
        self, outputs: Any, inputs: Any, opts: Any = None, timeout: Any = None, root: int = 0
    ) -> Any:
        if isinstance(inputs, Tensor):
            outputs, inputs = [outputs], [inputs]
        root = _root(opts, root)
        stacks = primitives.gather(f"gather to {self._members[root]}", inputs, self._members)
        return _unstack_into(outputs, stacks) if self.rank() == root else _done([])

    def scatter(
        self, outputs: Any, inputs: Any, opts: Any = None, timeout: Any = None, root: int = 0
    ) -> Any:
        if isinstance(outputs, Tensor):
            outputs, inputs = [outputs], [inputs]
        root = _root(opts, root)
        stacks = [each.expand(self.size(), *each.shape) for each in outputs]
        if self.rank() == root:
            stacks = [self._stacked(parts) for parts in inputs]
        received = primitives.all_to_all(
            f"scatter from {self._members[root]}", stacks, self._members
        )
        return _done(outputs, [stack[root] for stack in received])

    def reduce_scatter(
        self, outputs: Any, inputs: Any, opts: Any = None, timeout: Any = None, op: Any = None
    ) -> Any:
        if isinstance(outputs, Tensor):
            outputs, inputs = [outputs], [inputs]
        return self.reduce_scatter_single_coalesced(outputs, map(self._stacked, inputs), opts or op)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Any:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        reduction, scale = self._reduction(opts)
        stacks = [self._split(each) for each in inputs]
        return _fill(
            outputs,
            primitives.reduce_scatter("reduce_scatter", reduction, stacks, self._members, scale),
        )

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        if {len(outputs), len(inputs)} != {self.size()}:
            raise ValueError(f"all_to_all in a group of {self.size()} needs as many tensors")
        return _done(outputs, primitives.all_to_all_uneven(inputs, outputs, self._members))

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, output_sizes: Any, input_sizes: Any, opts: Any = None
    ) -> Any:
        if output_sizes or input_sizes:
            self.alltoall(self._cut(output, output_sizes), self._cut(tensor, input_sizes))
            return _done([output])
        return _fill(
            [output], primitives.all_to_all("all_to_all", [self._split(tensor)], self._members)
        )

    def send(self, tensors: Any, target: int, tag: int = 0) -> Any:
        for tensor in tensors:
            primitives.message(tensor, replicas.ordinal(), self._members[target], tag)
        return _done(tensors)

    def recv(self, tensors: Any, source: int, tag: int = 0) -> Any:
        ends = self._members[source], replicas.ordinal()
        return _done(tensors, [primitives.message(tensor, *ends, tag) for tensor in tensors])

    def recv_anysource(self, tensors: Any, tag: int = 0) -> Any:
        raise NotImplementedError("recv on the xla back end needs a source rank")

    def barrier(self, opts: Any = None) -> Any:
        # Reading the result waits for it.
        primitives.gather("barrier", [torch.zeros(1, device="cpu")], self._members)
        return _done([])

    # The names in older releases of PyTorch.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _reduction(self, opts: Any) -> tuple[str, float]:
        op = getattr(opts, "reduceOp", opts) or dist.ReduceOp.SUM
        name = getattr(op, "op", op).name
        if name not in _REDUCTIONS:
            raise NotImplementedError(
                f"the xla back end reduces by {list(_REDUCTIONS)}, not {name}"
            )
        return _REDUCTIONS[name], 1 / self.size() if name == "AVG" else 1.0

    def _reduced(self, name: str, tensors: Sequence[Tensor], opts: Any) -> list[Tensor]:
        reduction, scale = self._reduction(opts)
        return primitives.reduce(name, reduction, tensors, self._members, scale)

    def _stacked(self, parts: Sequence[Tensor]) -> Tensor:
        if len(parts) != self.size():
            raise ValueError(
                f"a group of {self.size()} needs as many tensors, but got {len(parts)}"
            )
        return torch.stack([part.detach() for part in parts])

    def _cut(self, tensor: Tensor, sizes: Sequence[int] | None) -> Sequence[Tensor]:
        if not sizes:
            self._split(tensor)  # Raises unless it divides.
        return tensor.detach().split_with_sizes(sizes or [len(tensor) // self.size()] * self.size())

    def _split(self, tensor: Tensor) -> Tensor:
        if tensor.dim() == 0 or len(tensor) % self.size():
            raise ValueError(
                f"cannot cut shape {list(tensor.shape)} into {self.size()} equal parts"
            )
        return tensor.detach().reshape(self.size(), tensor.numel() // self.size())


def _listed(tensors: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def _root(opts: Any, default: int) -> int:
    return opts if isinstance(opts, int) else getattr(opts, "rootRank", default)


def _done(outputs: Sequence[Tensor], values: Sequence[Tensor] | None = None) -> Any:
    if values is not None:
        overwrite(outputs, values)
    future: Any = torch.futures.Future()
    future.set_result(list(outputs))
    return torch._C._distributed_c10d._create_work_from_future(future)


def _fill(outputs: Sequence[Tensor], values: Sequence[Tensor]) -> Any:
    pairs = zip(outputs, values, strict=True)
    return _done(outputs, [value.reshape(output.shape) for output, value in pairs])


def _unstack_into(lists: Sequence[Sequence[Tensor]], stacks: Sequence[Tensor]) -> Any:
    return _done(list(itertools.chain(*lists)), [part for stack in stacks for part in stack])
