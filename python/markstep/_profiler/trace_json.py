"""A capture in the Trace Event format, compressed, which Perfetto opens."""

import gzip
import io
import json
from collections.abc import Iterator, Sequence

from markstep._profiler.capture import Capture
from markstep._profiler.events import Track


def encode(capture: Capture, tracks: Sequence[Track]) -> bytes:
    packed = io.BytesIO()
    other = json.dumps({"warnings": capture.warnings})
    name = _members(ph="M", pid=capture.process_id, name="process_name", args={"name": "markstep"})
    with gzip.open(packed, "wt", compresslevel=1, encoding="ascii") as file:
        file.write(f'{{"otherData":{other},"traceEvents":[{{{name}}}')
        for number, track in enumerate(tracks, 1):
            file.writelines(f",{{{record}}}" for record in _records(capture, number, track))
        file.write("]}")
    return packed.getvalue()


def _members(**members: object) -> str:
    """A JSON object without its braces, so that numbers can be added to it."""
    return json.dumps(members, separators=(",", ":"))[1:-1]


def _records(capture: Capture, number: int, track: Track) -> Iterator[str]:
    where = {"pid": capture.process_id, "tid": number}
    yield _members(ph="M", **where, name="thread_name", args={"name": track.name})
    counter = _members(ph="C", pid=capture.process_id, name="memory")
    known: dict[tuple[object, ...], str] = {}
    for event in track.events:
        if (label := event.label) not in known:
            attributes = event.attributes()
            known[label] = _members(
                ph="X", **where, name=event.name, cat=event.kind, args=attributes
            )
        start = f'"ts":{(event.start - capture.start) / 1e3:.3f}'
        yield f'{known[label]},{start},"dur":{event.duration / 1e3:.3f}'
        if event.memory:
            yield f'{counter},{start},"args":{{"bytes":{event.memory}}}'
