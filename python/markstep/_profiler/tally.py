"""Sums up the events of a whole run as they come, so that a long run needs little memory."""

import bisect
from collections import defaultdict, deque
from typing import Any

from markstep._profiler.events import KERNEL_KINDS, Event, into_tracks
from markstep._profiler.steps import THREAD_KINDS, ThreadTime
from markstep._runtime.metrics import READ_OP

_TABLE_OF = {
    "read": "reads",
    "loader wait": "loaders",
    "aten": "aten",
    "eager fallback": "aten",
    "collective": "collectives",
}
TIMELINE_EVENTS = 20_000


class Tally:
    def __init__(self) -> None:
        self._threads: dict[int, ThreadTime] = {}
        self._thread_names: dict[int, str] = {}
        self._latest: deque[Event] = deque(maxlen=TIMELINE_EVENTS)
        self._compiles: list[Event] = []
        # Why an op fell back, the first time at each line.
        self._reasons: dict[tuple[str, str], str] = {}
        self._has_trained = False
        # For each table and row, the calls, nanoseconds, operations and bytes.
        self._sums: dict[tuple[str, ...], list[float]] = defaultdict(lambda: [0, 0, 0, 0])
        self._peak_memory = self._dropped = self._end = 0

    @property
    def is_empty(self) -> bool:
        """Whether the process has neither trained nor used a device, as a loader's worker."""
        has_run = any(table in ("kernels", "aten") for table, *_ in self._sums)
        return not (has_run or self._has_trained)

    def take(self, events: list[Event], thread_names: dict[int, str], dropped: int) -> None:
        self._thread_names |= thread_names
        self._dropped += dropped
        self._latest.extend(events)
        for event in events:
            kind = event.kind
            if kind in KERNEL_KINDS:
                self._count(("kernels", event.name, event.scope, event.source), event)
                self._peak_memory = max(self._peak_memory, event.memory)
            elif kind in THREAD_KINDS:
                self._add_to_thread(event)
            elif kind == "fallback":
                self._reasons.setdefault((event.op or event.name, event.source), event.detail)
            if kind in _TABLE_OF and event.name != READ_OP:
                name = "item" if event.op == READ_OP else event.op or event.name
                self._count((_TABLE_OF[kind], name, kind, event.source), event)

    def report(self) -> dict[str, Any]:
        """All that `markstep profile` shows, as plain data. Times are in nanoseconds."""
        # The training thread is the one that ended most steps.
        main = max(
            (thread.steps(self._end) for thread in self._threads.values() or [ThreadTime(0)]),
            key=lambda steps: (len(steps.rows), steps.rest[0]),
        )
        starts = [*(start for start, *_ in main.rows), main.rest_start]
        origin = starts[0]
        tables: dict[str, list[list[Any]]] = defaultdict(list)
        for (table, *key), sums in sorted(self._sums.items(), key=lambda item: -item[1][1]):
            tables[table].append([*key, *sums])
        for row in tables["aten"]:
            row.append(self._reasons.get((row[0], row[2]), ""))
        return {
            "steps": [[start - origin, *split] for start, *split in main.rows],
            "after_steps": main.rest,
            "compiles": [
                {
                    "step": max(1, bisect.bisect(starts, each.start)),
                    "what": each.name.removeprefix("compile (").removesuffix(")"),
                    "detail": each.detail,
                    "source": each.source,
                    "duration": each.duration,
                }
                for each in self._compiles
            ],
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
            self._threads[event.thread] = ThreadTime(event.start)
        self._threads[event.thread].add(event)
        self._end = max(self._end, event.end)
        self._has_trained |= event.kind in ("update", "backward")
        if event.kind == "compile":
            self._compiles.append(event)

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
