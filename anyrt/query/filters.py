"""The wire's filter language, parsed into a small tree."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.query.values import Path, kind_of, parse_path, regex

MAX_CONDITIONS = 200
MAX_PATTERNS = 20
MAX_NESTING = 6  # of $or, $nor and $not; SQLite's parser has a shallow stack

COMPARISONS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
TYPE_NAMES = ("null", "number", "string", "true", "false", "array", "object", "datetime")


@dataclass(frozen=True, slots=True)
class Test:
    """One operator on one path. `$eq` is `$in` with one value; negations are `Group`s."""

    path: Path
    operator: str  # $in, $exists, $size, $type, $regex or one of COMPARISONS
    operand: Json = None


@dataclass(frozen=True, slots=True)
class Group:
    holds: Literal["all", "any", "none"]
    parts: "tuple[Filter, ...]"


Filter: TypeAlias = Test | Group
# Stands for `{}`. Every record has an id, so to the store it is a condition like any other.
ALWAYS = Test(("id",), "$exists")
_GROUPS: dict[str, Literal["all", "any", "none"]] = {"$and": "all", "$or": "any", "$nor": "none"}


def parse_filter(source: Json) -> tuple[Filter, ...]:
    """The conditions that must all hold."""
    conditions = () if source is None else tuple(_conditions(source, 0))
    found = tests(conditions)
    if len(found) > MAX_CONDITIONS:
        raise _invalid(f"a filter holds at most {MAX_CONDITIONS} conditions; $in takes any number")
    patterns = [test.operand for test in found if test.operator == "$regex"]
    if len(patterns) > MAX_PATTERNS:
        raise _invalid(f"a filter holds at most {MAX_PATTERNS} patterns; join them with |")
    try:
        for pattern in patterns:
            regex(pattern)
    except ValueError as error:
        raise _invalid(str(error)) from None
    return conditions


def tests(conditions: tuple[Filter, ...]) -> list[Test]:
    return [t for c in conditions for t in ((c,) if isinstance(c, Test) else tests(c.parts))]


def _invalid(message: str) -> WireError:
    return WireError(400, "filter.invalid", message)


def _unknown(operator: str, path: Path) -> WireError:
    details = {"operator": operator, "path": ".".join(path)}
    return WireError(400, "filter.unknown_operator", f"unknown operator {operator[:40]}", details)


def _deeper(depth: int) -> int:
    if depth >= MAX_NESTING:
        raise _invalid(f"$or, $nor and $not nest at most {MAX_NESTING} levels")
    return depth + 1


def _all(parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else Group("all", tuple(parts))


def _not(condition: Filter) -> Filter:
    return Group("none", (condition,))


def _conditions(source: Json, depth: int) -> list[Filter]:
    if type(source) is not dict:
        raise _invalid("a filter must be an object")
    found: list[Filter] = []
    for key, value in source.items():
        if key in _GROUPS:
            if type(value) is not list or not 0 < len(value) <= MAX_CONDITIONS:
                raise _invalid(f"{key} takes an array of 1 to {MAX_CONDITIONS} filters")
            inner = depth if key == "$and" else _deeper(depth)
            parts = [_conditions(item, inner) or [ALWAYS] for item in value]
            if key == "$and":
                found += [condition for part in parts for condition in part]
            else:
                found.append(Group(_GROUPS[key], tuple(map(_all, parts))))
        elif key.startswith("$"):
            raise _unknown(key, ())
        else:
            try:
                path = parse_path(key)
            except ValueError as error:
                raise _invalid(str(error)) from None
            if _is_operators(value):
                found += _operators(path, value, depth)
            else:
                found.append(Test(path, "$in", [value]))
    return found


def _is_operators(value: Json) -> bool:
    return kind_of(value) == "object" and any(key.startswith("$") for key in value)


def _operators(path: Path, source: Object, depth: int) -> list[Filter]:
    found: list[Filter] = []
    for operator, operand in source.items():
        match operator, kind_of(operand):
            case "$eq", _:
                found.append(Test(path, "$in", [operand]))
            case "$ne", _:
                found.append(_not(Test(path, "$in", [operand])))
            case "$in", "array":
                found.append(Test(path, "$in", operand))
            case "$nin", "array":
                found.append(_not(Test(path, "$in", operand)))
            case "$all", "array":
                found += [Test(path, "$in", [item]) for item in operand] or [Test(path, "$in", [])]
            case name, kind if name in COMPARISONS and kind not in ("array", "object"):
                found.append(Test(path, name, operand))
            case "$exists", "boolean" | "number":
                found.append(Test(path, "$exists") if operand else _not(Test(path, "$exists")))
            case "$size", "number" if 0 <= operand < 2**31 and operand == int(operand):
                found.append(Test(path, "$size", int(operand)))
            case "$type", "string" if operand in TYPE_NAMES:
                found.append(Test(path, "$type", operand))
            case "$regex", "string":
                found.append(Test(path, "$regex", _pattern(operand, source.get("$options", ""))))
            case "$options", "string" if "$regex" in source:
                pass
            case "$not", "object" if _is_operators(operand):
                found.append(_not(_all(_operators(path, operand, _deeper(depth)))))
            case name, _ if name in _OPERANDS:
                raise _invalid(f"{name} on {'.'.join(path)} takes {_OPERANDS[name]}")
            case name, _ if name.startswith("$"):
                raise _unknown(name, path)
            case _:
                raise _invalid(f"{'.'.join(path)} mixes operators with the field {operator!r}")
    return found


_OPERANDS = {
    **dict.fromkeys(("$in", "$nin", "$all"), "an array"),
    **dict.fromkeys(COMPARISONS, "a number, string, boolean, instant or null"),
    "$exists": "a boolean",
    "$size": "a whole number",
    "$type": "one of " + ", ".join(TYPE_NAMES),
    "$regex": "a string",
    "$options": "a string, beside $regex",
    "$not": "an object of operators",
}


def _pattern(pattern: str, options: Json) -> str:
    if type(options) is not str or set(options) - set("ims"):
        raise _invalid("$options takes the letters i, m and s")
    return f"(?{options}){pattern}" if options else pattern
