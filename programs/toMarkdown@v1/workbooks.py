"""The sheets of an Excel workbook, as grids of values."""

import io
import re
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

import openpyxl

from .pipes import pipe_table
from .sources import Record, TooLarge, Unreadable, reading
from .tables import MAX_CELLS, Grid, line_of, located


def convert(content: bytes, max_rows: int) -> Record:
    sections, sheets = [], []
    for name, rows in _sheets(content):
        start, numbered = located(rows)
        rows = [row for _, row in numbered]
        sheets.append({"name": name, "rows": len(rows)})
        sections.append(f"## {name}")
        if rows:
            sections += map(line_of, rows[:start])
            sections.append(pipe_table(rows[start : start + max_rows + 1]))
            if (more := len(rows) - start - max_rows - 1) > 0:
                sections.append(f"[{more} more rows]")
    return {"markdown": "\n\n".join(sections), "sheets": sheets}


def grid_of(content: bytes, sheet: str | None) -> Grid:
    """Of that sheet, or of the first that holds anything."""
    with reading("workbook"):
        names = [each.title for each in _open(content).worksheets]
    only = sheet and next((name for name in names if name.casefold() == sheet.casefold()), sheet)
    for name, rows in _sheets(content, only):
        if any(rows) or sheet:
            others = [each for each in names if each != name and not sheet]
            notes = [f"This is the sheet {name!r}; sheet= reads one of {others}."] if others else []
            if _has_bare_formulas(content):
                notes.append("A formula is empty, since no spreadsheet program has worked it out.")
            return Grid(rows, notes, typed=True)
    raise Unreadable(f"there is no sheet {sheet!r}, only {names}" if sheet else "it is empty")


def _has_bare_formulas(content: bytes) -> bool:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        return any(re.search(rb"</f>(<v ?/>|<v></v>|</c>)", archive.read(name)) for name in sheets)


def _open(content: bytes) -> Any:
    return openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)


def _sheets(content: bytes, only: str | None = None) -> Iterator[tuple[str, list[Any]]]:
    """A formula gives the value that was saved with it. A hidden sheet has to be named."""
    room = MAX_CELLS
    with reading("workbook"):
        for sheet in _open(content).worksheets:
            if sheet.title != only and (only or sheet.sheet_state != "visible"):
                continue
            sheet.reset_dimensions()  # which a file may state wrongly
            rows = []
            for values in sheet.values:
                if (room := room - max(len(values), 1)) < 0:
                    raise TooLarge(f"the workbook has over {MAX_CELLS:,} cells")
                row = list(map(_plain, values))
                while row and row[-1] is None:
                    row.pop()
                rows.append(row)
            yield sheet.title, rows


def _plain(value: object) -> object:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, float):
        return float(f"{value:.15g}")  # all that Excel shows
    if isinstance(value, str):
        return value.strip() or None
    return str(value) if isinstance(value, timedelta) else value
