"""Text for a terminal: tables, and names that may hold control characters."""

from collections.abc import Iterable, Sequence


def format_table(rows: Iterable[Sequence[str]], alignment: str) -> str:
    """Aligns the rows, a header among them. `alignment` has `<` or `>` for each column."""
    from tabulate import tabulate  # `markstep --help` should not wait for it.

    sides = [{"<": "left", ">": "right"}[each] for each in alignment]
    cells = [[printable(cell) for cell in row] for row in rows]
    return tabulate(cells, tablefmt="plain", colalign=sides, disable_numparse=True)


def printable(text: str) -> str:
    """Escapes control characters, which a terminal would obey, and bytes that are no text."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
