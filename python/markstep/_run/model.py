"""What is known of a model: a module with state that the script calls, and no other module does."""

import math
import weakref
from collections.abc import Callable
from typing import Any

from torch import nn

from markstep._run.work import Work

# Something is looked at after 1, 2, 4 and more calls, and at last at this interval.
_MOST_CALLS_BETWEEN_LOOKS = 64
# A model that went back tries again with inputs this many times as large, and only so often.
_GROWTH_FOR_RETRY, _MOST_FAILED_STAYS = 4, 2
_RECENT_CALLS = 8


class Backoff:
    """Spaces out a check that costs too much for every call."""

    def __init__(self) -> None:
        self._calls = self._next = 0

    def is_due(self, may_look: bool = True) -> bool:
        self._calls += 1
        if self._calls < self._next or not may_look:
            return False
        self._next = self._calls + min(self._calls, _MOST_CALLS_BETWEEN_LOOKS)
        return True


class Model:
    def __init__(self, module: nn.Module, forget: Callable[[Any], object]) -> None:
        self.module = weakref.ref(module, forget)
        self.name = type(module).__name__
        self.has_parameters = next(module.parameters(), None) is not None
        self.outcome: str | None = None  # For the summary.
        self.work: Work | None = None
        self.looks = Backoff()
        self.is_on_device = self.was_wanted = False
        # With smaller inputs it stays on the host, unless they are on the device and it may follow.
        self.least_size: float = 0
        self.may_follow = True
        # The number of backward passes before its last call with gradients.
        self.last_graph = -1
        self._recent_size = 0.0
        self._failed_stays = 0
        self._new_optimizers = Backoff()

    def note_work(self, counted: Work, is_committed: bool) -> None:
        """A model that is committed to the host leaves it only for much larger inputs."""
        counted.copied = self.work.copied if self.work else 0
        self.work = counted
        if self.may_follow and not self.is_on_device:
            floor = _GROWTH_FOR_RETRY * counted.size if is_committed else 0
            self.least_size = max(counted.least_paying_size(), floor)

    def note_size(self, size: int) -> None:
        recent = self._recent_size or size
        self._recent_size = recent + (size - recent) / _RECENT_CALLS

    def reconsider(self) -> None:
        """Forgets a verdict that was reached without knowing the optimizer."""
        if self.may_follow and not self.is_on_device and self._new_optimizers.is_due():
            self.work, self.least_size, self.looks = None, 0, Backoff()

    def leave_device(self) -> None:
        self.is_on_device, self.looks = False, Backoff()
        if self.work:
            self.work.copied = 0

    def bar(self, least_size: float = math.inf) -> None:
        """Keeps it on the host, for good or until its inputs reach a size."""
        self.leave_device()
        self.least_size, self.may_follow = least_size, False

    def bar_after_loss(self, had_paid: bool) -> None:
        """A model that gains in training may lose in evaluation, and so comes back each epoch."""
        self._failed_stays += not had_paid
        may_retry = self._failed_stays < _MOST_FAILED_STAYS
        self.bar(_GROWTH_FOR_RETRY * self._recent_size if may_retry else math.inf)
