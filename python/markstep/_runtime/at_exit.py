"""Flushes the devices when the process exits, and makes a failure its exit status."""

import atexit
import concurrent.futures.thread  # noqa: F401  Its exit hook must come before ours, to run after it.
import contextlib
import multiprocessing.util
import os
import sys
import threading
import traceback

from markstep._runtime import flush, step
from markstep._runtime.closures import step_closures
from markstep._runtime.native import engine

# Priorities among the finalizers of `multiprocessing`. Its queues close at 10, and flush at -5.
_BEFORE_QUEUES_CLOSE, _AFTER_QUEUES_FLUSH = 100, -100


class _Exit:
    def __init__(self) -> None:
        self._inherited_devices: set[int] = set()
        self._inherited_exception: BaseException | None = None
        self._has_failed = False

    def install(self) -> None:
        with contextlib.suppress(RuntimeError):  # Shutdown has begun.
            threading._register_atexit(self._begin_shutdown)  # type: ignore[attr-defined]
        # A child of `multiprocessing` runs this as its target returns. Any other process runs it
        # after the program's own exit handlers, which may have left more work.
        multiprocessing.util.Finalize(None, self._flush, exitpriority=_BEFORE_QUEUES_CLOSE)
        multiprocessing.util.register_after_fork(self, _Exit._install_in_forked_process)
        os.register_at_fork(after_in_child=self._reset_after_fork)

    def _begin_shutdown(self) -> None:
        """Flushes early: a closure may need a thread pool, and pools refuse work after this."""
        engine.park_daemon_threads_at_exit()
        # Handlers run last to first, so one that is added now runs before those that close the
        # files and writers which a last closure needs.
        atexit.register(self._flush)
        if all(each.daemon or each is threading.main_thread() for each in threading.enumerate()):
            self._flush()
        else:  # Another thread may be in the middle of a step.
            step_closures.wait_for_async()

    def _install_in_forked_process(self) -> None:
        multiprocessing.util.Finalize(None, self._flush, exitpriority=_BEFORE_QUEUES_CLOSE)
        multiprocessing.util.Finalize(None, self._exit_if_failed, exitpriority=_AFTER_QUEUES_FLUSH)

    def _reset_after_fork(self) -> None:
        self._inherited_devices = set(engine.started_devices())
        self._inherited_exception = sys.exception()
        self._has_failed = False

    def _own_devices(self) -> list[int]:
        """Returns the devices that this process has used itself.

        A forked child, such as a loader's worker, must not run its parent's pending step.
        """
        started = set(engine.started_devices()) - self._inherited_devices
        return sorted({*started, *step.devices_with_steps(), *step_closures.device_indices()})

    def _flush(self) -> None:
        if self._is_ending_by_exception() or engine.wait_was_interrupted():
            flush.cancel()
        errors: list[BaseException]
        try:
            errors = list(flush.collect_failures(self._own_devices()))
        except BaseException as interruption:
            flush.cancel()
            errors = [interruption]
        for error in errors:
            print("markstep: work that was left at exit has failed.", file=sys.stderr)
            traceback.print_exception(error)
        if errors:
            self._has_failed = True
            sys.last_value = errors[0]  # As after any uncaught exception. Replicas pass it on.
            engine.fail_at_exit()

    def _exit_if_failed(self) -> None:
        """Ends a forked child with status 1 if its flush failed.

        `multiprocessing` would end a forked child with `os._exit` too, but with status 0.
        """
        if self._has_failed:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    stream.flush()
            os._exit(1)

    def _is_ending_by_exception(self) -> bool:
        """Whether an uncaught exception is ending the process.

        The step is then unfinished, and a closure might save half of an update.
        """
        in_flight = sys.exception()  # In a child of `multiprocessing`.
        if in_flight is not None and in_flight is not self._inherited_exception:
            return not isinstance(in_flight, SystemExit) or bool(in_flight.code)
        return hasattr(sys, "last_value") and not hasattr(sys, "ps1")


install = _Exit().install
