"""Find the tables in text that is laid out in spaces.

A line's *cells* are parted by two spaces or more. Lines form a table for as long as no cell
bridges two of its columns, so an empty cell stays empty and an amount stays under its heading.
A cell of several lines gives a row for each, since the text does not tell whose they are.
"""

import re
from typing import NamedTuple

from .cells import is_amount_or_date
from .pipes import pipe_table

_CELL = re.compile(r"\S+(?: \S+)*")
_NO_HEADER = "[The next table has no header here. A column that is empty throughout is left out.]"
_MAX_BLANK_LINES = 3  # between two rows
_MAX_COLUMNS = 60
_PROSE_CHARS = 30  # columns whose cells are all longer on average are running text

Column = tuple[int, int, int]  # its start and end, and a bit for each line that has a cell in it


class Cell(NamedTuple):
    start: int
    end: int
    text: str


def markdown_of(page: str) -> str:
    blocks: list[_Block] = []
    blank = 0
    for line in page.splitlines():
        cells = [Cell(*found.span(), found[0]) for found in _CELL.finditer(line)]
        if cells and not (blocks and blocks[-1].takes(cells, blank)):
            blocks.append(_Block(cells))
        blank = 0 if cells else blank + 1
    return "\n\n".join(block.markdown() for block in blocks)


class _Block:
    """A paragraph, or a table if its first line has several cells."""

    def __init__(self, cells: list[Cell]) -> None:
        self._lines = [cells]
        self._columns = [(cell.start, cell.end, 1) for cell in cells] if _is_row(cells) else []

    def takes(self, cells: list[Cell], blank_before: int) -> bool:
        if not self._columns:
            if blank_before or _is_row(cells):
                return False
        else:
            columns = _widened(self._columns, cells, 1 << len(self._lines))
            if columns is None or blank_before > _MAX_BLANK_LINES:
                return False
            is_new_table = len(cells) > len(self._columns) + (0 if blank_before else 1)
            if is_new_table or (blank_before and len(cells) == 1):
                return False
            self._columns = columns
        self._lines.append(cells)
        return True

    def markdown(self) -> str:
        if not self._columns or len(self._lines) == 1:
            return "\n".join(" ".join(cell.text for cell in line) for line in self._lines)
        columns = [
            [" ".join(c.text for c in line if start <= c.start < end) for line in self._lines]
            for start, end, _ in self._columns
        ]
        filled = [[text for text in column if text] for column in columns]
        if all(sum(map(len, texts)) > _PROSE_CHARS * len(texts) for texts in filled):
            return "\n\n".join("\n".join(texts) for texts in filled)
        if any(is_amount_or_date(column[0]) and not column[0].isdigit() for column in columns):
            return f"{_NO_HEADER}\n\n{pipe_table([[], *zip(*columns, strict=True)])}"
        return pipe_table(list(zip(*_with_headings(columns), strict=True)))


def _is_row(cells: list[Cell]) -> bool:
    """A bullet and its text are not."""
    is_item = len(cells) == 2 and len(cells[0].text) == 1 and not cells[0].text.isalnum()
    return 1 < len(cells) <= _MAX_COLUMNS and not is_item


def _widened(columns: list[Column], cells: list[Cell], line: int) -> list[Column] | None:
    """None if a cell bridges two columns that some line has filled both."""
    for start, end, _ in cells:
        apart, lines = [], 0
        for left, right, filled in columns:
            if right <= start or end <= left:
                apart.append((left, right, filled))
            elif lines & filled:
                return None
            else:
                start, end, lines = min(left, start), max(right, end), lines | filled
        columns = [*apart, (start, end, lines | line)]
    return sorted(columns) if len(columns) <= _MAX_COLUMNS else None


def _with_headings(columns: list[list[str]]) -> list[list[str]]:
    """A heading may stand at the left of its column and its numbers at the right."""
    joined = columns[:1]
    for column in columns[1:]:
        head, body = (joined[-1], column) if joined[-1][0] else (column, joined[-1])
        is_left = head is column and len(joined) == 1  # the first column often has no heading
        if head[0] and not body[0] and not is_left and not any(map(_both, head[1:], body[1:])):
            joined[-1] = [one or other for one, other in zip(head, body, strict=True)]
        else:
            joined.append(column)
    return joined


def _both(one: str, other: str) -> bool:
    return bool(one and other)
