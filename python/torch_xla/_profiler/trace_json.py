"""A capture in the Trace Event format, compressed, which Perfetto opens."""

import gzip
import io
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from torch_xla._profiler.capture import Capture
from torch_xla._profiler.events import Track

# The encoder holds the GIL, and a trainer may be running.
_RECORDS_AT_A_TIME = 1000


def encode(capture: Capture, tracks: Sequence[Track]) -> bytes:
    packed = io.BytesIO()
    records, separator = _records(capture, tracks), ""
    with gzip.open(packed, "wt", compresslevel=1, encoding="ascii") as file:
        file.write(f'{{"otherData":{json.dumps({"warnings": capture.warnings})},"traceEvents":[')
        while some := list(islice(records, _RECORDS_AT_A_TIME)):
            file.write(separator + json.dumps(some, separators=(",", ":"))[1:-1])
            separator = ","
        file.write("]}")
    return packed.getvalue()


def _records(capture: Capture, tracks: Sequence[Track]) -> Iterator[dict[str, Any]]:
    process = capture.process_id
    yield {"ph": "M", "pid": process, "name": "process_name", "args": {"name": "markstep"}}
    for number, track in enumerate(tracks, 1):
        where = {"pid": process, "tid": number}
        yield {"ph": "M", **where, "name": "thread_name", "args": {"name": track.name}}
        for event in track.events:
            start = (event.start - capture.start) / 1e3
            yield {
                "ph": "X",
                **where,
                "name": event.name,
                "cat": event.kind,
                "ts": start,
                "dur": event.duration / 1e3,
                "args": event.facts(),
            }
            if event.memory:
                held = {"bytes": event.memory}
                yield {"ph": "C", "pid": process, "name": "memory", "ts": start, "args": held}
