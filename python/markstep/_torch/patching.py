"""Wraps PyTorch's Python functions where they have no hook for a device."""

import functools
from collections.abc import Callable
from typing import Any

from markstep._runtime.dispatch_modes import hide_from_dynamo
from markstep._torch.tracebacks import hide_wrappers


def wrap(owner: object, name: str, replacement: Callable[..., Any]) -> None:
    """Makes `owner.name(...)` call `replacement(original, ...)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return replacement(original, *args, **kwargs)
        except BaseException as error:
            hide_wrappers(error)
            raise

    hide_from_dynamo(wrapper, callees_too=True)
    setattr(owner, name, wrapper)
