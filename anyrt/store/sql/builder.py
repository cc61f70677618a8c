"""Filters and sorts as SQL with the wire's type-strict meaning."""

from collections.abc import Callable, Sequence

from anyrt.protocol.values import Json
from anyrt.query.filters import COMPARISONS, Filter, Test, tests
from anyrt.query.values import Path, kind_of
from anyrt.store.engines.db import Tx
from anyrt.store.engines.dialect import Dialect, Node

# The keys of each kind lie between those of two known values.
_SPANS: dict[str, tuple[tuple[str, Json], ...]] = {
    "null": (("=", None),),
    "number": ((">", None), ("<", "")),
    "string": ((">=", ""), ("<", False)),
    "boolean": ((">=", False), ("<=", True)),
    "true": (("=", True),),
    "false": (("=", False),),
    "object": (("=", {}),),
    "datetime": ((">", {}),),
}


def span(operator: str, operand: Json) -> list[tuple[str, Json]]:
    """The comparisons of keys that make up one type-strict comparison."""
    sign = COMPARISONS[operator]
    return [(sign, operand), *(end for end in _SPANS[kind_of(operand)] if end[0][0] != sign[0])]


class Sql:
    """Builds the parts of one statement about the record `r`, and gathers its parameters."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.params: dict[str, object] = {}
        self._names: dict[str, str] = {}
        self._prepared: dict[int, str] = {}  # by the identity of a Test, which may not hash

    def prepare(self, conditions: tuple[Filter, ...]) -> None:
        """Write the tests' SQL once for every `copy`. The caller keeps `conditions` alive."""
        self._prepared = {id(t): self._test(t) for t in tests(conditions) if t.operator != "$regex"}

    def copy(self) -> "Sql":
        other = Sql(self.dialect)
        other.params, other._names = self.params.copy(), self._names.copy()
        other._prepared = self._prepared
        return other

    def bind(self, value: object) -> str:
        name = f"p{len(self.params)}"
        if type(value) is str:  # paths recur, and a statement's parameters are limited
            name = self._names.setdefault(value, name)
        self.params[name] = value
        return f":{name}"

    def literal(self, value: Json) -> str:
        return self.dialect.literal(value, self.bind)

    def among(self, column: str, values: Sequence[str] | Sequence[int]) -> str:
        return self.dialect.among(column, values, self.bind)

    def one_of(self, key: str, values: list[Json]) -> str:
        if len(values) == 1:
            return f"{key} = {self.literal(values[0])}"
        table, element = self.dialect.elements(values, self.bind)
        return f"{key} IN (SELECT {self.dialect.key(element)} FROM {table})"

    def condition(self, condition: Filter, tx: Tx, slot: int, after: int = 0) -> str:
        """SQL that is true or false, never NULL, for the slot's records written since `after`."""
        if isinstance(condition, Test):
            if condition.operator == "$regex":
                return self.dialect.matches(
                    tx.batches, slot, after, condition.path, condition.operand, self.bind
                )
            return self._prepared.get(id(condition)) or self._test(condition)
        joint = " AND " if condition.holds == "all" else " OR "
        parts = joint.join(self.condition(part, tx, slot, after) for part in condition.parts)
        return f"NOT ({parts})" if condition.holds == "none" else f"({parts})"

    def sort_key(self, path: Path, *, descending: bool, clipped: bool = False) -> str:
        """An array sorts by its least element going up, and by its greatest going down."""
        dialect = self.dialect
        table, element = dialect.each(path, self.bind, spread=True)
        extreme = (
            f"SELECT {dialect.key(element, clipped=clipped)} FROM {table}"
            f" ORDER BY 1 {'DESC' if descending else 'ASC'} LIMIT 1"
        )
        nothing = (
            f"CASE WHEN {self._exists(path)} THEN {self.literal([])} ELSE {self.literal(None)} END"
        )
        return (
            f"CASE WHEN {dialect.direct(path, self.bind)}"
            f" THEN {dialect.key(dialect.at(path, self.bind), clipped=clipped)}"
            f" ELSE coalesce(({extreme}), {nothing}) END"
        )

    def _test(self, test: Test) -> str:
        path, operand = test.path, test.operand
        match test.operator:
            case "$in":
                return self._in(path, operand)
            case "$exists":
                return self._exists(path)
            case "$size":
                return self._some(path, lambda node: self._has_length(node, operand), spread=False)
            case "$type" if operand == "array":
                return self._some(path, lambda node: f"{node.kind} = 'array'", spread=False)
            case "$type" if operand == "null":
                return self._some(path, lambda node: f"{node.kind} = 'null'", spread=True)
            case "$type":
                return self._compared(path, list(_SPANS[operand]))
            case "$gte" | "$lte" if operand is None:
                return self._in(path, [None])
            case operator:
                return self._compared(path, span(operator, operand))

    def _some(self, path: Path, holds: Callable[[Node], str], *, spread: bool) -> str:
        dialect = self.dialect
        simple = (dialect.direct if spread else dialect.reachable)(path, self.bind)
        table, element = dialect.each(path, self.bind, spread=spread)
        return (
            f"CASE WHEN {simple} THEN {holds(dialect.at(path, self.bind))}"
            f" ELSE EXISTS (SELECT 1 FROM {table} WHERE {holds(element)}) END"
        )

    def _exists(self, path: Path) -> str:
        return self._some(path, lambda node: f"{node.kind} <> ''", spread=False)

    def _has_length(self, node: Node, length: int) -> str:
        size = f"{self.dialect.array_length}({node.value})"
        return f"CASE WHEN {node.kind} = 'array' THEN {size} ELSE -1 END = {self.bind(length)}"

    def _compared(self, path: Path, ends: list[tuple[str, Json]]) -> str:
        def holds(node: Node) -> str:
            key = self.dialect.key(node)
            return " AND ".join(f"{key} {sign} {self.literal(value)}" for sign, value in ends)

        return self._some(path, holds, spread=True)

    def _in(self, path: Path, values: list[Json]) -> str:
        dialect = self.dialect
        scalars = [value for value in values if kind_of(value) not in ("array", "object")]
        containers = [value for value in values if kind_of(value) in ("array", "object")]
        ways = []
        if scalars:
            ways.append(
                self._some(path, lambda node: self.one_of(dialect.key(node), scalars), spread=True)
            )
        if None in scalars:
            ways.append(f"NOT {self._exists(path)}")
        if containers:
            ways += [
                self._some(path, lambda n: dialect.same(n, containers, self.bind), spread=spread)
                for spread in (False, True)
            ]
        return f"({' OR '.join(ways) or 'FALSE'})"


def delete_among(tx: Tx, table: str, column: str, values: Sequence[int] | Sequence[str]) -> None:
    if values:
        sql = Sql(tx.dialect)
        tx.send(f"DELETE FROM {table} WHERE {sql.among(column, values)}", sql.params)
