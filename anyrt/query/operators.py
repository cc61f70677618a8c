"""The operators of expressions, as functions of their operands' values.

As on an `any` server, an operand of the wrong kind gives null, and numbers are float64.
"""

import math
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import NamedTuple

from anyrt.protocol.values import Json
from anyrt.query.dates import Periods
from anyrt.query.limits import VALUE_BYTES, Limits, check_size
from anyrt.query.matching import ORDERINGS, deep_key
from anyrt.query.values import instant_at, same

NUMBERS = (int, float)
_ANY_NUMBER = 2**31
_PLACES = range(-20, 101)


class Operator(NamedTuple):
    apply: Callable[..., Json]
    least: int  # operands
    most: int
    takes: tuple[type, ...] = ()  # the kinds of every operand; empty for any
    names: tuple[str, ...] = ()  # of the operands, where they are given in an object
    grows: bool = False  # `apply` takes the limits first, as its result may be far larger


def number(value: float) -> float | None:
    """As it is shown: a whole number has no point, and an overflow is null."""
    value = float(value)
    if value.is_integer() and abs(value) <= 2**53:
        return int(value)
    return value if math.isfinite(value) else None


def compare(left: Json, right: Json) -> int:
    return 0 if same(left, right) else -1 if deep_key(left) < deep_key(right) else 1


def _round(value: float, place: float = 0) -> float | None:
    return number(round(float(value), int(place))) if place in _PLACES else None


def _concat(limits: Limits, *texts: str) -> str:
    check_size(sum(map(len, texts)), limits)
    return "".join(texts)


def _split(limits: Limits, text: str, separator: str) -> list[str] | None:
    if not separator:
        return None
    check_size(text.count(separator) * VALUE_BYTES, limits)
    return text.split(separator)


def _replace_all(limits: Limits, text: str, old: str, new: str) -> str:
    check_size(len(text) + text.count(old) * (len(new) - len(old)), limits)
    return text.replace(old, new)


def _replace_one(limits: Limits, text: str, old: str, new: str) -> str:
    check_size(len(text) + len(new), limits)
    return text.replace(old, new, 1)


def _ordering(name: str, left: Json, right: Json) -> bool:
    return bool(ORDERINGS[name](compare(left, right), 0))


_REPLACING, _TRIMMING = ("input", "find", "replacement"), ("input", "chars")
OPERATORS = {
    "$add": Operator(lambda *terms: number(sum(map(float, terms))), 0, _ANY_NUMBER, NUMBERS),
    "$multiply": Operator(lambda *by: number(math.prod(map(float, by))), 0, _ANY_NUMBER, NUMBERS),
    "$subtract": Operator(lambda left, right: number(float(left) - right), 2, 2, NUMBERS),
    "$divide": Operator(lambda left, right: number(left / right) if right else None, 2, 2, NUMBERS),
    "$abs": Operator(lambda value: number(abs(value)), 1, 1, NUMBERS),
    "$round": Operator(_round, 1, 2, NUMBERS),
    "$concat": Operator(_concat, 0, _ANY_NUMBER, (str,), grows=True),
    "$split": Operator(_split, 2, 2, (str,), grows=True),
    "$replaceOne": Operator(_replace_one, 3, 3, (str,), _REPLACING, grows=True),
    "$replaceAll": Operator(_replace_all, 3, 3, (str,), _REPLACING, grows=True),
    "$trim": Operator(str.strip, 1, 2, (str,), _TRIMMING),
    "$ltrim": Operator(str.lstrip, 1, 2, (str,), _TRIMMING),
    "$rtrim": Operator(str.rstrip, 1, 2, (str,), _TRIMMING),
    "$strLenCP": Operator(len, 1, 1, (str,)),
    "$strLenBytes": Operator(lambda text: len(text.encode()), 1, 1, (str,)),
    "$size": Operator(len, 1, 1, (list,)),
    "$cmp": Operator(compare, 2, 2),
    "$eq": Operator(same, 2, 2),
    "$ne": Operator(lambda left, right: not same(left, right), 2, 2),
    **{name: Operator(partial(_ordering, name), 2, 2) for name in ORDERINGS},
}


def date_add(periods: Periods, moment: datetime, amount: Json) -> Json:
    is_whole = type(amount) in NUMBERS and amount == int(amount)
    return instant_at(periods.add(moment, int(amount))) if is_whole else None


def date_diff(periods: Periods, start: datetime, end: datetime) -> Json:
    """The number of boundaries between them: from 31 December to 1 January is a year."""
    return periods.number(end) - periods.number(start)


def date_trunc(periods: Periods, bin_size: int, moment: datetime) -> Json:
    return instant_at(periods.start(periods.number(moment) // bin_size * bin_size))


def year(periods: Periods, moment: datetime) -> Json:
    return moment.astimezone(periods.zone).year


def week(periods: Periods, moment: datetime) -> Json:
    """From 0 to 53; week 1 begins on the year's first Sunday."""
    return int(moment.astimezone(periods.zone).strftime("%U"))
