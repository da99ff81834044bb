"""Runs backward passes through the device on the calling thread.

They only record, so a thread of their own gains nothing, and Ctrl-C could not reach it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import Variable

from markstep._runtime.dispatch_modes import hide_from_dynamo
from markstep._runtime.native import engine
from markstep._torch.patching import wrap
from markstep._torch.tracebacks import hide_wrappers


class _Engine(torch._C._ImperativeEngine):
    """PyTorch's Python object holds no state, so this one serves the same autograd engine."""

    def run_backward(self, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        stops_threads = torch._C._is_multithreading_enabled() and _may_reach_device(tensors)
        try:
            if stops_threads:
                torch._C._set_multithreading_enabled(False)
            return super().run_backward(tensors, *args, **kwargs)
        except BaseException as error:
            hide_wrappers(error)
            raise
        finally:
            if stops_threads:
                torch._C._set_multithreading_enabled(True)


@functools.cache
def install() -> None:
    hide_from_dynamo(_Engine.run_backward, callees_too=False)
    hide_from_dynamo(_may_reach_device, callees_too=True)
    Variable._execution_engine = _Engine()
    for kind in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        wrap(kind, "__call__", _run_script)


def _run_script(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs a TorchScript call with autograd's threads off.

    TorchScript's `autograd.grad` does not come through Python. It would find no thread for the
    device, if autograd had started its threads before the device's first use.
    """
    if not engine.has_started() or not _may_reach_device(args):
        return original(*args, **kwargs)
    with torch.autograd.set_multithreading_enabled(False):
        return original(*args, **kwargs)


def _may_reach_device(roots: Sequence[object]) -> bool:
    if not engine.has_started():
        return False
    for root in roots:
        if isinstance(root, torch.Tensor) and not root.is_cpu:
            return root.device.type == "xla"
    # A loss on the host may come from the device. The host's own nodes run on the calling thread
    # either way, so only another accelerator could tell.
    return not (torch.cuda.is_initialized() or torch.xpu.is_initialized())  # type: ignore[no-untyped-call, unused-ignore]
