"""Names regions of a training loop, for captures and for the ops that are recorded in them."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

from torch.autograd import profiler as _torch_profiler
from torch.compiler import is_dynamo_compiling as _is_dynamo_compiling

from markstep._runtime import step
from markstep._runtime.native import engine

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class Trace:
    """A named region: an event in a capture, and a scope of the ops that are recorded in it.

    It is an event in a `torch.profiler` capture too, and near free outside any.
    """

    _KIND = "scope"

    def __init__(self, name: str, **kwargs: object) -> None:
        self.name = name
        self._details = kwargs
        self._entries: list[tuple[engine.Scope | None, Any]] = []

    def __enter__(self) -> Self:
        if _is_dynamo_compiling():  # A call into the engine would split the graph.
            self._entries.append((None, None))
            return self
        scope = engine.Scope(str(self.name))
        event: Any = None
        if _torch_profiler._is_profiler_enabled:
            event = _torch_profiler.record_function(self.name, self._describe() or None)
            event.__enter__()
        self._entries.append((scope, event))
        return self

    def __exit__(self, *exception: object) -> None:
        scope, event = self._entries.pop()
        if scope is not None:
            scope.end(self._KIND, self._describe() if engine.is_capturing() else "")
        if event is not None:
            event.__exit__(*exception)

    def _describe(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self._details.items())


class StepTrace(Trace):
    """A region that ends the step on exit, so that a device loader does not end it again."""

    _KIND = "step"

    def __exit__(self, *exception: object) -> None:
        try:
            step.end_traced_step()
        finally:
            super().__exit__(*exception)


def trace_me(
    scope: str,
) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """A decorator that makes each call a `Trace` named `scope`."""

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        @functools.wraps(function)
        def traced(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            with Trace(scope):
                return function(*args, **kwargs)

        return traced

    return decorate
