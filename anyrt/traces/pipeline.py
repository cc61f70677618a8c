"""The subset of an aggregation pipeline that `trace.query` runs. A bad one is a `ValueError`."""

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from anyrt.protocol.values import Json, Object, canonical, decode, encode

MAX_HELD_BYTES = 64 * 2**20  # of memory, for the rows being sorted, grouped or returned
MAX_ROW_BYTES = 4 * 2**20  # of a row that a stage makes
_VALUE_BYTES = 64  # about what a decoded value takes beside its text
MAX_STAGES = 32
_FEW_VALUES = 16

Test = Callable[[Json], bool]
Rows = Iterable[Object]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_ACCUMULATORS: Object = {"$sum": operator.add, "$avg": operator.add, "$min": min, "$max": max}


class FieldStats(NamedTuple):
    """What some rows hold at a path: each value, or else the least, the greatest and any null."""

    values: tuple[Json, ...]
    complete: bool


class _Budget:
    def __init__(self, most_bytes: int = MAX_HELD_BYTES) -> None:
        self._left = most_bytes

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise ValueError("too many records; narrow them with $match, $project or $limit")


class _Accumulator(msgspec.Struct):
    how: str
    count: int = 0
    value: Any = None

    def add(self, number: float) -> None:
        self.value = _ACCUMULATORS[self.how](self.value, number) if self.count else number
        self.count += 1

    def result(self) -> Json:
        if not self.count:
            return 0 if self.how == "$sum" else None
        return self.value / self.count if self.how == "$avg" else self.value


def run(stages: list[Object], rows: Rows) -> list[Object]:
    """The rows that come out, unless they would take more than `MAX_HELD_BYTES`."""
    if len(stages) > MAX_STAGES:
        raise ValueError(f"a pipeline has at most {MAX_STAGES} stages")
    for stage in stages:
        if len(stage) != 1 or next(iter(stage)) not in _STAGES:
            raise ValueError(f"each stage must be one of {', '.join(_STAGES)}")
        [(name, argument)] = stage.items()
        shape, apply = _STAGES[name]
        rows = apply(rows, _typed(argument, shape, name))
    found, budget = [], _Budget()
    for row in rows:
        budget.spend(_weight(row))
        found.append(row)
    return found


def matcher(conditions: Object) -> Test:
    tests = [_condition(key, wanted) for key, wanted in conditions.items()]
    return lambda row: all(test(row) for test in tests)


def stats_of(values: set[Json]) -> FieldStats:
    """`values` are of one kind, or null."""
    if len(values) <= _FEW_VALUES:
        return FieldStats(tuple(values), complete=True)
    nulls, rest = values & {None}, values - {None}
    return FieldStats((min(rest), max(rest), *nulls), complete=False)


def may_match(conditions: Object, stats_at: Callable[[str], FieldStats | None]) -> bool:
    """False only if no row can match, given how the values at each path are distributed."""
    for key, wanted in conditions.items():
        if key in ("$and", "$or"):
            combine = all if key == "$and" else any
            if not combine(may_match(each, stats_at) for each in wanted):
                return False
        elif (stats := stats_at(key)) and not all(
            _may_pass(stats, *test) for test in tests_of(wanted).items()
        ):
            return False
    return True


def _may_pass(stats: FieldStats, name: str, operand: Json) -> bool:
    if any(map(_operator(name, operand), stats.values)):
        return True
    if stats.complete or name not in ("$eq", "$ne", "$in", "$nin"):
        return False
    least, greatest = map(_rank, stats.values[:2])
    options = operand if name == "$in" else [operand]
    return name in ("$ne", "$nin") or any(least < _rank(each) < greatest for each in options)


def ahead_of(row: Object, keys: list[str] | dict[str, int]) -> Object:
    """A filter that lets through each later row that `ordered` may put before this one."""
    (path, direction), *tie_breakers = _directions(keys).items()
    value = _at(row, path)
    beyond = {"$exists": True} if value is None else {"$gt": value}
    ahead: list[Object] = [{path: {"$eq": value}}] if tie_breakers else []
    if direction < 0:
        ahead.append({path: beyond})
    elif value is not None:
        ahead += [{path: {"$lt": value}}, {path: None}]
    return {} if path.startswith("$") else {"$or": ahead}


def ordered(rows: list[Object], keys: list[str] | dict[str, int]) -> list[Object]:
    """`keys` is `["-a", "b"]` or `{"a": -1, "b": 1}`."""
    for path, direction in reversed(_directions(keys).items()):
        rows = sorted(rows, key=lambda row: _rank(_at(row, path)), reverse=direction < 0)
    return rows


def _directions(keys: list[str] | dict[str, int]) -> dict[str, int]:
    if isinstance(keys, list):
        return {key.removeprefix("-"): -1 if key.startswith("-") else 1 for key in keys}
    return keys


