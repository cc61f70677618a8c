"""One score from words, meaning and the turns around a hit. No I/O.

The weights were chosen with `scripts/bench recall`.
"""

import re
from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple

CONVERSATIONS = ("chat", "history")  # scopes whose records have a time and neighbours
LEAST_SIMILARITY = 0.1  # of a hit that holds no word of the query

_MEANING = 1.0  # against words
_NEXT_TURN, _NEARBY_TURN, _NEARBY = 0.15, 0.6, 3
_SITTING_S = 3600  # turns that are further apart say nothing about each other
_IN_PERIOD = 0.3
_TOLD_WITHIN = timedelta(days=7)  # people speak of a day in the days after it

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAY = r"(\d\d?)(?:st|nd|rd|th)?"
_SPELLED = re.compile(
    rf"(?i)\b(?:{_DAY} (?:of )?)?({'|'.join(_MONTHS)})[a-z]{{0,6}}(?: {_DAY})?,? (\d{{4}})\b"
)
_IN_FIGURES = re.compile(r"(?<!\d)(\d{4})[-年년] ?(\d\d?)(?:[-月월] ?(\d\d?))?(?!\d)")


class Turn(NamedTuple):
    """Where a record stands in a conversation."""

    slot: int
    number: int | None
    at: float | None  # in seconds
    day: date | None


def fused(words: Mapping[int, float], similar: Mapping[int, float]) -> dict[int, float]:
    """Both are on scales that no other hit moves, so a weak match in one stays weak."""
    rows = {*words, *(row for row, cosine in similar.items() if cosine >= LEAST_SIMILARITY)}
    return {row: words.get(row, 0) + _MEANING * max(similar.get(row, 0), 0) for row in rows}


def in_context(scores: dict[int, float], turns: Mapping[int, Turn], query: str) -> dict[int, float]:
    """An answer is often next to the turn that names its subject, or on a day that is asked for."""
    rows = {(turn.slot, turn.number): row for row, turn in turns.items()}
    first, last = period(query) or (date.max, date.min)

    def near(turn: Turn, distance: int) -> float:
        best = 0.0
        for step in (-distance, distance):
            row = None if turn.number is None else rows.get((turn.slot, turn.number + step))
            if row is not None and abs((turns[row].at or 0) - (turn.at or 0)) <= _SITTING_S:
                best = max(best, scores[row])
        return best

    def lifted(own: float, turn: Turn) -> float:
        around = [near(turn, distance) for distance in range(1, _NEARBY + 1)]
        score = own + _NEXT_TURN * around[0] + _NEARBY_TURN * max(own, *around)
        on_time = turn.day is not None and first <= turn.day <= last
        return score / (1 + _NEXT_TURN + _NEARBY_TURN) + _IN_PERIOD * on_time

    return scores | {row: lifted(scores[row], turn) for row, turn in turns.items()}


def period(query: str) -> tuple[date, date] | None:
    """The days on which people would speak of the day or month that a query names."""
    if found := _SPELLED.search(query):
        year, month, day = found[4], _MONTHS.index(found[2].lower()) + 1, found[1] or found[3]
    elif found := _IN_FIGURES.search(query):
        year, month, day = found[1], int(found[2]), found[3]
    else:
        return None
    try:
        start = date(int(year), month, int(day or 1))
        # A day earlier too, since times are kept in UTC.
        return start - timedelta(days=1), start + timedelta(days=0 if day else 30) + _TOLD_WITHIN
    except (ValueError, OverflowError):
        return None
