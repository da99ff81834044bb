"""The findings as one HTML page that loads nothing else. `page.html.jinja` is its template."""

import base64
import hashlib
import math
from importlib import resources
from typing import Any, NamedTuple

import jinja2

from markstep._cli.profile.findings import PARTS, Findings, format_time, short_source

_MOST_COLUMNS = 150


class _StepChart(NamedTuple):
    steps: list[int]  # The index of the step that each column shows.
    steps_per_column: int
    top: int  # The time of a full column.


def render(findings: Findings) -> str:
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters.update(time=format_time, percent=lambda share, digits: f"{share:.{digits}%}")
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = _read("timeline.js")
    return templates.from_string(_read("page.html.jinja")).render(
        findings=findings,
        parts=PARTS,
        chart=_step_chart(findings.step_splits),
        timeline=_timeline_data(findings),
        style=_read("page.css"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _step_chart(splits: list[list[int]]) -> _StepChart | None:
    """Gives a column to each step, or in a long run to the slowest of each few steps."""
    if not splits:
        return None
    each = math.ceil(len(splits) / _MOST_COLUMNS)
    steps = [
        max(range(first, min(first + each, len(splits))), key=lambda step: sum(splits[step]))
        for first in range(0, len(splits), each)
    ]
    times = sorted(sum(splits[step]) for step in steps)
    # We cap the scale, or the slow first step would flatten all the others.
    return _StepChart(steps, each, top=max(1, min(times[-1], 3 * times[len(times) // 2])))


def _timeline_data(findings: Findings) -> dict[str, Any]:
    timeline = findings.report["timeline"]
    labels = [
        each | {"source": short_source(each.get("source", ""))} for each in timeline["labels"]
    ]
    steps = [
        {"number": number, "start": start, "end": start + sum(split)}
        for number, (start, *split) in enumerate(findings.report["steps"], 1)
        if start >= timeline["whole_from"]
    ]
    return {"labels": labels, "tracks": timeline["tracks"], "steps": steps}
