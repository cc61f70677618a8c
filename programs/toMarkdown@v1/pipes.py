"""Markdown tables."""

from collections.abc import Sequence


def pipe_table(rows: Sequence[Sequence[object]]) -> str:
    """The first row is the header."""
    width = max(map(len, rows))
    lines = [[*map(_cell, row), *[""] * (width - len(row))] for row in rows]
    lines.insert(1, ["---"] * width)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    return "" if value is None else " ".join(str(value).split()).replace("|", "\\|")
