"""Records an exported program on the device, so that all of it is pending work."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from torch_xla import _devices
from torch_xla._native import engine
from torch_xla.debug import metrics


class _RanOnHostError(Exception):
    """The text would hold this op's result for the example, and not the op."""

    def __init__(self, op: Any) -> None:
        self.op = op


class _OnlyLowered(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.decomposed: set[Any] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in self.decomposed:
            with self:
                result = decomposition_table[func](*args, **(kwargs or {}))
            if result is NotImplemented:
                raise _RanOnHostError(func)
            return result
        before = _host_calls()
        result = func(*args, **(kwargs or {}))
        is_drawn = torch.Tag.nondeterministic_seeded in func.tags and _is_on_host(result)
        if _host_calls() != before or (_is_on_device(args) and _is_on_host(result)) or is_drawn:
            raise _RanOnHostError(func)
        return result


class _OnDevice(torch.fx.Interpreter):
    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is torch.ops.aten._assert_tensor_metadata.default:
            return None
        device = _devices.device()
        args, kwargs = pytree.tree_map_only(torch.device, lambda _: device, (args, kwargs))
        return super().call_function(target, args, kwargs)


def record(
    module: torch.fx.GraphModule, inputs: Sequence[object]
) -> tuple[list[torch.Tensor], list[Any]]:
    """Returns the tensors among `inputs` as the device first had them, and the outputs.

    An op that has no lowering is replaced by PyTorch's decomposition, and the recording restarts.
    """
    mode = _OnlyLowered()
    while True:
        try:
            return _record_once(module, inputs, mode)
        except _RanOnHostError as failure:
            if failure.op in mode.decomposed or failure.op not in decomposition_table:
                raise NotImplementedError(
                    f"cannot export {failure.op}: it has no form in StableHLO for these arguments"
                ) from None
            mode.decomposed.add(failure.op)


def _record_once(
    module: torch.fx.GraphModule, inputs: Sequence[object], mode: _OnlyLowered
) -> tuple[list[torch.Tensor], list[Any]]:
    device = _devices.device()
    engine.submit(device.index)
    moved = [
        each.detach().cpu().contiguous().to(device) if isinstance(each, torch.Tensor) else each
        for each in inputs
    ]
    # A copy keeps the first value, should the module write to an input.
    arguments = [each.clone() for each in moved if isinstance(each, torch.Tensor)]
    interpreter = _OnDevice(module)
    interpreter.extra_traceback = False
    with torch.no_grad(), mode:
        outputs = interpreter.run(*moved)
    if not all(torch.ops.markstep._is_pending(each) for each in arguments if each.numel()):
        raise NotImplementedError(
            "cannot export a program that is too large for one graph, or that runs part of itself "
            "while it is recorded"
        )
    return arguments, list(outputs)


def _host_calls() -> dict[str, int | None]:
    names = [name for name in metrics.counter_names() if "::" in name]
    return {name: metrics.counter_value(name) for name in names if not name.startswith("xla::")}


def _is_on_device(values: object) -> bool:
    return any(isinstance(each, torch.Tensor) and each.is_xla for each in pytree.tree_leaves(values))


def _is_on_host(values: object) -> bool:
    return any(
        not each.is_xla if isinstance(each, torch.Tensor) else each is not None
        for each in pytree.tree_leaves(values)
    )
