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
    """The text would hold an op's result for the example, and not the op."""

    def __init__(self, op: Any) -> None:
        self.ops = [op]  # Then those whose decompositions led to it.


class _OnlyLowered(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.decomposed: set[Any] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in self.decomposed:
            return self._decompose(func, args, kwargs or {})
        before = _host_calls()
        result = func(*args, **(kwargs or {}))
        reads_values = torch.Tag.data_dependent_output in func.tags
        is_drawn = torch.Tag.nondeterministic_seeded in func.tags
        ends_on_host = any(each.device.type != "xla" for each in _tensors(result))
        varies = is_drawn or any(each.device.type == "xla" for each in _tensors(args))
        if _host_calls() != before or (varies and (reads_values or ends_on_host)):
            raise _RanOnHostError(func)
        return result

    def _decompose(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            with self:
                result = decomposition_table[op](*args, **kwargs)
        except _RanOnHostError as failure:
            failure.ops.append(op)
            raise
        if result is NotImplemented:
            raise _RanOnHostError(op)
        return result


class _OnDevice(torch.fx.Interpreter):
    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is torch.ops.aten._assert_tensor_metadata.default:
            return None
        if target is torch.ops.aten.lift_fresh_copy.default:
            return args[0].clone()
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
            op = failure.ops[0]
            if op in mode.decomposed or op not in decomposition_table:
                raise NotImplementedError(
                    f"cannot export {failure.ops[-1]}: StableHLO has no form for this call"
                ) from None
            mode.decomposed.add(op)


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
    arguments = [each.clone() for each in _tensors(moved)]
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


def _tensors(values: object) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(values) if isinstance(each, torch.Tensor)]
