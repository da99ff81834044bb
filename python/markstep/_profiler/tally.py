"""Sums up the events of a whole run as they come, so that a long run needs little memory."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

from markstep._profiler.events import KERNEL_KINDS, Event, into_tracks
from markstep._runtime.metrics import READ_OP

# The categories of a thread's time. A split is a list with the nanoseconds of each.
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
_TABLE_OF = {
    "read": "reads",
    "loader wait": "loaders",
    "aten": "aten",
    "eager fallback": "aten",
    "collective": "collectives",
}
TIMELINE_EVENTS = 20_000


@dataclass
class _Thread:
    """Splits one thread's time, step by step."""

    step_start: int
    split: list[int] = field(default_factory=lambda: [0] * 5)
    # Each step's start, then its split.
    steps: list[tuple[int, ...]] = field(default_factory=list)
    # The start of each recent event, and the time that it counted.
    _counted: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=1 << 14))
    _recorded_until: int = 0

    def add(self, event: Event) -> None:
        """Adds the event's time, less that of the events inside it, to its category.

        Events arrive in the order of their ends, so the inner ones have been counted already.
        """
        if not self.steps:
            self.step_start = min(self.step_start, event.start)
        # Recording ends inside the sync or read that submits it.
        start, inside = max(event.start, self.step_start, self._recorded_until), 0
        while self._counted and self._counted[-1][0] >= start:
            inside += self._counted.pop()[1]
        self.split[_PART_OF[event.kind]] += max(0, event.end - start - inside)
        self._counted.append((start, max(inside, event.end - start)))
        if event.kind == "record":
            self._recorded_until = event.end
        # A loader and its loop may both end each step.
        elif event.kind == "sync" and self._recorded_until > self.step_start:
            self.steps.append((self.step_start, *self.split_until(event.end)))
            self.step_start, self.split = event.end, [0] * 5

    def split_until(self, end: int) -> list[int]:
        return [*self.split[:_OTHER], max(0, end - self.step_start - sum(self.split))]


class Tally:
    def __init__(self) -> None:
        self._threads: dict[int, _Thread] = {}
        self._thread_names: dict[int, str] = {}
        self._latest: deque[Event] = deque(maxlen=TIMELINE_EVENTS)
        self._compiles: list[dict[str, Any]] = []
        # For each table and row, the calls, nanoseconds, operations and bytes.
        self._sums: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0, 0, 0, 0])
        self._peak_memory = self._dropped = self._end = 0

    @property
    def is_empty(self) -> bool:
        """Whether the devices have done nothing, as in a loader's worker process."""
        return not any(table in ("kernels", "aten") for table, *_ in self._sums)

    def take(self, events: list[Event], thread_names: dict[int, str], dropped: int) -> None:
        self._thread_names |= thread_names
        self._dropped += dropped
        self._latest.extend(events)
        for event in events:
            kind = event.kind
            if kind in KERNEL_KINDS:
                self._count(("kernels", event.name, event.scope, event.source), event)
                self._peak_memory = max(self._peak_memory, event.memory)
            elif kind in _PART_OF:
                self._add_to_thread(event)
            if kind in _TABLE_OF and event.name != READ_OP:
                name = "item" if event.op == READ_OP else event.op or event.name
                self._count((_TABLE_OF[kind], name, kind, event.source), event)

    def report(self) -> dict[str, Any]:
        """All that `markstep profile` shows, as plain data. Times are in nanoseconds."""
        # The training thread is the one that ended most steps.
        main = max(
            self._threads.values(),
            key=lambda thread: (len(thread.steps), thread.split[_RECORDING]),
            default=_Thread(self._end),
        )
        origin = main.steps[0][0] if main.steps else main.step_start
        tables = defaultdict(list)
        for (table, *key), sums in sorted(self._sums.items(), key=lambda item: -item[1][1]):
            tables[table].append([*key, *sums])
        return {
            "steps": [[start - origin, *split] for start, *split in main.steps],
            "after_steps": main.split_until(self._end),
            "compiles": self._compiles,
            "tables": tables,
            "peak_memory": self._peak_memory,
            "dropped": self._dropped,
            "timeline": self._timeline(origin),
        }

    def _count(self, key: tuple[str, ...], event: Event) -> None:
        sums = self._sums[key]
        sums[0] += 1
        sums[1] += event.duration
        sums[2] += event.flops
        sums[3] += event.bytes

    def _add_to_thread(self, event: Event) -> None:
        if event.thread not in self._threads:
            self._threads[event.thread] = _Thread(event.start)
        thread = self._threads[event.thread]
        thread.add(event)
        self._end = max(self._end, event.end)
        if event.kind == "compile":
            self._compiles.append(
                {
                    "step": len(thread.steps) + 1,
                    "what": event.name.removeprefix("compile (").removesuffix(")"),
                    "detail": event.detail,
                    "source": event.source,
                    "duration": event.duration,
                }
            )

    def _timeline(self, origin: int) -> dict[str, Any]:
        """Returns the latest events by track, for the page's timeline.

        Each event is its label's number, its start, duration and depth, and the memory held.
        """
        numbers: dict[tuple[object, ...], int] = {}
        labels: list[dict[str, str | int]] = []
        tracks = []
        for track in into_tracks(self._latest, self._thread_names):
            rows = []
            for event, depth in zip(track.events, track.depths, strict=True):
                number = numbers.setdefault(event.label, len(labels))
                if number == len(labels):
                    labels.append({"name": event.name, **event.attributes()})
                rows.append([number, event.start - origin, event.duration, depth, event.memory])
            tracks.append({"name": track.name, "events": rows})
        is_cut = len(self._latest) == TIMELINE_EVENTS
        return {
            "labels": labels,
            "tracks": tracks,
            # Events that ended before this have made room for later ones.
            "whole_from": self._latest[0].end - origin if is_cut else 0,
        }
