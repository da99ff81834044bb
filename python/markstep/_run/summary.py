"""The lines on standard error that say what ran where, and why."""

import contextlib
import multiprocessing.util
import os
import sys
from collections import Counter
from typing import Any

import torch.distributed as dist

from markstep._support import environment

ON_DEVICE = "ran on the device"
_MOST_NAMES = 4
# Among the finalizers of `multiprocessing`, which its children run too. The last step comes first.
_EXIT_PRIORITY = -50
# A process that has loaded one of these started others, which speak for themselves.
_LAUNCHERS = (
    "torch.distributed.launcher",
    "multiprocessing.popen_spawn_posix",
    "multiprocessing.popen_forkserver",
    "multiprocessing.popen_fork",
)


def stayed(reason: str) -> str:
    return f"stayed in plain PyTorch, because {reason}"


def went_back(reason: str) -> str:
    return f"went back to plain PyTorch, because {reason}"


class Summary:
    """One process's summary, which it prints as it exits."""

    def __init__(self) -> None:
        self._models: Counter[tuple[str, str]] = Counter()
        self._stepped_aside: str | None = None
        self._is_silent = environment.RANK.get() not in ("", "0")
        self._is_worker = False
        self._process: int | None = None
        self._finalizer: Any = None
        self._printed: object = (Counter(), None)
        self._backward_passes = 0
        self._print_at_exit()

    def after_fork(self) -> None:
        """A forked child tells only of its own models, and only if it trains on the device."""
        self._models.clear()
        self._backward_passes, self._is_worker = 0, True

    def note_model(self, name: str, earlier: str | None, outcome: str) -> None:
        self._print_at_exit()
        is_rank = dist.is_available() and dist.is_initialized()
        self._is_silent |= is_rank and dist.get_rank() > 0
        self._is_worker &= not is_rank
        self._models[outcome, name] += 1
        if earlier is not None:
            self._models[earlier, name] -= 1

    def count_backward_pass(self) -> None:
        self._backward_passes += 1

    def note_stepping_aside(self, reason: str | None) -> None:
        """With no reason, the script uses the device itself, and there is nothing to tell."""
        self._stepped_aside = reason
        self._is_silent |= reason is None

    def lines(self) -> list[str]:
        names: dict[str, list[str]] = {}
        for (outcome, name), count in (+self._models).items():
            names.setdefault(outcome, []).append(name if count == 1 else f"{name} (x{count})")
        lines = []
        for outcome in sorted(names):
            shown, more = names[outcome][:_MOST_NAMES], len(names[outcome][_MOST_NAMES:])
            line = ", ".join(shown) + (f" and {more} more " if more else " ") + outcome
            if outcome == ON_DEVICE and (passes := self._backward_passes):
                line += f" ({passes} backward pass{'es' if passes > 1 else ''})"
            lines.append(line)
        if self._stepped_aside:
            lines.append(f"stepped aside, because {self._stepped_aside}")
        is_first = environment.RUN_PROCESS.get() == str(os.getpid())
        engine = sys.modules.get("markstep._engine")
        is_all_plain = not (sys.modules.keys() & _LAUNCHERS or (engine and engine.has_started()))
        if not lines and is_first and is_all_plain:
            lines.append(
                "all ran in plain PyTorch, because no nn.Module with parameters was called"
            )
        return [f"markstep: {line}." for line in lines]

    def print_news(self) -> None:
        """Prints the summary if a model's outcome has changed since the last time."""
        if (outcomes := (+self._models, self._stepped_aside)) != self._printed:
            self._printed = outcomes
            self._print()

    def _print_at_exit(self) -> None:
        # A child of `multiprocessing` drops the finalizers that it had before its target began.
        if self._process != os.getpid() or not self._finalizer.still_active():
            self._process = os.getpid()
            self._finalizer = multiprocessing.util.Finalize(
                None, self._print, exitpriority=_EXIT_PRIORITY
            )

    def _print(self) -> None:
        has_trained = self._backward_passes and any(x == ON_DEVICE for x, _ in self._models)
        if self._is_silent or (self._is_worker and not has_trained) or sys.stderr is None:
            return
        with contextlib.suppress(OSError, ValueError):  # The script may have closed the stream.
            for line in self.lines():
                print(line, file=sys.stderr, flush=True)
