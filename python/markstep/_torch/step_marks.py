"""Marks each optimizer step and backward pass, in a script that `markstep profile` runs.

The profile counts training steps by these. A script may sync many times in a step, or never.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.weak import WeakIdKeyDictionary

from markstep._runtime.native import engine
from markstep._support import environment
from markstep._torch.patching import wrap

# An `id` would not do, since a new optimizer may get that of a dead one.
_numbers = WeakIdKeyDictionary()  # type: ignore[no-untyped-call, unused-ignore]
_next_number = itertools.count(1)
_stepping: set[int] = set()


def install() -> None:
    if environment.PROFILE_FOLDER.get():
        register_optimizer_step_pre_hook(_before_step)
        register_optimizer_step_post_hook(_after_step)
        wrap(torch.autograd, "backward", _run_backward)


def _before_step(optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
    if not torch.compiler.is_compiling():
        _stepping.add(id(optimizer))


def _after_step(optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
    # A step that calls `super().step()` runs the hooks twice, and counts once.
    if torch.compiler.is_compiling() or id(optimizer) not in _stepping:
        return
    _stepping.remove(id(optimizer))
    if optimizer not in _numbers:
        _numbers[optimizer] = next(_next_number)
    mark = engine.Scope(f"{type(optimizer).__name__}.step")
    mark.end("update", f"optimizer {_numbers[optimizer]}")


def _run_backward(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    # Reentrant checkpointing runs a backward pass inside another.
    if not torch.compiler.is_compiling() and torch._C._current_graph_task_id() == -1:
        engine.Scope("backward").end("backward", "")
    return result
