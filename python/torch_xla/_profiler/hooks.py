"""Where the profiler and the explanations join in: at import, and around each step end."""

from collections.abc import Callable

from torch_xla import _environment
from torch_xla._profiler import explanations, sources

_once_before_step: list[Callable[[], None]] = []
_after_each_step: list[Callable[[], None]] = [explanations.advise]


def install() -> None:
    sources.skip_libraries()
    explanations.read_environment()
    # Many scripts set the variables after their imports.
    _once_before_step.append(explanations.read_environment)
    if folder := _environment.profile_folder():
        from torch_xla._profiler.whole_run import WholeRun

        _after_each_step.append(WholeRun(folder).after_step)


def before_step_end() -> None:
    if _once_before_step:
        calls = _once_before_step.copy()
        _once_before_step.clear()
        for call in calls:
            call()


def after_step_end() -> None:
    for call in _after_each_step:
        call()
