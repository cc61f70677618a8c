"""The subset of an aggregation pipeline that `trace.query` runs. A bad one is a `ValueError`."""

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from anyrt.protocol.values import Json, Object, canonical, encode

MAX_HELD_BYTES = 32 * 2**20  # of rows being sorted, grouped or returned
MAX_STAGES = 32

Test = Callable[[Json], bool]
Rows = Iterable[Object]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_ACCUMULATORS: dict[str, Callable[[list[float]], Json]] = {
    "$sum": sum,
    "$avg": lambda values: sum(values) / len(values) if values else None,
    "$min": lambda values: min(values, default=None),
    "$max": lambda values: max(values, default=None),
}


def run(stages: list[Object], rows: Rows) -> list[Object]:
    if len(stages) > MAX_STAGES:
        raise ValueError(f"a pipeline has at most {MAX_STAGES} stages")
    for stage in stages:
        if len(stage) != 1 or next(iter(stage)) not in _STAGES:
            raise ValueError(f"each stage must be one of {', '.join(_STAGES)}")
        [(name, argument)] = stage.items()
        shape, apply = _STAGES[name]
        rows = apply(rows, _typed(argument, shape, name))
    return _held(rows)


def matcher(conditions: Object) -> Test:
    tests = [_condition(key, wanted) for key, wanted in conditions.items()]
    return lambda row: all(test(row) for test in tests)


def ordered(rows: list[Object], keys: list[str] | dict[str, int]) -> list[Object]:
    """`keys` is `["-a", "b"]` or `{"a": -1, "b": 1}`."""
    if isinstance(keys, list):
        keys = {key.removeprefix("-"): -1 if key.startswith("-") else 1 for key in keys}
    for path, direction in reversed(keys.items()):
        rows = _sorted_by(rows, path, descending=direction < 0)
    return rows


def _sorted_by(rows: list[Object], path: str, *, descending: bool) -> list[Object]:
    return sorted(rows, key=lambda row: _rank(_at(row, path)), reverse=descending)


def _typed(value: Json, shape: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ValueError(f"{where}: {error}") from None


def _held(rows: Rows) -> list[Object]:
    held, size = [], 0
    for row in rows:
        held.append(row)
        if (size := size + len(encode(row))) > MAX_HELD_BYTES:
            raise ValueError("too many records; narrow them with $match, $project or $limit")
    return held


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
    has_operators = isinstance(wanted, dict) and any(name.startswith("$") for name in wanted)
    tests = [_operator(*pair) for pair in (wanted if has_operators else {"$eq": wanted}).items()]
    return lambda row: all(test(_at(row, key)) for test in tests)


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


def _evaluate(row: Object, expression: Json) -> Json:
    if isinstance(expression, dict):
        return {name: _evaluate(row, inner) for name, inner in expression.items()}
    is_path = isinstance(expression, str) and expression.startswith("$")
    return _at(row, expression[1:]) if is_path else expression


def _project(rows: Rows, fields: dict[str, str | int | bool]) -> Rows:
    if not any(fields.values()):
        return ({k: v for k, v in row.items() if k not in fields} for row in rows)
    wanted = {k: v if isinstance(v, str) else f"${k}" for k, v in fields.items() if v}
    return (_evaluate(row, wanted) for row in rows)


def _group(rows: Rows, fields: Object) -> Rows:
    totals: dict[str, tuple[str, Json]] = {}
    for name in fields.keys() - {"_id"}:
        asked = _typed(fields[name], Object, f"$group.{name}")
        if len(asked) != 1 or not asked.keys() <= _ACCUMULATORS.keys():
            raise ValueError(f"$group.{name} must be one of {', '.join(_ACCUMULATORS)}")
        [totals[name]] = asked.items()
    inputs = {"_id": fields.get("_id")} | {name: of for name, (_, of) in totals.items()}
    groups: dict[tuple[int, Any], list[Object]] = {}
    for row in _held(_evaluate(row, inputs) for row in rows):
        groups.setdefault(_rank(row["_id"]), []).append(row)
    for members in groups.values():
        yield {"_id": members[0]["_id"]} | {
            name: _ACCUMULATORS[how]([row[name] for row in members if _rank(row[name])[0] == 1])
            for name, (how, _) in totals.items()
        }


_STAGES: dict[str, tuple[Any, Callable[[Rows, Any], Rows]]] = {
    "$match": (Object, lambda rows, conditions: filter(matcher(conditions), rows)),
    "$sort": (dict[str, int], lambda rows, keys: ordered(_held(rows), keys)),
    "$skip": (int, lambda rows, count: itertools.islice(rows, count, None)),
    "$limit": (int, itertools.islice),
    "$project": (dict[str, str | int | bool], _project),
    "$group": (Object, _group),
    "$count": (str, lambda rows, name: [{name: sum(1 for _ in rows)}]),
}
