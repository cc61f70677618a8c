"""Expressions, checked and turned into functions of a row."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeAlias

import msgspec
from msgspec import Meta

from anyrt.protocol.values import Json, Object
from anyrt.query import operators
from anyrt.query.dates import Periods
from anyrt.query.limits import MAX_NESTING, MAX_TERMS, BadPipeline, Limits, check_size, size_of
from anyrt.query.operators import OPERATORS, Operator
from anyrt.query.values import Path, array_index, instant, parse_path

Evaluate: TypeAlias = Callable[[Object], Json]

MISSING: Any = object()  # the value of a field that a row lacks


class Read(NamedTuple):
    """A field that an expression depends on."""

    path: Path
    date_chars: int | None = None  # if only this much of it counts, and only if it is an instant


class Expression(NamedTuple):
    evaluate: Evaluate
    reads: frozenset[Read] = frozenset()
    path: Path | None = None  # if it is a field and no more


class _Branch(msgspec.Struct, forbid_unknown_fields=True):
    case: Any
    then: Any


class _Switch(msgspec.Struct, forbid_unknown_fields=True):
    branches: Annotated[list[_Branch], Meta(min_length=1)]
    default: Any = None


class _InZone(msgspec.Struct, kw_only=True, rename="camel", forbid_unknown_fields=True):
    timezone: str = "UTC"


class _Date(_InZone):
    date: Any


class _DateTrunc(_Date):
    unit: str
    bin_size: Annotated[int, Meta(ge=1)] = 1
    start_of_week: str = "sunday"


class _DateAdd(_InZone):
    start_date: Any
    unit: str
    amount: Any


class _DateDiff(_InZone):
    start_date: Any
    end_date: Any
    unit: str
    start_of_week: str = "sunday"


def typed(value: Json, shape: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise BadPipeline(f"{where}: {str(error)[:200]}") from None


def field(path: Path) -> Expression:
    name = path[0]
    evaluate = partial(value_at, path) if path[1:] else lambda row: row.get(name, MISSING)
    return Expression(evaluate, frozenset({Read(path)}), path)


def constant(value: Json) -> Expression:
    return Expression(lambda _: value)


def value_at(path: Path, value: Json) -> Json:
    """Through an array, a path gives an array of what its objects hold, unless it indexes."""
    for depth, segment in enumerate(path):
        if type(value) is dict:
            value = value.get(segment, MISSING)
        elif type(value) is not list:
            return MISSING
        elif (index := array_index(segment)) is not None:
            value = value[index] if index < len(value) else MISSING
        else:
            found = (value_at(path[depth:], item) for item in value if type(item) is dict)
            return [item for item in found if item is not MISSING]
    return value


def is_true(value: Json) -> bool:
    """All but false, zero, null and missing: empty text and empty arrays are true."""
    return value is not None and value is not MISSING and value != 0


def or_null(value: Json) -> Json:
    return None if value is MISSING else value


def _of(parts: Sequence[Expression], evaluate: Evaluate) -> Expression:
    return Expression(evaluate, frozenset().union(*(part.reads for part in parts)))


class Compiler:
    """Compiles the expressions of one pipeline. Raises ValueError."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._terms = self._depth = 0

    def compile(self, source: Json) -> Expression:
        self._terms, self._depth = self._terms + 1, self._depth + 1
        if self._terms > MAX_TERMS or self._depth > MAX_NESTING:
            raise BadPipeline(f"expressions have at most {MAX_TERMS} terms, {MAX_NESTING} deep")
        expression = self._compile(source)
        self._depth -= 1
        return expression

    def fields(self, members: dict[str, Expression]) -> Expression:
        """An object in which a missing value stays MISSING. Its size is counted as it grows."""
        limits, getters = self._limits, [(name, each.evaluate) for name, each in members.items()]

        def evaluate(row: Object) -> Object:
            made, size = {}, 0
            for name, get in getters:
                made[name] = value = get(row)
                check_size(size := size + size_of(value), limits)
            return made

        return _of(list(members.values()), evaluate)

    def object(self, members: dict[str, Expression]) -> Expression:
        make, reads, _ = self.fields(members)
        return Expression(lambda r: {k: v for k, v in make(r).items() if v is not MISSING}, reads)

    def _compile(self, source: Json) -> Expression:
        if type(source) is str and source.startswith("$"):
            if source.startswith("$$"):
                raise BadPipeline(f"there are no variables, such as {source[:40]}; name a field")
            return field(parse_path(source[1:]))
        if type(source) is list:
            make, reads, _ = self.fields({str(n): self.compile(e) for n, e in enumerate(source)})
            return Expression(lambda row: list(map(or_null, make(row).values())), reads)
        if type(source) is not dict:
            return constant(source)
        if not any(name.startswith("$") for name in source):
            return self.object({name: self.compile(inner) for name, inner in source.items()})
        if len(source) > 1:
            raise BadPipeline("an operator must be the only key of its object")
        return self._operation(*next(iter(source.items())))

    def _operation(self, name: str, given: Json) -> Expression:
        match name:
            case "$literal":
                return constant(given)
            case "$date":
                return constant(instant(given))
            case "$cond":
                test, then, otherwise = self._operands(name, given, 3, 3, ("if", "then", "else"))
                return _first_true([(test, then)], otherwise)
            case "$switch":
                switch = typed(given, _Switch, name)
                branches = [(self.compile(b.case), self.compile(b.then)) for b in switch.branches]
                return _first_true(branches, self.compile(switch.default))
            case "$ifNull":
                return first_present(self._operands(name, given, 2, MAX_TERMS))
            case "$dateTrunc":
                it = typed(given, _DateTrunc, name)
                periods = Periods.named(it.unit, it.timezone, it.start_of_week)
                apply = partial(operators.date_trunc, periods, it.bin_size)
                return self._dated(apply, [it.date], periods.deciding_chars)
            case "$dateDiff":
                it = typed(given, _DateDiff, name)
                periods = Periods.named(it.unit, it.timezone, it.start_of_week)
                apply = partial(operators.date_diff, periods)
                return self._dated(apply, [it.start_date, it.end_date], periods.deciding_chars)
            case "$dateAdd":
                it = typed(given, _DateAdd, name)
                apply = partial(operators.date_add, Periods.named(it.unit, it.timezone))
                return self._dated(apply, [it.start_date], None, self.compile(it.amount))
            case "$year" | "$week":
                given = given[0] if type(given) is list and len(given) == 1 else given
                is_named = type(given) is dict and not any(key[:1] == "$" for key in given)
                it = typed(given, _Date, name) if is_named else _Date(date=given)
                periods = Periods.named(name[1:], it.timezone)
                apply = partial(operators.year if name == "$year" else operators.week, periods)
                return self._dated(apply, [it.date], periods.deciding_chars)
        if name not in OPERATORS:
            known = f"{' '.join(OPERATORS)} $literal $cond $switch $ifNull"
            dates = "$dateAdd $dateDiff $dateTrunc $year $week"
            raise BadPipeline(f"there is no operator {name[:40]}; there are {known} {dates}")
        return self._applied(name, given, OPERATORS[name])

    def _operands(
        self, name: str, given: Json, least: int, most: int, names: tuple[str, ...] = ()
    ) -> list[Expression]:
        if names and (type(given) is dict or name != "$cond"):
            if type(given) is not dict or not {*names[:least]} <= given.keys() <= {*names}:
                raise BadPipeline(f"{name} takes an object of {', '.join(names)}")
            given = [given[each] for each in names if each in given]
        given = given if type(given) is list else [given]
        if not least <= len(given) <= most:
            count = f"{least} to {most}" if least < most else least
            raise BadPipeline(f"{name} takes {count} operands, not {len(given)}")
        return [self.compile(each) for each in given]

    def _applied(self, name: str, given: Json, operator: Operator) -> Expression:
        most = min(operator.most, MAX_TERMS)
        parts = self._operands(name, given, operator.least, most, operator.names)
        apply = partial(operator.apply, self._limits) if operator.grows else operator.apply
        getters, takes, limits = [part.evaluate for part in parts], operator.takes, self._limits

        def evaluate(row: Object) -> Json:
            values, size = [], 0
            for get in getters:
                value = get(row)
                if takes and type(value) not in takes:
                    return None
                if type(value) is str:
                    check_size(size := size + len(value), limits)
                values.append(None if value is MISSING else value)
            try:
                return apply(*values)
            except OverflowError:
                return None

        return _of(parts, evaluate)

    def _dated(
        self, apply: Callable[..., Json], sources: list[Json], chars: int | None, *rest: Expression
    ) -> Expression:
        dates = [self.compile(source) for source in sources]

        def evaluate(row: Object) -> Json:
            try:
                moments = [_moment(date.evaluate(row)) for date in dates]
                return apply(*moments, *(each.evaluate(row) for each in rest))
            except (_NoInstant, OverflowError):
                return None

        coarse = [
            Expression(date.evaluate, frozenset({Read(date.path, chars)})) if date.path else date
            for date in dates
        ]
        return _of([*coarse, *rest], evaluate)


class _NoInstant(Exception):
    pass


def _moment(value: Json) -> datetime:
    try:
        moment = datetime.fromisoformat(value["$date"])
    except (TypeError, KeyError, ValueError):
        raise _NoInstant from None
    if not moment.tzinfo:  # a trace holds whatever a program wrote
        raise _NoInstant
    return moment


def _first_true(branches: list[tuple[Expression, Expression]], otherwise: Expression) -> Expression:
    def evaluate(row: Object) -> Json:
        for test, then in branches:
            if is_true(test.evaluate(row)):
                return then.evaluate(row)
        return otherwise.evaluate(row)

    return _of([*(part for branch in branches for part in branch), otherwise], evaluate)


def first_present(parts: list[Expression]) -> Expression:
    def evaluate(row: Object) -> Json:
        for part in parts:
            if or_null(value := part.evaluate(row)) is not None:
                break
        return value

    return _of(parts, evaluate)
