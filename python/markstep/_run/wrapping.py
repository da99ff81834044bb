"""Wraps PyTorch's functions so that the script's tracebacks do not show the wrappers.

Unlike `markstep._torch.patching`, it lets Dynamo and TorchScript reach the script's code behind.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from markstep._runtime.dispatch_modes import hide_from_dynamo
from markstep._torch.tracebacks import hide_wrappers, wrapper_code

_Function = TypeVar("_Function", bound=Callable[..., Any])


def transparent(function: _Function) -> _Function:
    """Marks a function that only passes the script's call on. Dynamo leaves it alone, too."""
    wrapper_code.add(function.__code__)
    hide_from_dynamo(function, callees_too=False)
    return function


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
