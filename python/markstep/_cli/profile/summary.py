"""The findings as text for a terminal."""

from collections.abc import Sequence

from markstep._cli.profile.findings import PARTS, Findings, format_time
from markstep._support.text import format_table, printable

_MOST_ROWS = 5
_WIDEST_CELL = 70


def render(findings: Findings) -> str:
    lines = ["", f"Profile of {printable(findings.script)}", "; ".join(findings.facts()), ""]
    splits = findings.splits()
    rows = [(*splits, "")]
    for index, part in enumerate(PARTS):
        rows.append((*(_share(split[index], sum(split)) for split in splits.values()), part))
    rows.append((*(_share(sum(split), sum(split)) for split in splits.values()), "In all"))
    lines += _aligned(rows, len(splits))
    for table in findings.tables():
        if not table.rows:
            lines += ["", f"{table.title}: none"]
            continue
        # The first compiles are expected, and the last are the ones that go on.
        is_by_step = table.key == "recompiles"
        shown = table.rows[-_MOST_ROWS:] if is_by_step else table.rows[:_MOST_ROWS]
        which = f" ({'last' if is_by_step else 'top'} {len(shown)} of {len(table.rows)})"
        lines += ["", table.title + (which if len(shown) < len(table.rows) else "")]
        lines += _aligned([table.columns, *shown], table.number_count)
    return "\n".join(lines)


def _share(nanoseconds: float, total: float) -> str:
    return f"{format_time(nanoseconds)} {nanoseconds / max(total, 1):4.0%}"


def _cell(text: str) -> str:
    """Shortens a long cell in the middle, since a path ends with its line number."""
    text, half = printable(text), _WIDEST_CELL // 2
    return text if len(text) <= _WIDEST_CELL else f"{text[: half - 3]}...{text[-half:]}"


def _aligned(rows: Sequence[Sequence[str]], number_count: int) -> list[str]:
    alignment = (">" * number_count).ljust(len(rows[0]), "<")
    table = format_table(([_cell(text) for text in row] for row in rows), alignment)
    return [f"  {line}" for line in table.splitlines()]
