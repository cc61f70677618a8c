"""Whether a filter can match any of some rows, from a little that is known of each field."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from anyrt.protocol.values import Json, Object
from anyrt.query.filters import COMPARISONS, Filter, Group, Test
from anyrt.query.matching import Sort, key, test_of
from anyrt.query.values import Path, kind_of, reach

_FEW_VALUES = 16


class FieldStats(NamedTuple):
    """What some rows hold at a path: each value, or else the least, the greatest and any null."""

    values: tuple[Json, ...]
    complete: bool


def stats_of(values: set[Json]) -> FieldStats:
    """`values` are of one kind, or null."""
    if len(values) <= _FEW_VALUES:
        return FieldStats(tuple(values), complete=True)
    nulls, rest = values & {None}, values - {None}
    return FieldStats((min(rest), max(rest), *nulls), complete=False)


def may_match(condition: Filter, stats_at: Callable[[Path], FieldStats | None]) -> bool:
    """False only if no row can match."""
    match condition:
        case Test(path):
            return _may_give(True, condition, stats_at(path))
        case Group("none", [Test(path) as test]):
            return _may_give(False, test, stats_at(path))
        case Group("all", parts):
            return all(may_match(part, stats_at) for part in parts)
        case Group("any", parts):
            return any(may_match(part, stats_at) for part in parts)
    return True


def _may_give(result: bool, test: Test, stats: FieldStats | None) -> bool:
    if stats is None:
        return True
    found = [[value] for value in stats.values] + [[]] * (None in stats.values)
    if result in map(test_of(test, null_exists=False), found):
        return True
    if stats.complete or test.operator in ("$exists", *COMPARISONS):
        return False
    least, greatest = map(key, stats.values[:2])
    is_lookup = result and test.operator == "$in"
    return not is_lookup or any(least < key(each) < greatest for each in test.operand)


def ahead_of(row: Object, keys: Sequence[Sort]) -> tuple[Filter, ...]:
    """A filter that lets through each later row that a stable sort may put before this one."""
    (path, descending), *tie_breakers = keys
    value = next(reach(row, path), None)
    if kind_of(value) == "object":
        return ()
    ahead = [Test(path, "$in", [value])] if tie_breakers else []
    if descending:
        ahead.append(Test(path, "$exists") if value is None else Test(path, "$gt", value))
    elif value is not None:
        ahead += [Test(path, "$lt", value), Test(path, "$in", [None])]
    return (Group("any", tuple(ahead)),)
