"""Plain aligned columns for a terminal."""

from collections.abc import Sequence
from datetime import datetime

import click


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%a %Y-%m-%d %H:%M:%S %Z")


def print_columns(rows: Sequence[Sequence[object]]) -> None:
    """One line a row, whatever the cells hold."""
    cells = [[_one_line(str(cell)) for cell in row] for row in rows]
    widths = [min(48, max(map(len, column))) for column in zip(*cells, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def _one_line(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
