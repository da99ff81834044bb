"""Finishes what a program leaves for later, so that no failure of it is missed."""

from collections.abc import Iterable

from markstep._runtime import completion
from markstep._runtime.closures import step_closures
from markstep._runtime.native import engine

# A closure may add another, and one that always does must not keep the program from ending.
_MOST_ROUNDS = 4

_abandoned: list[bool] = []


def drain(device_indices: Iterable[int] | None = None) -> None:
    """Runs the devices' pending work and last closures, and waits. Raises the first failure."""
    if errors := failures_of_draining(device_indices):
        for later in errors[1:]:
            errors[0].add_note(f"then raised {type(later).__name__}: {later}")
        raise errors[0]


def abandon() -> None:
    """From now on, draining only waits for the async closures that have been started."""
    _abandoned[:] = [True]


def failures_of_draining(device_indices: Iterable[int] | None = None) -> list[Exception]:
    if device_indices is None:
        device_indices = sorted({*engine.started_devices(), *step_closures.device_indices()})
    errors, default = [], engine.default_device()
    try:
        for index in device_indices:
            engine.set_default_device(index)
            errors += _drain_device(index)
    finally:
        engine.set_default_device(default)
    return errors


def _drain_device(index: int) -> list[Exception]:
    if _abandoned:
        return step_closures.finish(index, runs_waiting=False)
    errors = _finish_work(index)
    for _ in range(_MOST_ROUNDS):
        errors += step_closures.finish(index, runs_waiting=True)
        errors += _finish_work(index)
        if not step_closures.are_waiting(index):
            break
    return errors


def _finish_work(index: int) -> list[Exception]:
    try:
        if index in engine.started_devices():
            engine.submit(index)
            engine.wait(index)
    except Exception as error:
        return [error]
    finally:
        completion.wait_for_callbacks(index)
    return []
