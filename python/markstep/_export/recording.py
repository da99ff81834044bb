"""Records an exported program on the device, so that all of it is pending work."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from markstep._runtime import devices, metrics
from markstep._runtime.native import engine


class Recording(NamedTuple):
    arguments: list[torch.Tensor]  # The tensors among the inputs, as the device first had them.
    outputs: list[Any]
    written: dict[int, torch.Tensor]  # The new values of the arguments that changed, by index.


class _RanOnHostError(Exception):
    """The text would hold an op's result for the example, and not the op."""

    def __init__(self, op: Any) -> None:
        self.ops = [op]  # Then those whose decompositions led to it.


class _OnlyLowered(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.decomposed: set[Any] = set()
        # A decomposition may call its own op again, with other dtypes.
        self._being_decomposed: set[Any] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in self.decomposed and func not in self._being_decomposed:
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
        self._being_decomposed.add(op)
        try:
            with self:
                result = decomposition_table[op](*args, **kwargs)
        except _RanOnHostError as failure:
            failure.ops.append(op)
            raise
        finally:
            self._being_decomposed.remove(op)
        if result is NotImplemented:
            raise _RanOnHostError(op)
        return result


class _OnDevice(torch.fx.Interpreter):
    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is torch.ops.aten._assert_tensor_metadata.default:
            return None
        if target is torch.ops.aten.lift_fresh_copy.default:
            return args[0].clone()
        device = devices.device()
        args, kwargs = pytree.tree_map_only(torch.device, lambda _: device, (args, kwargs))
        return super().call_function(target, args, kwargs)


def record(module: torch.fx.GraphModule, inputs: Sequence[object]) -> Recording:
    """Runs the module on copies of `inputs`.

    An op that has no lowering is replaced by its decomposition, and the recording restarts.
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
) -> Recording:
    device = devices.device()
    moved = [_to_device(each) if isinstance(each, torch.Tensor) else each for each in inputs]
    engine.submit(device.index)
    tensors = _tensors(moved)
    # A copy keeps the first value, should the module write to an input.
    arguments = [each.clone() for each in tensors]
    # Any read after this mark submits the copies too, which is how it is noticed below.
    engine.mark(device.index)
    interpreter = _OnDevice(module)
    interpreter.extra_traceback = False
    rng_state = engine.rng_state(device.index)
    try:
        with torch.no_grad(), torch.autocast("xla", enabled=False), mode:
            outputs = interpreter.run(*moved)
        has_drawn = engine.rng_state(device.index) != rng_state
    finally:
        engine.set_rng_state(device.index, rng_state)
    if has_drawn:
        raise NotImplementedError(
            "cannot export a program that draws random numbers, since every call would draw the "
            "same ones: for dropout, call model.eval() first"
        )
    if not all(torch.ops.markstep._is_pending(each) for each in arguments if each.numel()):
        raise NotImplementedError(
            "cannot export a program that is too large for one graph, or that runs part of itself "
            "while it is recorded"
        )
    if any(map(_differ_in_layout, tensors, arguments)):
        raise NotImplementedError("cannot export a program that reshapes an input in place")
    written = {at: each for at, each in enumerate(tensors) if torch.ops.markstep._is_pending(each)}
    return Recording(arguments, list(outputs), written)


def _to_device(tensor: torch.Tensor) -> torch.Tensor:
    moved = tensor.detach().cpu().contiguous().to(devices.device())
    # Indices that come straight from the host are checked at the call and not in the graph, which
    # would check the example alone.
    return moved + 0 if moved.dtype == torch.int64 else moved


def _differ_in_layout(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape != second.shape or not first.is_contiguous()


def _host_calls() -> dict[str, int | None]:
    names = [name for name in metrics.counter_names() if "::" in name]
    return {name: metrics.counter_value(name) for name in names if not name.startswith("xla::")}


def _tensors(values: object) -> list[torch.Tensor]:
    return [each for each in pytree.tree_leaves(values) if isinstance(each, torch.Tensor)]
