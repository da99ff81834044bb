"""Runs the work and the closures that a program leaves pending, so that no failure is missed."""

from collections.abc import Iterable

from markstep._runtime import completion
from markstep._runtime.closures import step_closures
from markstep._runtime.native import engine

# A closure may add another, and one that always does must not keep the program from ending.
_MOST_ROUNDS = 4

_cancelled: list[bool] = []


def flush_devices(device_indices: Iterable[int] | None = None) -> None:
    """Runs the devices' pending work and last closures, and waits. Raises the first failure."""
    if errors := collect_failures(device_indices):
        for later in errors[1:]:
            errors[0].add_note(f"then raised {type(later).__name__}: {later}")
        raise errors[0]


def cancel() -> None:
    """From now on, a flush drops pending work, and only waits for async closures under way."""
    _cancelled[:] = [True]


def collect_failures(device_indices: Iterable[int] | None = None) -> list[Exception]:
    """Does what `flush_devices` does, but returns the failures and raises none."""
    if device_indices is None:
        device_indices = sorted({*engine.started_devices(), *step_closures.device_indices()})
    errors, default = [], engine.default_device()
    try:
        for index in device_indices:
            engine.set_default_device(index)
            errors += _flush_device(index)
    finally:
        engine.set_default_device(default)
    return errors


def _flush_device(index: int) -> list[Exception]:
    if _cancelled:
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
