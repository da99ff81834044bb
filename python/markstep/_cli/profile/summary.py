"""The findings as text for a terminal."""

from collections.abc import Sequence

from markstep._cli.profile.findings import PARTS, Findings, format_time

_MOST_ROWS = 5
_WIDEST_CELL = 70


def render(findings: Findings) -> str:
    lines = ["", f"Profile of {_printable(findings.script)}", "; ".join(findings.facts()), ""]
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


def _printable(text: str) -> str:
    """A scope's name must not reach the terminal as a command."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _cell(text: str) -> str:
    """A long one loses its middle, since a path ends with its line number."""
    text, half = _printable(text), _WIDEST_CELL // 2
    return text if len(text) <= _WIDEST_CELL else f"{text[: half - 3]}...{text[-half:]}"


def _aligned(rows: Sequence[Sequence[str]], number_count: int) -> list[str]:
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = [_cell(text) for text in column]
        pad = str.rjust if index < number_count else str.ljust
        columns.append([pad(cell, max(map(len, cells))) for cell in cells])
    return [f"  {'  '.join(row)}".rstrip() for row in zip(*columns, strict=True)]
