"""From a grid of cells to a header and rows."""

import re
from collections import Counter
from typing import Any, NamedTuple

from . import cells
from .sources import Record, Unreadable

MAX_CELLS = 5_000_000
_SAMPLE_ROWS = 200
_TOTAL = re.compile(
    r"(?i)(grand )?(totals?|sum|summe|gesamt(summe|betrag)?|totaa?le?|totalt|summa|suma|razem"
    r"|итого|всего|合計|合计|합계)( général| general)? ?:?"
)


class Grid(NamedTuple):
    rows: list[list[Any]]  # an empty cell is None, and no row ends with one
    notes: list[str]
    usual_decimal: str | None = None  # where the values do not tell
    typed: bool = False  # its numbers and dates are values already, so its text is text


def header_index(rows: list[list[Any]]) -> int:
    """Of the first row that is as wide as most are. Those above it are a title and the like."""
    sample = rows[:_SAMPLE_ROWS]
    widths = Counter(map(len, sample))
    usual = max(widths, key=lambda width: (widths[width] * width**2, width))
    wide = (n for n, row in enumerate(sample) if len(row) >= usual and row.count(None) * 2 <= usual)
    first = next(wide, 0)
    above = sample[first - 1] if first else []
    is_data = any(map(cells.is_amount_or_date, sample[first]))
    # Such a header lacks names at its end, or the rows hold a delimiter that was not quoted.
    is_short_header = len(above) > 1 and not any(map(cells.is_amount_or_date, above))
    return first - 1 if is_data and is_short_header else first


def from_grid(grid: Grid, *, decimal: str | None, day_first: bool | None, as_text: bool) -> Record:
    numbered = [(number, row) for number, row in enumerate(grid.rows, 1) if row]
    if not numbered:
        raise Unreadable("the table is empty")
    rows, notes = [row for _, row in numbered], list(grid.notes)
    start = header_index(rows)
    preamble, footer = list(map(line_of, rows[:start])), list[str]()
    while len(rows) > start + 2 and _is_footer(rows[-1], rows[start]):
        footer.insert(0, line_of(rows.pop()))
        numbered.pop()
    header, body = rows[start], numbered[start + 1 :]
    width = max(map(len, rows[start:]))
    if any(map(cells.is_amount_or_date, header)) and not _names_periods(header):
        header, body = [], numbered[start:]
        notes.append("It has no header, so the columns are numbered.")
    elif width > len(header) and not grid.typed:
        number, row = next(each for each in body if len(each[1]) > len(header))
        raise Unreadable(
            f"row {number} has {len(row)} cells, but the header has {len(header)}; "
            "a value that holds the delimiter must be in quotes"
        )
    names = _names([*header, *[None] * (width - len(header))])
    columns = [[row[n] if n < len(row) else None for _, row in body] for n in range(width)]
    used = [n for n in range(width) if header[n : n + 1] not in ([], [None]) or any(columns[n])]
    names, columns = [names[n] for n in used], [columns[n] for n in used]
    if not (as_text or grid.typed):
        reader = cells.Reader(columns, decimal, grid.usual_decimal, day_first, notes)
        columns = list(map(reader.values, names, columns))
    found = list(map(list, zip(*columns, strict=True)))
    return {"columns": names, "rows": found, "preamble": preamble, "footer": footer, "notes": notes}


def line_of(row: list[Any]) -> str:
    return " ".join(str(cell) for cell in row if cell is not None)


def _is_footer(row: list[Any], header: list[Any]) -> bool:
    """A total, which a sum of the rows would count twice, or a remark under a wider table."""
    label = next(cell for cell in row if cell is not None)
    is_remark = len(row) == 1 and len(header) > 2 and isinstance(label, str)
    return is_remark or bool(_TOTAL.fullmatch(str(label)))


def _names_periods(row: list[Any]) -> bool:
    """As `Name, 2027-01-01, 2027-02-01` does."""
    return len(row) > 2 and all(map(cells.is_date, row[1:]))


def _names(header: list[Any]) -> list[str]:
    """None is empty, and no two are equal."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = f"column {number}" if cell is None else " ".join(str(cell).split())
        while name in names:
            name += f" {number}"
        names[name] = None
    return list(names)
