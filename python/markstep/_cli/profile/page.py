"""The findings as one HTML page that loads nothing else."""

import base64
import hashlib
import json
import math
from collections.abc import Sequence
from html import escape
from importlib import resources

from markstep._cli.profile.findings import PARTS, Findings, Table, format_time, short_source

_OPEN_ROWS = 8
_MOST_COLUMNS = 150


def render(findings: Findings) -> str:
    style, script = (
        resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
        for name in ("page.css", "timeline.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    legend = "".join(f'<span><i class="part{i}"></i>{part}</span>' for i, part in enumerate(PARTS))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Profile of {escape(findings.script)}</title>
<style>{style}</style>
<h1>Profile of <code>{escape(findings.script)}</code></h1>
<p class="remark">{escape(" · ".join(findings.facts()))}</p>
<section id="split">
<h2>Step time</h2>
<p class="remark">Of the thread that trains. Running is its wait for the device, which also works
while it records.</p>
<p class="legend">{legend}</p>
{"".join(_bar(name, split) for name, split in findings.splits().items())}
{_step_chart(findings.step_splits)}
</section>
<section id="timeline">
<h2>Timeline and memory</h2>
<p class="controls">
<button id="previous">Previous step</button><button id="next">Next step</button>
<button id="slowest">Slowest step</button><button id="all">All</button>
<button id="zoom-in">Zoom in</button><button id="zoom-out">Zoom out</button>
<output id="shown"></output>
<span class="remark">Drag to move, Ctrl and wheel to zoom.</span></p>
<canvas role="img" aria-label="Events by thread, and the memory held, over time"></canvas>
<p id="pointed" class="remark">Point at an event for its scope and line.</p>
</section>
{"".join(map(_table, findings.tables()))}
<script type="application/json" id="data">{_timeline_data(findings)}</script>
<script>{script}</script>
</html>
"""


def _bar(name: str, split: Sequence[float]) -> str:
    total = max(sum(split), 1)
    pieces = []
    for index, time in enumerate(split):
        words = f"{PARTS[index]} {format_time(time)}, {time / total:.0%}"
        label = words if time > 0.2 * total else f"{time / total:.0%}" * (time > 0.04 * total)
        width = f"width:{time / total:.3%}"
        pieces.append(f'<span class="part{index}" style="{width}" title="{words}">{label}</span>')
    return (
        f'<div class="split"><span>{name} <b>{format_time(sum(split))}</b></span>'
        f'<div class="bar">{"".join(pieces)}</div></div>'
    )


def _step_chart(splits: list[list[int]]) -> str:
    """A column for each step, or for the slowest of each few."""
    if not splits:
        return ""
    each = math.ceil(len(splits) / _MOST_COLUMNS)
    steps = [
        max(range(first, min(first + each, len(splits))), key=lambda step: sum(splits[step]))
        for first in range(0, len(splits), each)
    ]
    times = sorted(sum(splits[step]) for step in steps)
    # The first step would flatten all the others.
    top = max(1, min(times[-1], 3 * times[len(times) // 2]))
    columns = []
    for step in steps:
        total = sum(splits[step])
        pieces = "".join(
            f'<i class="part{index}" style="height:{time / max(top, total):.2%}"></i>'
            for index, time in enumerate(splits[step])
        )
        columns.append(f'<span title="Step {step + 1}: {format_time(total)}">{pieces}</span>')
    name = "Each step" if each == 1 else f"Slowest of each {each} steps"
    return (
        f'<div class="split"><span>{name}, up to <b>{format_time(top)}</b></span>'
        f'<div class="steps">{"".join(columns)}</div></div>'
    )


def _table(table: Table) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        kinds = [' class="number"' * (index < table.number_count) for index in range(len(cells))]
        pairs = zip(kinds, map(escape, cells), strict=True)
        return f"<tr>{''.join(f'<{tag}{kind}>{cell}</{tag}>' for kind, cell in pairs)}</tr>\n"

    body = '<p class="remark">None.</p>'
    if table.rows:
        first, rest = (
            "".join(row(cells, "td") for cells in rows)
            for rows in (table.rows[:_OPEN_ROWS], table.rows[_OPEN_ROWS:])
        )
        more = f'<label><input type="checkbox"> Show all {len(table.rows)}</label>' if rest else ""
        body = (
            f'<p class="remark">{escape(table.remark)}</p>'
            f"<table><thead>{row(table.columns, 'th')}</thead><tbody>{first}</tbody>"
            f'<tbody class="rest">{rest}</tbody></table>{more}'
        )
    return f'<section id="{table.key}"><h2>{escape(table.title)}</h2>{body}</section>\n'


def _timeline_data(findings: Findings) -> str:
    timeline = findings.report["timeline"]
    labels = [
        each | {"source": short_source(each.get("source", ""))} for each in timeline["labels"]
    ]
    steps = [
        {"number": number, "start": start, "end": start + sum(split)}
        for number, (start, *split) in enumerate(findings.report["steps"], 1)
        if start >= timeline["whole_from"]
    ]
    data = {"labels": labels, "tracks": timeline["tracks"], "steps": steps}
    # Only a `<` can end a script element.
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
