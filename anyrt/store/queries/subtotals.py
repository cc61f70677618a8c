"""A `$group` in SQL.

SQL does not evaluate the key. It makes a subtotal for each combination of the fields that the key
reads, and `Groups` evaluates the key once for each subtotal. So the operators are written once, and
1 and 1.0 fall into one group. A record that SQL cannot sum up, as when a path leads through an
array, is a subtotal by itself, and is added whole.
"""

from collections.abc import Callable
from decimal import Decimal
from itertools import permutations
from typing import cast

from anyrt.protocol.values import Json, Object, decode
from anyrt.query.dates import HOUR_CHARS, REGULAR_FROM
from anyrt.query.groups import Group, Groups, Output, Sum
from anyrt.query.operators import NUMBERS, number
from anyrt.query.values import Path
from anyrt.store.engines.db import Row
from anyrt.store.engines.dialect import Dialect
from anyrt.store.queries.query import Selection
from anyrt.store.sql.builder import Sql

MAX_PATHS = 40
KEY_CHARS = 2048  # a longer value is read from its record, so that no batch of rows is large
_SUMS = ("$sum", "$avg", "$count")
_EXTREMES = {"$min": "min", "$max": "max"}
_EARLIEST = "0001-01-01T00:00:00.000Z"


def can_subtotal(group: Group, dialect: Dialect) -> bool:
    keys = {read.path for read in group.key.reads}
    inputs = [output.of.path for output in group.outputs if output.of.path]
    return (
        all(map(_adds_up, group.outputs))
        and len(keys) + len(inputs) <= MAX_PATHS
        and all(dialect.addressable((*path, "$date")) for path in (*keys, *inputs))
        and not any(one == other[: len(one)] for one, other in permutations(keys, 2))
    )


def _adds_up(output: Output) -> bool:
    if output.of.path:
        return output.accumulator in (*_SUMS, *_EXTREMES)
    return output.accumulator in _SUMS and not output.of.reads


class Subtotals:
    def __init__(self, group: Group, sql: Sql) -> None:
        self._group, self._sql = group, sql
        # By path, how much of an instant the key reads; None for the whole value.
        self._keys: dict[Path, int | None] = {}
        for path, chars in sorted(group.key.reads, key=lambda read: read.date_chars or KEY_CHARS):
            self._keys[path] = chars

    def statement(self, selection: Selection) -> str:
        """A row has a record to add whole, a count, one of the records, the keys and the totals."""
        dialect, bind = self._sql.dialect, self._sql.bind
        paths = [*self._keys, *(out.of.path for out in self._group.outputs if out.of.path)]
        parents = dict.fromkeys(path[:-1] for path in paths if path[1:])
        unusual = [f"NOT {dialect.direct(parent, bind)}" for parent in parents]
        inputs: dict[str, str] = {}  # by their SQL, the names of the subquery's columns

        def column(value: str) -> str:
            return inputs.setdefault(value, f"c{len(inputs)}")

        keys = [column(self._key(*each)) for each in self._keys.items()]
        totals = []
        for _, accumulator, of in self._group.outputs:
            if not of.path:
                continue
            node = dialect.at(of.path, bind)
            numbers = column(dialect.number(node))
            if accumulator in _SUMS:
                totals += [f"{dialect.total}({numbers})", f"count({numbers})"]
            else:
                date = self._date(of.path)
                kinds = numbers, column(dialect.string(node)), column(date)
                totals += [f"{_EXTREMES[accumulator]}({each})" for each in kinds]
                unusual.append(
                    f"CASE WHEN {node.kind} IN ('', 'null') OR {dialect.number(node)} IS NOT NULL"
                    f" THEN FALSE ELSE coalesce(length({dialect.string(node)}) > {KEY_CHARS},"
                    f" {date} IS NULL) END"
                )
        odd = column(f"CASE WHEN {' OR '.join(unusual)} THEN r.ver END") if unusual else None
        grouped = ", ".join(filter(None, [odd, *keys]))
        shown = [odd or "NULL", "count(*)", "min(ver)", *map(_unless_long, keys), *totals]
        columns = ", ".join(["r.ver AS ver", *(f"{sql} AS {name}" for sql, name in inputs.items())])
        return f"SELECT {', '.join(shown)} FROM ({selection.subquery(columns)}) s" + (
            f" GROUP BY {grouped} ORDER BY min(place)" if grouped else ""
        )

    def add(self, row: Row, groups: Groups, record: Callable[[int], Object]) -> None:
        odd, count, example, *rest = row
        if odd is not None:
            groups.add(record(odd))
        elif count:
            keys, totals = rest[: len(self._keys)], iter(rest[len(self._keys) :])
            accumulators = groups.of(record(example) if "" in keys else self._stand_in(keys))
            for (_, how, of), accumulator in zip(self._group.outputs, accumulators, strict=True):
                if how in _EXTREMES:
                    amount, text, date = next(totals), next(totals), next(totals)
                    for value in (_float64(amount), text, date and {"$date": date}):
                        accumulator.add(value)
                elif of.path:
                    cast(Sum, accumulator).add_total(float(next(totals) or 0), next(totals))
                elif type(each := of.evaluate({})) in NUMBERS:
                    cast(Sum, accumulator).add_total(float(each) * count, count)

    def _key(self, path: Path, chars: int | None) -> str:
        if not chars:
            return self._sql.dialect.boxed(path, self._sql.bind)
        date = self._date(path)
        start = f"substr({date}, 1, {chars})"
        if chars < HOUR_CHARS:  # which only UTC asks for
            return start
        return f"CASE WHEN {date} < '{REGULAR_FROM}' THEN {date} ELSE {start} END"

    def _date(self, path: Path) -> str:
        dialect = self._sql.dialect
        return dialect.string(dialect.at((*path, "$date"), self._sql.bind))

    def _stand_in(self, keys: list[str | None]) -> Object:
        """A record that has the same key as each of a subtotal's."""
        made: Object = {}
        for (path, chars), text in zip(self._keys.items(), keys, strict=True):
            if text is not None:
                holder = made
                for segment in path[:-1]:
                    holder = holder.setdefault(segment, {})
                date = {"$date": text + _EARLIEST[len(text) :]}
                holder[path[-1]] = date if chars else _float64(decode(text)[0])
        return made


def _unless_long(key: str) -> str:
    """Empty for a long key, and for an array or an object, whose fields PostgreSQL reorders."""
    is_instant = f"substr({key}, 1, 10) = '[{{\"$date\":'"
    is_plain = f"substr({key}, 2, 1) NOT IN ('[', '{{') OR {is_instant}"
    is_shown = f"{key} IS NULL OR length({key}) <= {KEY_CHARS} AND ({is_plain})"
    return f"CASE WHEN {is_shown} THEN {key} ELSE '' END"


def _float64(value: Json) -> Json:
    """PostgreSQL spells 1e300 out, as a whole number that no float equals."""
    return number(value) if type(value) in (*NUMBERS, Decimal) else value
