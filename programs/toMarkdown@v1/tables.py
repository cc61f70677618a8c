"""From a grid of cells to a header and rows."""

import math
import re
from collections import Counter
from typing import Any, NamedTuple

from . import cells
from .sources import Record, Unreadable

Row = list[Any]  # an empty cell is None, and no row ends with one
Numbered = list[tuple[int, Row]]  # the rows that are not empty, each with its number in the file

MAX_CELLS = 5_000_000
_SAMPLE_ROWS = 200
_PREAMBLE_ROWS = 20
_TOTAL = re.compile(
    r"(?i)((grand|sub|closing|zwischen|end)[ -]?)?(totals?|sum|summe|gesamt\w*|totaa?le?|totalt"
    r"|summa|suma|razem|balance|saldo|итого|всего|合計|合计|합계)\b[^a-z]*(\(.*\)|[A-Z]{3})?:?"
)


class Grid(NamedTuple):
    rows: list[Row]
    notes: list[str]
    usual_decimal: str | None = None  # where the values do not tell
    typed: bool = False  # it is a sheet, so a cell beyond the header is no stray delimiter


def located(rows: list[Row]) -> tuple[int, Numbered]:
    """The index of the table's first row among the others. Those above it are a title or so."""
    numbered = [(number, row) for number, row in enumerate(rows, 1) if row]
    if margin := min((_indent(row) for _, row in numbered), default=0):
        numbered = [(number, row[margin:]) for number, row in numbered]
    start = _after_blank_line(numbered)
    sample = [row for _, row in numbered[start : start + _SAMPLE_ROWS]]
    widths = Counter(map(len, sample))
    usual = max(widths, key=lambda width: (widths[width] * width, width), default=0)
    wide = (n for n, row in enumerate(sample) if len(row) >= usual and row.count(None) * 2 <= usual)
    first = next(wide, 0)
    # A shorter header lacks names at its end, or the rows hold a delimiter that was not quoted.
    if first and _has_values(sample[first]) and _is_names(sample[first - 1]):
        first -= 1
    elif _spans_names(sample[first : first + 3]):
        first += 1
    return start + first, numbered


def _spans_names(rows: list[Row]) -> bool:
    """Whether the first only groups the columns, whose names are in the second."""
    if len(rows) < 3 or None not in rows[0][1:] or None in rows[1]:
        return False
    return _is_names(rows[0]) and _is_names(rows[1]) and _has_values(rows[2])


def _indent(row: Row) -> int:
    return next(n for n, cell in enumerate(row) if cell is not None)


def _after_blank_line(numbered: Numbered) -> int:
    """Where names follow a blank line, and more of a table follows them than came before."""
    start = 0
    for n in range(1, min(len(numbered) - 1, _PREAMBLE_ROWS)):
        (before, _), (number, row), (_, below) = numbered[n - 1 : n + 2]
        if number > before + 1 and _is_names(row) and _has_values(below):
            is_wider = len(row) > max(len(each) for _, each in numbered[start:n])
            start = n if is_wider or n - start == 1 else start
    return start


def _kind(cell: Any) -> str | None:
    if cells.is_date(cell):
        return "date"
    is_whole = type(cell) is int or (isinstance(cell, str) and cell.isdigit())
    return "number" if is_whole or cells.is_amount_or_date(cell) else None


def _has_values(row: Row) -> bool:
    return any(map(_kind, row))


def _is_names(row: Row) -> bool:
    return len(row) > 1 and not _has_values(row)


def _is_data(row: Row, below: Row) -> bool:
    """A column of amounts may be headed with a year or a date."""
    kinds = [
        (_kind(cell), _kind(under), str(cell)) for cell, under in zip(row, below, strict=False)
    ]
    values = [(a, b) for a, b, text in kinds if a and b and not re.fullmatch(r"(19|20)\d\d", text)]
    return bool(values) and all(kind == under for kind, under in values)


def from_grid(grid: Grid, *, decimal: str | None, day_first: bool | None, as_text: bool) -> Record:
    start, numbered = located(grid.rows)
    if not numbered:
        raise Unreadable("the table is empty")
    notes, preamble = list(grid.notes), [line_of(row) for _, row in numbered[:start]]
    (_, header), *body = numbered[start:]
    if body and _is_data(header, body[0][1]):
        header, body = [], numbered[start:]
        notes.append("It has no header, so the columns are numbered.")
    footer = _take_footer(body, notes)
    width = max([len(header), *(len(row) for _, row in body)])
    if header and width > len(header) and not grid.typed:
        number, row = next(each for each in body if len(each[1]) > len(header))
        raise Unreadable(
            f"row {number} has {len(row)} cells, but the header has {len(header)}; "
            "a value that holds the delimiter must be in quotes"
        )
    header = [*header, *[None] * (width - len(header))]
    columns = [[row[n] if n < len(row) else None for _, row in body] for n in range(width)]
    used = [n for n in range(width) if header[n] is not None or set(columns[n]) - {None}]
    every_name = _names(header)
    names, columns = [every_name[n] for n in used], [columns[n] for n in used]
    if not as_text:
        reader = cells.Reader(columns, decimal, grid.usual_decimal, day_first, notes)
        columns = list(map(reader.values, names, columns))
    if any(map(_ends_with_its_sum, columns)):
        notes.append("The last row holds the sum of those above it, so it may be a total.")
    found = list(map(list, zip(*columns, strict=True)))
    return {"columns": names, "rows": found, "preamble": preamble, "footer": footer, "notes": notes}


def line_of(row: Row) -> str:
    return " ".join(str(cell) for cell in row if cell is not None)


def _take_footer(body: Numbered, notes: list[str]) -> list[str]:
    """Totals, which a sum of the rows would count twice, and remarks that stand apart."""
    footer: list[str] = []
    while len(body) > 1:
        (before, above), (number, row) = body[-2:]
        is_remark = len(row) == 1 < len(body[0][1]) and (number > before + 1 or _is_total(above))
        if not (is_remark or _is_total(row)):
            break
        footer.insert(0, line_of(body.pop()[1]))
        if not is_remark:
            notes.append(f"The row {footer[0][:80]!r} was left out, as a total.")
    if inner := next((number for number, row in body if _is_total(row)), None):
        notes.append(f"Row {inner} looks like a total, and is among the rows.")
    return footer


def _is_total(row: Row) -> bool:
    """A payment to the company of that name has a date."""
    label = row[_indent(row)]
    is_named = isinstance(label, str) and _TOTAL.fullmatch(label)
    return bool(is_named) and not any(map(cells.is_date, row))


def _ends_with_its_sum(column: list[Any]) -> bool:
    if len(column) < 4 or not column[-1] or isinstance(column[-1], str):
        return False
    numbers = [value for value in column[:-1] if isinstance(value, int | float)]
    return len(numbers) > 2 and math.isclose(sum(numbers), column[-1])


def _names(header: Row) -> list[str]:
    """None is empty, and no two are equal."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = f"column {number}" if cell is None else " ".join(str(cell).split())
        while name in names:
            name += f" {number}"
        names[name] = None
    return list(names)
