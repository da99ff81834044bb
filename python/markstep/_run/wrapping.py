"""Wraps PyTorch's functions so that the script's tracebacks do not show the wrappers.

`markstep._torch.patching` would load the engine, which a script that stays on the host never needs.
"""

import functools
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

from markstep._runtime.dispatch_modes import hide_from_dynamo

_Function = TypeVar("_Function", bound=Callable[..., Any])
# These stand in for functions of PyTorch's, too.
_WRAPPING_MODULES = ("markstep._torch.", "markstep._run.mixing", "markstep._run.mixed_gradients")
_transparent_code: set[CodeType] = set()


def transparent(function: _Function) -> _Function:
    """Marks a function that only passes the script's call on. Dynamo leaves it alone, too."""
    _transparent_code.add(function.__code__)
    hide_from_dynamo(function, callees_too=False)
    return function


def hide_wrappers(error: BaseException) -> None:
    """Drops our wrappers' frames from the traceback. A bare `raise` adds none back."""
    while error.__traceback__ and _is_wrapper(error.__traceback__.tb_frame):
        error.__traceback__ = error.__traceback__.tb_next
    entry = error.__traceback__
    while entry and entry.tb_next:
        if _is_wrapper(entry.tb_next.tb_frame):
            entry.tb_next = entry.tb_next.tb_next
        else:
            entry = entry.tb_next


def _is_wrapper(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return frame.f_code in _transparent_code or module.startswith(_WRAPPING_MODULES)


def wrap(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    """Makes `owner.name(...)` call `replacement(original, ...)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    @transparent
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return replacement(original, *args, **kwargs)
        except BaseException as error:
            hide_wrappers(error)
            raise

    # TorchScript compiles what this returns in the wrapper's place.
    wrapper.__prepare_scriptable__ = lambda: original  # type: ignore[attr-defined]
    setattr(owner, name, wrapper)
