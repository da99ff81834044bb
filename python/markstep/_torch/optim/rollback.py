"""Makes an optimizer's step all or nothing, on the host too.

The engine undoes what a failed step wrote on the device. But `optimizer.step()` has run by then,
where eager would have raised before it, so its counts and any new state are rolled back here.
"""

import functools
import inspect
import itertools
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch.optim import LBFGS, Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from markstep._runtime import step
from markstep._runtime.native import engine
from markstep._runtime.optimizers import is_builtin
from markstep._torch.optim.state_placement import follow_parameters
from markstep._torch.optim.undo_log import UndoLog

_UNDO_LOG = "_xla_undo_log"
_STEP_CODE = Optimizer.profile_hook_step(print).__code__
# By id: the optimizers that have a log, and those whose last step assigned to a tensor's `data`.
_logged: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
_reassigning: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()


def install() -> None:
    register_optimizer_step_pre_hook(_before_step)
    step.after_submit.append(_after_step_end)


def _before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
    """Runs before each step of every optimizer."""
    if torch.compiler.is_compiling():
        if _has_device_parameters(optimizer):
            _begin_uncompiled(optimizer)
    elif _begin(optimizer):
        if len(args) > 1 and _may_call_again(optimizer, args[1]):
            return (args[0], _one_update_per_call(optimizer, args[1]), *args[2:]), kwargs
        if kwargs and _may_call_again(optimizer, kwargs.get("closure")):
            return args, kwargs | {"closure": _one_update_per_call(optimizer, kwargs["closure"])}
    return None


def _after_step_end(device_index: int) -> None:
    """Restores the weights whose `data` a failed step assigned, before the next forward pass."""
    for optimizer in _alive(_reassigning) if _reassigning else ():
        log = optimizer.__dict__.get(_UNDO_LOG)
        if log is None or log.confirm(optimizer, device_index):
            _reassigning.pop(id(optimizer), None)


def _after_step(optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
    if not torch.compiler.is_compiling():
        _end(optimizer)
    elif _has_device_parameters(optimizer):
        _end_uncompiled(optimizer)


def _begin(optimizer: Optimizer) -> bool:
    """Returns whether a step on the device has begun."""
    # The state moves before the snapshot, so that a failed step does not undo a move.
    if not (engine.has_started() and (devices := follow_parameters(optimizer))):
        return False
    if (log := optimizer.__dict__.get(_UNDO_LOG)) is None:
        _add_other_hooks()
        log = optimizer.__dict__[_UNDO_LOG] = UndoLog()
        _logged[id(optimizer)] = optimizer
    if (running := log.running) and _is_inner_step(optimizer):
        running.has_inner_steps = True
        return False
    log.begin(optimizer, devices)
    return True


def _end(optimizer: Optimizer) -> None:
    log = optimizer.__dict__.get(_UNDO_LOG)
    if log is None or (running := log.running) is None:
        return
    if not (running.has_inner_steps and _is_inner_step(optimizer)):
        log.end()
        if running.old_data:
            _reassigning[id(optimizer)] = optimizer


def _is_inner_step(optimizer: Optimizer) -> bool:
    """Whether this step runs inside another of the same optimizer, as in `super().step()`.

    We look at the stack. The hooks cannot count the calls, since none runs after an exception.
    """
    frame, steps = inspect.currentframe(), 0
    while frame is not None and steps < 2:
        steps += frame.f_code is _STEP_CODE and frame.f_locals.get("self") is optimizer
        frame = frame.f_back
    return steps == 2


def _may_call_again(optimizer: Optimizer, closure: object) -> bool:
    """Whether the optimizer may call `closure` several times in a step, and we can wrap it."""
    if isinstance(optimizer, LBFGS):
        return callable(closure)
    # Any other kind of closure may have methods that the optimizer calls.
    return type(closure) is FunctionType and not is_builtin(optimizer)


def _one_update_per_call(optimizer: Optimizer, closure: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `closure`, so that each call after the first begins a new update.

    If such a call raises in eager PyTorch, the updates before it stay in effect.
    """
    calls = itertools.count()

    @functools.wraps(closure)
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        log = optimizer.__dict__.get(_UNDO_LOG)
        if next(calls) and log and (running := log.running):
            log.end()
            log.begin(optimizer, running.devices)
            if log.running:
                log.running.has_inner_steps = running.has_inner_steps
        return closure(*args, **kwargs)

    return evaluate


# These break the graph, as PyTorch's optimizers do anyway on both sides of their step.
_begin_uncompiled = _disable_dynamo(_begin)
_end_uncompiled = _disable_dynamo(_end)


@functools.cache
def _add_other_hooks() -> None:
    register_optimizer_step_post_hook(_after_step)
    engine.on_failure(_after_failure)


def _after_failure() -> None:
    for optimizer in _alive(_logged):
        if log := optimizer.__dict__.get(_UNDO_LOG):
            log.recover(optimizer)


def _alive(optimizers: weakref.WeakValueDictionary[int, Optimizer]) -> list[Optimizer]:
    """Returns the optimizers. Unlike `values`, this is safe while another thread adds one."""
    return [each for reference in optimizers.valuerefs() if (each := reference()) is not None]


def _has_device_parameters(optimizer: Optimizer) -> bool:
    return any(each.is_xla for group in optimizer.param_groups for each in group["params"])
