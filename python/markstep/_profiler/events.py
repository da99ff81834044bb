"""The engine's events, and their arrangement into tracks for a timeline."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

USER_KINDS = frozenset({"scope", "step"})
KERNEL_KINDS = frozenset({"kernel", "aten", "await"})
DEVICE_KINDS = KERNEL_KINDS | {"run", "collective"}


class Event(NamedTuple):
    kind: str
    name: str
    thread: int
    start: int  # Nanoseconds since the epoch.
    duration: int
    scope: str  # Outermost first, each followed by a slash.
    source: str  # file:line
    op: str
    detail: str
    flops: float
    bytes: float
    memory: int  # The bytes that all live values take during a kernel.

    @property
    def end(self) -> int:
        return self.start + self.duration

    @property
    def label(self) -> tuple[object, ...]:
        """Equal for events with the same name and attributes, which writers encode only once."""
        return self[:2] + self[5:-1]

    def attributes(self) -> dict[str, str | int]:
        """What a viewer shows beside the name. Most is the same in every step."""
        attributes: dict[str, str | int] = {
            "kind": self.kind,
            "scope": self.scope.removesuffix("/"),
            "source": self.source,
            "op": self.op,
            "detail": self.detail,
            "flops": int(self.flops),
            "bytes_accessed": int(self.bytes),
        }
        return {name: value for name, value in attributes.items() if value}


@dataclass
class Track:
    """Events in the order of their starts. Any two are either disjoint or nested."""

    name: str
    events: list[Event] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    _open_ends: list[int] = field(default_factory=list)

    def try_add(self, event: Event) -> bool:
        while self._open_ends and self._open_ends[-1] <= event.start:
            self._open_ends.pop()
        if self._open_ends and self._open_ends[-1] < event.end:
            return False
        self.events.append(event)
        self.depths.append(len(self._open_ends))
        self._open_ends.append(event.end)
        return True


def into_tracks(events: Iterable[Event], thread_names: Mapping[int, str]) -> list[Track]:
    """Gives each thread a track, and further ones for events that cross others.

    Viewers drop or misdraw such events. Recording crosses scopes in every step, so it goes apart.
    """
    groups: dict[tuple[bool, int, bool], list[Track]] = defaultdict(list)
    for event in sorted(events, key=lambda event: (event.start, -event.duration)):
        is_recording = event.kind == "record"
        tracks = groups[event.kind in DEVICE_KINDS, event.thread, is_recording]
        if not any(track.try_add(event) for track in tracks):
            name = thread_names.get(event.thread, f"thread {event.thread}")
            name += " recording" if is_recording else ""
            tracks.append(Track(f"{name} ({len(tracks) + 1})" if tracks else name))
            tracks[-1].try_add(event)
    return [track for key in sorted(groups) for track in groups[key]]
