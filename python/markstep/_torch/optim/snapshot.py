"""The part of an optimizer's state that lives on the host, as it was before one step."""

import itertools
import operator
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.optim import Optimizer

from markstep._runtime.native import engine
from markstep._runtime.optimizers import is_builtin

_ABSENT, _END = object(), object()


class StateCopy:
    """Shallow copies of an optimizer's state dicts. Steps that replace no value share one copy."""

    def __init__(self, optimizer: Optimizer) -> None:
        dicts = [
            each for each in (optimizer.state, *optimizer.state.values()) if isinstance(each, dict)
        ]
        self.copies: list[tuple[dict[Any, Any], dict[Any, Any]]] = [(x, x.copy()) for x in dicts]
        self.host_tensors = [
            value
            for state in dicts
            for value in state.values()
            if type(value) is torch.Tensor and value.is_cpu and value.numel() == 1
        ]
        self.is_builtin = is_builtin(optimizer)
        self._state = optimizer.state
        self._views = [*dicts, *map(dict.values, dicts), [_END]]
        self._seen = list(itertools.chain(*self._views))

    def is_current(self, optimizer: Optimizer) -> bool:
        """Whether the optimizer's dicts still hold the very keys and values that were copied."""
        # `_END` is last on both sides, so a difference in length shows as a difference in value.
        now = itertools.chain(*self._views)
        return optimizer.state is self._state and all(map(operator.is_, now, self._seen))


class Snapshot:
    """An optimizer's state before one step. Tensors on the device are held, not copied."""

    # A snapshot is made at every step, so what most steps leave empty has its default here.
    updates: Sequence["engine.Update"] = ()  # One for each device, once the step has returned.
    has_inner_steps = False
    # Some optimizers count in their groups. A scheduler's later changes must not be undone.
    groups: Sequence[tuple[dict[str, Any], dict[str, Any]]] = ()
    group_changes: Sequence[tuple[dict[str, Any], str, Any]] = ()
    # An update such as `weight.data = weight.data - step` swaps the storage, which the engine
    # cannot undo. So we keep each tensor's old data, and `finish` drops the unchanged ones.
    old_data: Sequence[tuple[torch.Tensor, torch.Tensor]] = ()

    def __init__(self, optimizer: Optimizer, devices: Iterable[int], state_copy: StateCopy) -> None:
        self.devices = devices
        self.thread = threading.get_ident()
        self.state_copy, self.states = state_copy, state_copy.copies
        self.host_numbers = list(map(torch.Tensor.item, state_copy.host_tensors))
        if not state_copy.is_builtin:  # PyTorch's own optimizers change neither of these.
            self.groups = [(group, group.copy()) for group in optimizer.param_groups]
            self.old_data = [(tensor, tensor.data) for tensor in self._tensors()]

    def _tensors(self) -> Iterable[torch.Tensor]:
        weights = (group["params"] for group, _ in self.groups)
        values = (saved.values() for _, saved in self.states)
        tensors = filter(is_plain_device_tensor, itertools.chain(*weights, *values))
        return (tensor for tensor in tensors if tensor.layout == torch.strided)

    def finish(self) -> None:
        """Marks the end of the step, and keeps only what the step has changed."""
        if self.old_data:
            self.old_data = [(x, old) for x, old in self.old_data if x.data_ptr() != old.data_ptr()]
        self.updates = list(map(engine.end_update, self.devices))
        for group, saved in self.groups:
            if not _is_unchanged(group, saved):
                changes = [
                    (group, name, saved.get(name, _ABSENT))
                    for name, value in group.items()
                    if saved.get(name, _ABSENT) is not value
                ]
                self.group_changes = [*self.group_changes, *changes]

    def _host_values(self) -> Iterable[tuple[torch.Tensor, Any]]:
        return zip(self.state_copy.host_tensors, self.host_numbers, strict=True)

    def has_succeeded(self) -> bool:
        """Whether the step's work has ended on every device, and nothing undid it."""
        for update in self.updates:  # noqa: SIM110  A generator would cost each step a frame.
            if not update.is_settled() or update.is_undone():
                return False
        return True

    def is_undone(self) -> bool:
        return any(map(engine.Update.is_undone, self.updates))

    def is_settled(self) -> bool:
        return all(map(engine.Update.is_settled, self.updates))

    def has_changed_the_host(self) -> bool:
        return bool(self.host_numbers or self.group_changes or self.old_data) or not all(
            itertools.starmap(_is_unchanged, self.states)
        )

    def holds_replaced_tensors(self) -> bool:
        return bool(self.old_data) or any(
            state.get(name) is not value and is_plain_device_tensor(value)
            for state, saved in self.states
            for name, value in saved.items()
        )

    def restore(self) -> None:
        for tensor, old in self.old_data:
            tensor.data = old
        for state, saved in self.states:
            state.clear()
            state.update(saved)
        with torch.inference_mode():
            for tensor, number in self._host_values():
                tensor.fill_(number)
        for group, name, value in self.group_changes:
            if value is _ABSENT:
                group.pop(name, None)
            else:
                group[name] = value

    def counts(self) -> dict[int, Any]:
        """The step counts that were on the host, by the identity of their parameter's state."""
        numbers = {id(tensor): number for tensor, number in self._host_values()}
        found = {
            id(state): numbers.get(id(saved["step"]), saved["step"])
            for state, saved in self.states
            if "step" in saved
        }
        return {key: count for key, count in found.items() if isinstance(count, int | float)}

    def lower_counts(self, amounts: dict[int, Any]) -> None:
        """Subtracts from the saved step counts. `amounts` has the keys that `counts` gives."""
        by_tensor = {}
        self.states = [(state, saved.copy()) for state, saved in self.states]  # They are shared.
        for state, saved in self.states:
            if id(state) not in amounts or "step" not in saved:
                continue
            if isinstance(saved["step"], torch.Tensor):
                by_tensor[id(saved["step"])] = amounts[id(state)]
            else:
                saved["step"] -= amounts[id(state)]
        self.host_numbers = [
            number - by_tensor.get(id(tensor), 0) for tensor, number in self._host_values()
        ]


def _is_unchanged(now: dict[Any, Any], saved: dict[Any, Any]) -> bool:
    """Compares the values by identity, since comparing tensors would read them."""
    return len(now) == len(saved) and all(map(operator.is_, now.values(), saved.values()))


def is_plain_device_tensor(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.is_xla