def _typed(value: Json, shape: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ValueError(f"{where}: {error}") from None


def _weight(value: Json) -> int:
    """About the memory that it takes."""
    text = encode(value)
    return len(text) + _VALUE_BYTES * (1 + sum(map(text.count, (b",", b"[", b"{"))))


def _sort(rows: Rows, keys: dict[str, int]) -> Rows:
    """Rows wait as text, which takes a fraction of the memory."""
    waiting: list[tuple[Any, ...]] = []
    budget = _Budget()
    for row in rows:
        values, text = _made(row, dict(enumerate(f"${key}" for key in keys))), encode(row)
        budget.spend(len(text) + _weight(values) + _VALUE_BYTES * len(keys))
        waiting.append((*map(_rank, values.values()), text))
    for place, direction in reversed(list(enumerate(keys.values()))):
        waiting.sort(key=operator.itemgetter(place), reverse=direction < 0)
    waiting.reverse()
    while waiting:
        yield decode(waiting.pop()[-1])


def _at(row: Json, path: str) -> Json:
    for name in path.split("."):
        row = row.get(name) if isinstance(row, dict) else None
    return row


def _rank(value: Json) -> tuple[int, Any]:
    """Null, numbers, text, then the rest; values compare only within their own kind."""
    if value is None:
        return 0, 0
    if type(value) in (int, float):
        return 1, value
    return (2, value) if isinstance(value, str) else (3, canonical(value))


def _condition(key: str, wanted: Json) -> Test:
    if key in ("$and", "$or"):
        parts = [matcher(part) for part in _typed(wanted, list[Object], key)]
        combine = all if key == "$and" else any
        return lambda row: combine(part(row) for part in parts)
    if key.startswith("$"):
        raise ValueError(f"{key} is not supported in a filter")
    tests = [_operator(*pair) for pair in tests_of(wanted).items()]
    return lambda row: all(test(_at(row, key)) for test in tests)


def tests_of(wanted: Json) -> Object:
    has_operators = isinstance(wanted, dict) and any(name.startswith("$") for name in wanted)
    return wanted if has_operators else {"$eq": wanted}


def _operator(name: str, operand: Json) -> Test:
    if name in ("$eq", "$ne", "$in", "$nin"):
        options = _typed(operand, list, name) if name in ("$in", "$nin") else [operand]
        ranks, wanted = set(map(_rank, options)), name in ("$eq", "$in")
        return lambda value: (_rank(value) in ranks) == wanted
    if name in _ORDERINGS:
        bound, holds = _rank(operand), _ORDERINGS[name]
        return lambda value: (rank := _rank(value))[0] == bound[0] and holds(rank, bound)
    if name == "$exists":
        return lambda value: (value is not None) == bool(operand)
    raise ValueError(f"{name} is not supported in a filter")


def _made(row: Object, fields: dict[Any, Json]) -> Object:
    """A new row. Its size is counted as it grows, since it may repeat a value many times."""
    budget = _Budget(MAX_ROW_BYTES)

    def evaluate(expression: Json) -> Json:
        if isinstance(expression, dict):
            return {name: evaluate(inner) for name, inner in expression.items()}
        if not (isinstance(expression, str) and expression.startswith("$")):
            return expression
        budget.spend(len(encode(value := _at(row, expression[1:]))))
        return value

    return {name: evaluate(expression) for name, expression in fields.items()}


def _project(rows: Rows, fields: dict[str, str | int | bool]) -> Rows:
    if not any(fields.values()):
        return ({k: v for k, v in row.items() if k not in fields} for row in rows)
    wanted = {k: v if isinstance(v, str) else f"${k}" for k, v in fields.items() if v}
    return (_made(row, wanted) for row in rows)


def _group(rows: Rows, fields: Object) -> Rows:
    totals: dict[str, tuple[str, Json]] = {}
    for name in fields.keys() - {"_id"}:
        asked = _typed(fields[name], Object, f"$group.{name}")
        if len(asked) != 1 or next(iter(asked)) not in _ACCUMULATORS:
            raise ValueError(f"$group.{name} must be one of {', '.join(_ACCUMULATORS)}")
        [totals[name]] = asked.items()
    inputs = {"_id": fields.get("_id")} | {name: of for name, (_, of) in totals.items()}
    groups: dict[tuple[int, Any], tuple[Json, dict[str, _Accumulator]]] = {}
    budget = _Budget()
    for row in (_made(row, inputs) for row in rows):
        if (key := _rank(row["_id"])) not in groups:
            budget.spend(2 * _weight(row["_id"]) + 4 * _VALUE_BYTES * (1 + len(totals)))
            groups[key] = row["_id"], {name: _Accumulator(totals[name][0]) for name in totals}
        for name, total in groups[key][1].items():
            if type(row[name]) in (int, float):
                total.add(row[name])
    for group_id, sums in groups.values():
        yield {"_id": group_id} | {name: total.result() for name, total in sums.items()}


_STAGES: dict[str, tuple[Any, Callable[[Rows, Any], Rows]]] = {
    "$match": (Object, lambda rows, conditions: filter(matcher(conditions), rows)),
    "$sort": (dict[str, int], _sort),
    "$skip": (int, lambda rows, count: itertools.islice(rows, count, None)),
    "$limit": (int, itertools.islice),
    "$project": (dict[str, str | int | bool], _project),
    "$group": (Object, _group),
    "$count": (str, lambda rows, name: [{name: sum(1 for _ in rows)}]),
}
