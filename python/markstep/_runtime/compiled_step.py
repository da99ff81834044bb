"""`compile`, which makes a function or a block a step of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from markstep._runtime import step, sync_causes
from markstep._runtime.eager_mode import eager_mode_context
from markstep._runtime.native import engine


class _GraphLimit:
    """Counts the different sequences of ops, by their tensors' shapes, that a function makes."""

    def __init__(self, most: int | None) -> None:
        self._most = most
        self._seen: set[int | None] = set()

    @contextmanager
    def watch(self) -> Iterator[None]:
        if self._most is None:
            yield
            return
        outer = engine.exchange_call_digest(0)
        try:
            yield
        finally:
            digest = engine.exchange_call_digest(outer)
        if digest not in self._seen and len(self._seen) == self._most:
            raise RuntimeError(
                f"Maximum number of different graphs allowed per function exceeded: {self._most}"
            )
        self._seen.add(digest)


@contextmanager
def _own_step(full_graph: bool, limit: _GraphLimit, name: str | None) -> Iterator[None]:
    def end_step(cause: sync_causes.Cause) -> None:
        step.end_step(engine.default_device(), cause=cause)

    with eager_mode_context(False):
        was_allowed = engine.is_execution_allowed()
        try:
            # Inside another function's full graph, this one is just a part of it.
            if was_allowed:
                end_step(sync_causes.BEFORE_COMPILE)
            engine.allow_execution(was_allowed and not full_graph)
            with limit.watch():
                yield
        finally:
            engine.allow_execution(was_allowed)
            if was_allowed:
                end_step(sync_causes.COMPILE._replace(graph_name=name))


def compile(
    f: Callable[..., Any] | None = None,
    full_graph: bool = False,
    name: str | None = None,
    max_different_graphs: int | None = None,
) -> Any:
    """Makes `f` a step of its own. With no `f`, gives a decorator that is also a context.

    It ends the step on entry and on exit, and turns eager mode off in between. With `full_graph`,
    a read or a sync inside raises `RuntimeError`; so does one graph more than
    `max_different_graphs`. `name` is the graph's in what `PT_XLA_DEBUG` prints.
    """
    if max_different_graphs is not None and max_different_graphs < 1:
        raise ValueError(f"max_different_graphs must be at least 1, not {max_different_graphs}")
    context = _own_step(full_graph, _GraphLimit(max_different_graphs), name)
    return context if f is None else context(f)
