"""Divides a thread's time into training steps, and each step's time into its parts.

What ends a step is known only at the end of the run. It is an optimizer's step if the script has
one, or else a backward pass, or else a sync. So we first cut the time at all three, into segments.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from markstep._profiler.events import Event

# The parts of a thread's time. A split is a list with the nanoseconds of each.
_RECORDING, _COMPILING, _RUNNING, _DATA, _OTHER = range(5)
_PART_OF = {
    "record": _RECORDING,
    "compile": _COMPILING,
    "sync": _RUNNING,
    "wait": _RUNNING,
    "read": _RUNNING,
    "eager fallback": _RUNNING,
    "loader wait": _DATA,
}
THREAD_KINDS = frozenset({*_PART_OF, "update", "backward"})


@dataclass(slots=True)
class _Segment:
    start: int
    end: int = 0
    parts: list[int] = field(default_factory=lambda: [0] * _OTHER)
    optimizers: list[str] = field(default_factory=list)  # One for each update, in order.
    backward_passes: int = 0
    ends_in_sync: bool = False

    def add(self, later: "_Segment") -> None:
        self.parts = [a + b for a, b in zip(self.parts, later.parts, strict=True)]
        self.optimizers += later.optimizers
        self.backward_passes += later.backward_passes

    def split_until(self, end: int) -> list[int]:
        return [*self.parts, max(0, end - self.start - sum(self.parts))]


class Steps(NamedTuple):
    rows: list[list[int]]  # Each step's start, then its split.
    rest: list[int]  # The split of the time after the last step.
    rest_start: int


class ThreadTime:
    def __init__(self, start: int) -> None:
        self._segments: list[_Segment] = []
        self._open = _Segment(start)
        # The start of each recent event, and the time that it counted.
        self._counted: deque[tuple[int, int]] = deque(maxlen=1 << 14)
        self._recorded_until = 0

    def add(self, event: Event) -> None:
        """Events arrive in the order of their ends."""
        if event.kind == "update":
            self._open.optimizers.append(event.detail)
            self._cut(event.end)
        elif event.kind == "backward":
            self._open.backward_passes += 1
            self._cut(event.end)
        elif event.kind == "record":
            self._reopen_from(event.start)
            self._count(event)
            self._recorded_until = event.end
        else:
            self._count(event)
            # A loader and its loop may both sync, and only the first has anything to submit.
            has_submitted = self._recorded_until > self._open.start
            has_trained = self._open.optimizers or self._open.backward_passes
            if has_submitted and (event.kind == "sync" or (event.kind == "read" and has_trained)):
                self._open.ends_in_sync = event.kind == "sync"
                self._cut(event.end)

    def steps(self, end: int) -> Steps:
        segments = [*self._segments, self._open]
        rows, current = [], _Segment(segments[0].start)
        for segment, count in zip(segments, _count_step_ends(segments), strict=True):
            current.add(segment)
            if count:
                # Steps that were submitted as one graph share its time equally.
                last = segment.end or end
                share = [part // count for part in current.split_until(last)]
                rows += [[current.start + i * sum(share), *share] for i in range(count)]
                current = _Segment(last)
        return Steps(rows, current.split_until(end), current.start)

    def _cut(self, end: int) -> None:
        self._open.end = end
        self._segments.append(self._open)
        self._open = _Segment(end)

    def _reopen_from(self, start: int) -> None:
        """Undoes the cuts inside a graph's recording, so that a step includes its submission."""
        while self._segments and self._segments[-1].end > max(start, self._recorded_until):
            earlier = self._segments.pop()
            earlier.add(self._open)
            earlier.end, earlier.ends_in_sync, self._open = 0, False, earlier

    def _count(self, event: Event) -> None:
        """Adds the event's time to its part, less that of the inner events, which came before."""
        if not self._segments:
            self._open.start = min(self._open.start, event.start)
        # Recording ends inside the sync or read that submits it.
        start, inside = max(event.start, self._open.start, self._recorded_until), 0
        while self._counted and self._counted[-1][0] >= start:
            inside += self._counted.pop()[1]
        self._open.parts[_PART_OF[event.kind]] += max(0, event.end - start - inside)
        self._counted.append((start, max(inside, event.end - start)))


def _count_step_ends(segments: Sequence[_Segment]) -> list[int]:
    """Returns the number of training steps that end in each segment."""
    if optimizers := [name for each in segments for name in each.optimizers]:
        ends = iter(_updates_that_end_steps(optimizers))
        return [sum(next(ends) for _ in each.optimizers) for each in segments]
    if any(each.backward_passes for each in segments):
        # Passes that one sync submits together have accumulated their gradients.
        return [
            min(x.backward_passes, 1) if x.ends_in_sync else x.backward_passes for x in segments
        ]
    return [int(each.ends_in_sync) for each in segments]


def _updates_that_end_steps(optimizers: Sequence[str]) -> list[bool]:
    """Takes the optimizer of each update. Those that take turns, as a GAN's do, share a step.

    A step ends when one of its optimizers comes again, or when another takes over for good.
    """
    last_update = {name: index for index, name in enumerate(optimizers)}
    ends, seen, in_step = [], set(), set[str]()
    for index, name in enumerate(optimizers):
        takes_over = name not in seen and all(last_update[each] < index for each in in_step)
        if begins := name in in_step or takes_over:
            in_step.clear()
        ends.append(begins)
        seen.add(name)
        in_step.add(name)
    return [*ends[1:], True]
