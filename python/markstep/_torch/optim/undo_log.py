"""Keeps a snapshot for each optimizer step that may still fail, and restores it if one does."""

import threading
from collections.abc import Iterable

import torch
from torch.optim import Optimizer

from markstep._runtime.native import engine
from markstep._torch.optim.snapshot import Snapshot, StateCopy, is_plain_device_tensor


class UndoLog:
    """The steps of one optimizer that a failure may still undo.

    The log is an attribute of the optimizer. It holds parameters, which may refer to their
    optimizer, so even a weak dictionary of ours would keep them all alive.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.finished: list[Snapshot] = []
        self.running: Snapshot | None = None

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """Pickles as None: a copy has no steps to undo, and a file must load without markstep."""
        return type(None), ()

    def begin(self, optimizer: Optimizer, devices: Iterable[int]) -> None:
        last = self.finished[-1:]  # Another thread may raise a failure, and empty the list.
        has_succeeded = not last or last[0].has_succeeded()
        if not has_succeeded and not last[0].is_settled():
            _await_outcome(last[0])
        with self.lock:
            if has_succeeded and len(self.finished) <= 1:
                self.finished = []
            else:
                self.roll_back(optimizer)
            is_known = last and last[0].state_copy.is_current(optimizer)
            state_copy = last[0].state_copy if is_known else StateCopy(optimizer)
            self.running = Snapshot(optimizer, devices, state_copy)
        for index in devices:
            engine.begin_update(index)

    def end(self) -> None:
        with self.lock:
            if self.running is not None:
                self.running.finish()
                self.finished.append(self.running)
                self.running = None

    def confirm(self, optimizer: Optimizer, device_index: int) -> bool:
        """Rolls the last step back if it failed. Returns False if this device cannot tell yet."""
        for last in self.finished[-1:]:
            if device_index not in last.devices:
                return False
            if not all(update.is_submitted() for update in last.updates):
                return False
            _await_outcome(last)
        with self.lock:
            if self.running is None:
                self.roll_back(optimizer)
        return True

    def roll_back(self, optimizer: Optimizer) -> None:
        """Rolls back the steps that are known to have failed, and forgets those that succeeded."""
        # Steps end in order. One that had ended before we looked cannot be undone afterwards.
        settled = 0
        while settled < len(self.finished) and self.finished[settled].is_settled():
            settled += 1
        while self.finished and self.finished[-1].is_undone():
            self.finished.pop().restore()
        for index, snapshot in enumerate(self.finished[:settled]):
            if snapshot.is_undone():
                _subtract_step_counts(optimizer, snapshot, self.finished[index + 1 :])
        del self.finished[:settled]

    def recover(self, optimizer: Optimizer) -> None:
        """Rolls back after a failure, including a step that this thread is in the middle of."""
        with self.lock:
            if self.running is not None:
                if self.running.thread != threading.get_ident():
                    return  # Its own thread rolls back at its next step.
                self.running.finish()
                self.running.restore()
                self.running = None
            self.roll_back(optimizer)
            _drop_failed_gradients(optimizer)


def _await_outcome(last: Snapshot) -> None:
    """Waits until it is known whether the last step succeeded, since the next one reads its state.

    That is known once the last op that may raise has run, which is mostly early in the step.
    """
    if not last.has_changed_the_host():
        return
    if not all(update.is_submitted() for update in last.updates) and last.holds_replaced_tensors():
        # In a loop that never syncs, the snapshots would keep every step's tensors alive.
        for index in last.devices:
            engine.submit(index)
    for update in last.updates:
        update.wait_for_checks()


def _subtract_step_counts(optimizer: Optimizer, undone: Snapshot, later: list[Snapshot]) -> None:
    """Takes a failed step out of the step counts, when later steps have already succeeded.

    That happens on an accelerator, which reports a failure late.
    """
    before = undone.counts()
    amounts = {key: count - before.get(key, 0) for key, count in later[0].counts().items()}
    now = Snapshot(optimizer, (), StateCopy(optimizer))
    now.finish()
    for snapshot in (*later, now):
        snapshot.lower_counts(amounts)
    now.restore()
    for weight, state in list(optimizer.state.items()):
        tensors = filter(is_plain_device_tensor, state.values()) if isinstance(state, dict) else ()
        if any(torch.ops.markstep._is_poisoned(_values_of(tensor)) for tensor in tensors):
            del optimizer.state[weight]


def _drop_failed_gradients(optimizer: Optimizer) -> None:
    """Removes the gradients that a failed step made.

    Eager would not have made them, and the next backward pass would add to them.
    """
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if is_plain_device_tensor(weight.grad) and torch.ops.markstep._is_from_failed_step(
                _values_of(weight.grad)
            ):
                weight.grad = None


def _values_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself, or the dense one that has the values of a sparse tensor."""
    if tensor.layout == torch.strided:
        return tensor
    return tensor._values() if tensor.is_sparse else tensor.values()
