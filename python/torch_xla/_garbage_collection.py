"""PyTorch/XLA's helpers that collect garbage and wait for its memory. `xm` exports them."""

import gc
from collections.abc import Callable

from markstep._runtime import metrics_report, step
from markstep._runtime.native import engine
from markstep._support import environment
from torch_xla.utils.utils import get_print_fn, null_print


def run_gc(debug_gc: int | None = None, gc_wait: float = 0, is_final: bool = False) -> None:
    """Collects garbage until none is left, and waits until its memory is released.

    With `debug_gc` (default: `XLA_DEBUG_GC`), reports the counts and the metrics on stderr.
    """
    report = get_print_fn(environment.DEBUG_GC.is_on() if debug_gc is None else debug_gc)
    report(f"GC freed {_collect_all()} objects; {len(gc.garbage)} cannot be collected")
    wait_for_released_tensors(gc_wait, report)
    report(metrics_report.full_report())


def wait_for_released_tensors(
    max_wait: float | None = None, print_fn: Callable[[str], object] = null_print
) -> bool:
    """Waits until the memory of dead tensors is free.

    Only submitted work holds on to a dead tensor. That always ends, so `max_wait` is unused.
    """
    if engine.has_started():
        step.wait_device_ops()
    print_fn(f"The devices hold {metrics_report.format_bytes(engine.memory_use()[0])}")
    return True


def force_release_tensors() -> int:
    """Frees the tensors that only garbage refers to. Returns the number of objects freed."""
    count = _collect_all()
    wait_for_released_tensors()
    return count


def _collect_all() -> int:
    return sum(iter(gc.collect, 0))
