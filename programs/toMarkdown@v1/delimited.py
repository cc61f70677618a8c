"""A CSV file, whatever its delimiter, as a grid of texts."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from .sources import MAX_BYTES, TooLarge, Unreadable, decoded
from .tables import MAX_CELLS, Grid

_DELIMITERS = "\t;|,"  # a comma is last, since values hold one most often
_SAMPLE_ROWS = 200
_STATED = re.compile(r'"?sep=(.)"?\r?\n')  # Excel's own way to say it
_DECIMAL_COMMA = re.compile(r"\s*[-+]?[\d. ]+(,\d+)?\s*")


def grid_of(content: bytes, encoding: str | None) -> Grid:
    text, guess = decoded(content, encoding)
    notes = [f"It was read as {guess}, a guess. If letters look wrong, give encoding."] * bool(
        guess
    )
    csv.field_size_limit(MAX_BYTES)
    stated = _STATED.match(text)
    text = text[stated.end() if stated else 0 :].rstrip("\x1a")
    delimiter = stated[1] if stated else _delimiter(text)
    if text.count(delimiter) + text.count("\n") > MAX_CELLS:
        raise TooLarge(f"the table has over {MAX_CELLS:,} cells")
    reader, rows = _reader(text, delimiter, strict=True), []
    try:
        for cells in reader:
            row = [cell.strip() or None for cell in cells]
            while row and row[-1] is None:
                row.pop()
            rows.append(row)
    except csv.Error as error:
        raise Unreadable(f"row {len(rows) + 1} has a stray quote ({error})") from None
    return Grid(rows, notes, usual_decimal="." if delimiter == "," else None)


def _reader(text: str, delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)


def _delimiter(text: str) -> str:
    """The one that gives the most rows the same number of cells."""

    def agreeing(delimiter: str) -> int:
        rows = islice(_reader(text, delimiter), _SAMPLE_ROWS)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    best = max(_DELIMITERS, key=agreeing)
    heading, *rest = text[:10_000].splitlines()[:_SAMPLE_ROWS] or [""]
    is_one_column = "," not in heading and all(map(_DECIMAL_COMMA.fullmatch, filter(None, rest)))
    return "\t" if best == "," and is_one_column else best
