"""Filters and sorts on values in memory. They mean what the store's SQL means."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from anyrt.protocol.values import Json, Object
from anyrt.query.filters import ALWAYS, Filter, Test
from anyrt.query.values import Path, identity, kind_of, reach, regex

Matcher: TypeAlias = Callable[[Json], bool]
Key: TypeAlias = tuple[int, Any]

ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_RANKS = {type(None): 0, int: 1, float: 1, str: 2, bool: 3, list: 4, dict: 5}
_INSTANTS = 6
_HOLDS: dict[str, Callable[[Iterable[bool]], bool]] = {
    "all": all, "any": any, "none": lambda results: not any(results),
}  # fmt: skip


class Sort(NamedTuple):
    path: Path
    descending: bool


def key(value: Json) -> Key:
    """Orders null < numbers < strings < booleans < arrays < objects < instants.

    All arrays have one key, and so do all objects.
    """
    rank = _RANKS[type(value)]
    if type(value) is dict and "$date" in value:
        return _INSTANTS, str(value["$date"])
    return rank, value if 0 < rank < _RANKS[list] else 0


def deep_key(value: Json) -> Key:
    """Like `key`, but arrays and objects go by what they hold, in its order."""
    rank, within = key(value)
    if rank == _RANKS[list]:
        return rank, tuple(map(deep_key, value))
    if rank == _RANKS[dict]:
        return rank, tuple((name, deep_key(item)) for name, item in value.items())
    return rank, within


def sort_key(row: Json, by: Sort) -> Key:
    """An array sorts by its least element going up, and by its greatest going down."""
    found = list(reach(row, by.path))
    if by.path in (("id",), ("_id",)) and found:  # only a group's can be an array or an object
        return deep_key(found[0])
    extreme = max if by.descending else min
    return extreme(map(key, _spread(found)), default=key([] if found else None))


def ordered(rows: list[Object], keys: Sequence[Sort]) -> list[Object]:
    """Rows that tie keep their order."""
    for by in reversed(keys):
        rows = sorted(rows, key=partial(sort_key, by=by), reverse=by.descending)
    return rows


def matcher(conditions: Iterable[Filter], *, null_exists: bool = True) -> Matcher:
    """Without `null_exists`, `$exists` takes a field that is null as absent."""

    def build(condition: Filter) -> Matcher:
        if condition is ALWAYS:  # also for a pipeline's row, which may have no id
            return lambda row: True
        if isinstance(condition, Test):
            path, holds = condition.path, test_of(condition, null_exists=null_exists)
            return lambda row: holds(list(reach(row, path)))
        combine, parts = _HOLDS[condition.holds], list(map(build, condition.parts))
        return lambda row: combine(part(row) for part in parts)

    tests = list(map(build, conditions))
    return lambda row: all(test(row) for test in tests)


def test_of(test: Test, *, null_exists: bool = True) -> Callable[[list[Json]], bool]:
    """Judges the values that the test's path leads to."""
    operand = test.operand
    match test.operator:
        case "$exists":
            return bool if null_exists else lambda found: any(v is not None for v in found)
        case "$in":
            wanted = set(map(identity, operand))
            return lambda found: not wanted.isdisjoint(map(identity, _candidates(found) or [None]))
        case "$size":
            return lambda found: any(type(v) is list and len(v) == operand for v in found)
        case "$type":
            return lambda found: operand in map(_type_name, _candidates(found))
        case "$regex":
            search = regex(operand).search
            return lambda found: any(type(v) is str and search(v) for v in _spread(found))
    bound, holds = key(operand), ORDERINGS[test.operator]
    return lambda found: any(
        each[0] == bound[0] and holds(each, bound) for each in map(key, _spread(found or [None]))
    )


def _spread(found: list[Json]) -> list[Json]:
    return [item for value in found for item in (value if type(value) is list else (value,))]


def _candidates(found: list[Json]) -> list[Json]:
    return found + [item for value in found if type(value) is list for item in value]


def _type_name(value: Json) -> str:
    return str(value).lower() if type(value) is bool else kind_of(value)
