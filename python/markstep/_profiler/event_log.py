"""Shares the engine's one log of events among listeners.

A script under `markstep profile` may take captures of its own.
"""

import os
import threading
from typing import Protocol

from markstep._profiler.events import Event
from markstep._runtime.native import engine

# About 250,000 events.
MOST_BYTES = 128 << 20


class Listener(Protocol):
    def take(self, events: list[Event], thread_names: dict[int, str], dropped: int) -> None:
        """Gets the events that have ended since the last call, in the order of their ends."""


_lock = threading.RLock()
_listeners: list[Listener] = []
# Python forgets a thread's name when it ends, and a replica's thread ends with each pass.
_thread_names: dict[int, str] = {}


def subscribe(listener: Listener) -> None:
    with _lock:
        if _listeners:
            flush()
        else:
            engine.start_capture(MOST_BYTES)
        _listeners.append(listener)


def unsubscribe(listener: Listener) -> None:
    """Delivers the last events first."""
    with _lock:
        try:
            _deliver(*(engine.take_events if len(_listeners) > 1 else engine.stop_capture)())
        finally:
            _listeners.remove(listener)


def flush() -> None:
    """Empties the log into the listeners."""
    with _lock:
        _deliver(*engine.take_events())


def keep_thread_name() -> None:
    """Remembers this thread's name, since it may end before its events are delivered."""
    if engine.is_capturing():
        _thread_names[threading.get_native_id()] = threading.current_thread().name


def _deliver(rows: "list[engine._Event]", engine_threads: dict[int, str], dropped: int) -> None:
    events = list(map(Event._make, rows))
    names = {thread.native_id or 0: thread.name for thread in threading.enumerate()}
    names |= _thread_names | engine_threads
    _thread_names.clear()
    for listener in _listeners:
        listener.take(events, names, dropped)


def _forget_in_child() -> None:
    global _lock  # noqa: PLW0603  Another thread may have held it.
    _lock = threading.RLock()
    if _listeners:
        _listeners.clear()
        engine.discard_capture()


os.register_at_fork(after_in_child=_forget_in_child)
