"""The numbers and dates in a table's text. A column is read in one way, or stays text."""

import re
from contextlib import suppress
from datetime import date
from typing import Any

from .sources import Unreadable

Column = list[Any]

_CURRENCY = r"[$€£¥₹]|EUR|USD|GBP|CHF"
_AMOUNT = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+−])?(?P<before>{_CURRENCY})?\s?(?P<inner>-)?"
    rf"(?P<digits>[\d.,][\d.,'’\s]*?)\s?(?P<after>{_CURRENCY})?(?P<last>-)?(?(open)\))"
)
_PLAIN = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d\d)?", re.ASCII)
_DIGITS = {
    mark: re.compile(
        rf"(0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}([{other}'’\s]\d{{3}}){{1,4}}"
        rf"|[1-9]\d?(,\d\d)+,\d{{3}}|(?=[{mark}]))([{mark}]\d+)?",  # the third is India's way
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_DATE = re.compile(
    r"(\d{1,4})([-./])(\d{1,2})\2(\d{4}|\d{1,2})(?:[T ](\d\d?:\d\d[\d:.Z+-]*))?", re.ASCII
)
_NOTHING = {"-", "–", "—", "N/A", "n/a", "NA", "NaN", "nan", "NULL", "null"}


def is_date(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_DATE.fullmatch(cell))


def is_amount_or_date(cell: Any) -> bool:
    """A whole number is not enough, since a column may be headed with a year."""
    if not isinstance(cell, str):
        return isinstance(cell, float)
    return is_date(cell) or (not cell.isdigit() and bool(_AMOUNT.fullmatch(cell)))


def _number(text: str, mark: str) -> tuple[float, str]:
    """With its currency. Raises ValueError."""
    if mark == "." and (plain := _PLAIN.fullmatch(text)):
        return (float if plain[2] or plain[3] else int)(text), ""
    found = _AMOUNT.fullmatch(text)
    if not (found and _DIGITS[mark].fullmatch(digits := re.sub(r"\s", " ", found["digits"]))):
        raise ValueError(text)
    whole, _, fraction = digits.partition(mark)
    whole = re.sub(r"\D", "", whole)
    value = float(f"{whole}.{fraction}") if fraction else int(whole)
    is_negative = found["open"] or found["inner"] or found["last"] or found["sign"] in ("-", "−")
    return -value if is_negative else value, found["before"] or found["after"] or ""


def _numbers(texts: set[str], mark: str) -> dict[str, float] | None:
    """None unless all are numbers of one currency, and none is a phone number."""
    try:
        read = {text: _number(text, mark) for text in texts}
    except ValueError:
        return None
    currencies = {currency for _, currency in read.values() if currency}
    if len(currencies) > 1 or any(re.fullmatch(r"\+\d{8,}", text) for text in texts):
        return None
    return {text: value for text, (value, _) in read.items()}


def _dates(texts: set[str], *, day_first: bool) -> dict[str, str] | None:
    read = {}
    for text in texts:
        if not (found := _DATE.fullmatch(text)):
            return None
        first, mark, second, third, clock = found.groups()
        if len(first) == 4:
            year, month, day = first, second, third
        elif len(third) == 4 or (len(first), len(second), len(third)) == (2, 2, 2):
            day, month = (first, second) if day_first or mark == "." else (second, first)
            year = third if len(third) == 4 else f"{20 if third < '50' else 19}{third}"
        else:
            return None
        with suppress(ValueError):
            read[text] = date(int(year), int(month), int(day)).isoformat()
        if text not in read:
            return None
        read[text] += f"T{'0' * (clock[1] == ':')}{clock}" if clock else ""
    return read


def _texts(column: Column) -> set[str]:
    """Empty for a column of a workbook that has values of its own."""
    texts = set(column) - _NOTHING - {None}
    return texts if all(isinstance(text, str) for text in texts) else set()


class Reader:
    """Where a column can be read in two ways, the table's other columns decide."""

    def __init__(
        self,
        columns: list[Column],
        decimal: str | None,
        usual_decimal: str | None,
        day_first: bool | None,
        notes: list[str],
    ) -> None:
        self._notes = notes
        marks = [decimal] if decimal else [".", ","]
        orders = [True, False] if day_first is None else [day_first]
        self._numbers: dict[int, dict[Any, Any]] = {}
        self._dates: dict[int, dict[Any, Any]] = {}
        for column in columns:
            texts = _texts(column)
            numbers = {mark: read for mark in marks if (read := _numbers(texts, mark))}
            dates = {order: days for order in orders if (days := _dates(texts, day_first=order))}
            self._numbers[id(column)], self._dates[id(column)] = numbers, dates
        self._decimal = _sole_way(self._numbers, usual_decimal)
        self._day_first = _sole_way(self._dates, None)

    def values(self, name: str, column: Column) -> Column:
        numbers, dates = self._numbers[id(column)], self._dates[id(column)]
        ways, chosen = (numbers, self._decimal) if numbers else (dates, self._day_first)
        if not ways:
            self._note_stray(name, column)
            return column
        one, *others = ways.values()
        differing = next((t for t in column if others and one.get(t) != others[0].get(t)), None)
        if differing is not None and chosen is None:
            if numbers:
                raise Unreadable(
                    f'{differing} in {name!r} may be read in two ways; give decimal="." or ","'
                )
            self._notes.append(f"{name!r} stays text: for dates like {differing}, give day_first.")
            return column
        return list(map(ways.get(chosen, one).get, column))

    def _note_stray(self, name: str, column: Column) -> None:
        texts = [text for text in column[:1000] + column[1000:][-100:] if isinstance(text, str)]
        stray = [text for text in texts if not is_amount_or_date(text) and not text.isdigit()]
        if stray and len(stray) * 2 < len(texts):
            self._notes.append(f"{name!r} stays text, since it holds {stray[0][:60]!r}.")


def _sole_way(columns: dict[int, dict[Any, Any]], usual: Any) -> Any:
    """That of the columns which can be read in one way only, if they agree."""
    ways = {way for each in columns.values() if len(each) == 1 for way in each}
    return usual if not ways else ways.pop() if len(ways) == 1 else None
