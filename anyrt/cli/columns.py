"""Plain aligned columns for a terminal."""

from collections.abc import Sequence
from datetime import datetime

import click


def local_time(seconds: float, zone: str) -> str:
    from zoneinfo import ZoneInfo  # most commands show no time

    return datetime.fromtimestamp(seconds, ZoneInfo(zone)).strftime("%a %Y-%m-%d %H:%M:%S %Z")


def print_columns(rows: Sequence[Sequence[object]]) -> None:
    """One line a row, whatever the cells hold."""
    cells = [[shown(str(cell)) for cell in row] for row in rows]
    widths = [min(48, max(map(len, column))) for column in zip(*cells, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def shown(text: str) -> str:
    """`text` on one line, with control characters as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
