"""Queries: parsed from a body, planned onto an index, and run."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any

from msgspec import Meta

from anyrt.protocol.values import Json, Object, encode
from anyrt.protocol.wire import WireError
from anyrt.query.filters import COMPARISONS, Filter, Test, parse_filter, tests
from anyrt.query.matching import Sort
from anyrt.query.values import Path, kind_of, parse_path
from anyrt.store.bodies import Body, invalid, refusal
from anyrt.store.data.records import Session, Slot, version_id
from anyrt.store.engines.db import BATCH_ROWS, Row
from anyrt.store.engines.dialect import SORTED_CHARS, in_slot
from anyrt.store.queries.projection import Projection
from anyrt.store.sql import indexes
from anyrt.store.sql.builder import Sql, span

MAX_SORT_KEYS = 8
SHORT_BYTES = 8192  # longer records are read one by one, so that no batch of rows is large
Count = Annotated[int, Meta(ge=0, le=2**53)]

_ID, _VER, _SEQ = ("id",), ("_ver", "id"), ("_addSeq",)
_COLUMNS = {_ID: "id", _VER: "ver", _SEQ: "seq"}


class QueryBody(Body, frozen=True):
    filter: Any = None
    sort: tuple[str, ...] = ()
    limit: Count = 0
    offset: Count = 0
    include_total: bool = False
    projection: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)


class TooLarge(WireError):
    def __init__(self, most: int, fitting: int) -> None:
        message = (
            f"the records come to over {most >> 20} MiB, and the first {fitting} would fit; "
            "ask for fewer with `limit`, or for less of each"
        )
        super().__init__(400, "query.too_large", message, {"max_bytes": most, "fitting": fitting})


@dataclass(frozen=True, slots=True)
class Query:
    conditions: tuple[Filter, ...] = ()
    sort: tuple[Sort, ...] = ()
    limit: int = 0
    offset: int = 0
    total: bool = False
    deleted: bool = False
    projection: Projection | None = None

    @classmethod
    def parse(
        cls, body: QueryBody, *, deleted: bool = False, sealed: Collection[str] = ()
    ) -> "Query":
        conditions = parse_filter(body.filter)
        if len(body.sort) > MAX_SORT_KEYS:
            raise invalid(f"sort takes at most {MAX_SORT_KEYS} keys")
        try:
            sort = tuple(Sort(parse_path(k.removeprefix("-")), k[:1] == "-") for k in body.sort)
            projection = Projection(body.projection) if body.projection else None
        except ValueError as error:
            raise invalid(str(error)) from None
        if sealed:
            used = {test.path[0] for test in tests(conditions)} | {key.path[0] for key in sort}
            if names := used.intersection(sealed):
                message = f"{min(names)} is sealed, so it cannot be filtered or sorted on"
                raise refusal("filter.invalid", message)
        return cls(
            conditions, sort, body.limit, body.offset, body.include_total, deleted, projection
        )


_INDEX_KEY = "x.ordered"
_MAY_BE_CLIPPED = f", length({_INDEX_KEY}) >= {SORTED_CHARS}"
_BY_CREATION = (Sort(_VER, False), Sort(_VER, True))
_COLUMN_KEYS = {
    Sort(p, down): f"r.{name}" for p, name in _COLUMNS.items() for down in (False, True)
}


class Selection:
    """Plans one query as SQL, and runs it in one transaction."""

    def __init__(self, session: Session, slot: Slot, query: Query, sql: Sql | None = None) -> None:
        self._session, self._slot, self._query = session, slot, query
        self._sql = sql = sql or Sql(session.tx.dialect)
        self._source = "records r"
        self._ready_keys = dict(_COLUMN_KEYS)  # sort keys that need no working out
        self._clipped = False  # sorted by an index alone, which holds the start of a string
        self._where = [] if query.deleted else ["r.deleted = 0"]
        rest: list[Filter] = []
        bounded: list[Path] = []
        for condition in query.conditions:
            if isinstance(condition, Test) and (on_column := self._on_column(condition)):
                self._where.append(on_column)
                bounded.append(condition.path)
            else:
                rest.append(condition)
                if _is_for_tombstones(condition):
                    self._where.append("r.deleted = 1")  # they have an index of their own
        if not self._use_index([test for test in rest if isinstance(test, Test)]):
            self._where.append(in_slot(choose_column(query, bounded), sql.bind(slot.id)))
        self._where += [sql.condition(condition, session.tx, slot.id) for condition in rest]

    def rows(self, columns: str) -> list[Row]:
        """Rows that start with these columns, all small; `documents` gives whole records."""
        rows = self._session.tx.rows(self._statement(columns), self._sql.params)
        if self._clipped and any(row[-1] for row in rows):
            self._clipped = False
            return self.rows(columns)
        return rows

    def documents(self) -> list[bytes]:
        """The records as the reader sees them. Raises TooLarge."""
        session, query, params = self._session, self._query, self._sql.params
        statement, room = self._statement(stored_columns(self._sql)), session.reply_bytes
        few = 0 < query.limit <= BATCH_ROWS  # reading those at once saves a round trip
        docs: list[bytes] = []
        with closing(session.tx.batches(statement, params, BATCH_ROWS)) as batches:
            for row in session.tx.rows(statement, params) if few else chain.from_iterable(batches):
                if self._clipped and row[-1]:
                    break
                doc = show(session, self._slot, query, row)
                if (room := room - len(doc)) < 0:
                    fitting = len(docs)
                    docs.clear()  # the traceback would keep them
                    raise TooLarge(session.reply_bytes, fitting)
                docs.append(doc)
            else:
                return docs
        self._clipped = False
        return self.documents()

    def reply(self) -> bytes:
        return self.wrap(self.documents())

    def wrap(self, docs: list[bytes]) -> bytes:
        """The whole reply around the records. It changes `docs` in place, to save a copy."""
        tail = b"]}"
        if self._query.total:
            statement = f"SELECT count(*) FROM {self._source} WHERE {' AND '.join(self._where)}"
            total = self._session.tx.value(statement, self._sql.params)
            more = self._query.offset + len(docs) < total
            tail = b'],"total":%d,"hasNext":%b}' % (total, encode(more))
        docs = docs or [b""]
        docs[0] = b'{"records":[' + docs[0]
        docs[-1] += tail
        return b",".join(docs)

    def subquery(self, columns: str) -> str:
        """A statement to group. Its last column, `place`, rises in the query's order."""
        self._clipped, query = False, self._query
        place = f"row_number() OVER (ORDER BY {self._order()})" if query.sort else "r.ver"
        in_order = bool(query.limit or query.offset)
        return self._statement(f"{columns}, {place} AS place", in_order=in_order)

    def exact_statement(self, columns: str) -> str:
        """For rows that are used as they come, and so cannot be sorted again."""
        self._clipped = False
        return self._statement(columns)

    def _statement(self, columns: str, *, in_order: bool = True) -> str:
        """While `_clipped`, a last column is true of a row that may be out of order for it."""
        query, sql = self._query, self._sql
        return (
            f"SELECT {columns}{_MAY_BE_CLIPPED if self._clipped else ''}"
            f" FROM {self._source} WHERE {' AND '.join(self._where)}"
            f"{f' ORDER BY {self._order()}' if in_order else ''}"
            f" LIMIT {sql.bind(query.limit) if query.limit else sql.dialect.unlimited}"
            f" OFFSET {sql.bind(query.offset)}"
        )

    def _order(self) -> str:
        """Ties go by creation, in the direction of the first key."""
        terms: list[str] = []
        sort = self._query.sort
        for by in (*sort, _BY_CREATION[bool(sort) and sort[0].descending]):
            direction = " DESC" if by.descending else ""
            if key := self._ready_keys.get(by):
                terms.append(key + direction)
            if not key or (key == _INDEX_KEY and not self._clipped):
                terms.append(self._sql.sort_key(by.path, descending=by.descending) + direction)
            if by.path in _COLUMNS:
                break
        return ", ".join(terms)

    def _on_column(self, test: Test) -> str | None:
        """The test as a condition on one of the record's own columns, if it can be one."""
        sql, operand, sign = self._sql, test.operand, COMPARISONS.get(test.operator)
        if test.path == _ID and test.operator == "$in":
            return sql.among("r.id", [id_ for id_ in operand if type(id_) is str])
        if sign and test.path == _ID and type(operand) is str:
            return f"r.id {sign} {sql.bind(operand)}"
        if sign and test.path == _VER and type(operand) is str:
            bisect = bisect_right if sign in (">", "<=") else bisect_left
            edge = bisect(range(2**48), operand, key=version_id)
            return f"r.ver {'>=' if sign[0] == '>' else '<'} {sql.bind(edge)}"
        if sign and test.path == _SEQ and kind_of(operand) == "number" and abs(operand) < 2**53:
            edge = math.floor(operand) if sign in (">", "<=") else math.ceil(operand)
            return f"r.seq {sign} {sql.bind(edge)}"
        return None

    def _use_index(self, candidates: list[Test]) -> bool:
        """Narrow the search with an index. The whole filter is still applied to what it finds."""
        session, sql, query = self._session, self._sql, self._query
        spec, equal = choose_index(query, candidates)
        index = spec and indexes.lookup(
            session.tx, self._slot.id, spec, session.now, session.wanted_indexes, session.limits
        )
        if not spec or not index or (index.arrays and len(equal) > 1):
            return False  # with arrays, several values could find one record twice
        self._source = "entries x " + sql.dialect.join("records", "r", "ver", "x.ver")
        self._where += [
            f"x.idx = {sql.bind(index.id)}",
            sql.one_of("x.equal", list(map(_clipped, equal))),
        ]
        self._ready_keys |= dict.fromkeys(_BY_CREATION, "x.ver")
        if not spec.ordered:
            self._where.append(f"x.ordered = {sql.literal(None)}")
        else:
            self._ready_keys[by := Sort(spec.ordered, spec.descending)] = _INDEX_KEY
            self._clipped = by in query.sort
        ranges = [test for test in candidates if test.path == spec.ordered and _is_range(test)]
        if not index.arrays:
            self._where += [f"x.ordered {sign} {sql.literal(end)}" for sign, end in _ends(ranges)]
        return True


def stored_columns(sql: Sql) -> str:
    return f"CASE WHEN {sql.dialect.doc_bytes} <= {SHORT_BYTES} THEN r.doc END, r.sealed, r.ver"


def stored_text(session: Session, ver: int) -> str:
    return str(session.tx.value("SELECT doc FROM records WHERE ver = ?", (ver,)))


def show(session: Session, slot: Slot, query: Query, row: Row) -> bytes:
    """A record as the query's reader sees it, from a row that starts with `stored_columns`."""
    doc: str = row[0] or stored_text(session, row[2])
    if row[1] is None and query.projection is None:
        return doc.encode()
    record: Object = session.load(slot, doc, row[1])
    return encode(query.projection.apply(record) if query.projection else record)


def _names_ids(query: Query) -> bool:
    return any(
        isinstance(test, Test) and test.path == _ID and test.operator == "$in"
        for test in query.conditions
    )


def choose_column(query: Query, bounded: list[Path]) -> str:
    """The column whose own index would serve a query best, given those that it bounds."""
    if _names_ids(query):
        return "id"
    sorted_by = [key.path for key in query.sort[:1] if key.path in _COLUMNS]
    return _COLUMNS[[*(sorted_by if query.limit else []), *bounded, *sorted_by, _VER][0]]


def choose_index(query: Query, candidates: list[Test]) -> tuple[indexes.Spec | None, list[Json]]:
    """The index that would serve a query best, and the values to look up in it."""
    if _names_ids(query) or query.deleted:  # tombstones have no entries
        return None, []
    first = query.sort[0] if query.sort else None
    in_order = bool(first and query.limit)
    equalities = [
        test
        for test in candidates
        if test.operator == "$in"
        and (len(test.operand) == 1 or (test.operand and not in_order))
        and not any(kind_of(value) in ("null", "array", "object") for value in test.operand)
    ]
    # With no statistics, take a boolean or an object's type to narrow things down least.
    equal = min(
        equalities,
        key=lambda test: (type(test.operand[0]) is bool, test.path == ("any", "type")),
        default=None,
    )
    ranged = next((Sort(test.path, False) for test in candidates if _is_range(test)), None)
    if first and ranged and first.path == ranged.path:
        ranged = first
    ordered = Sort((), False)
    # A column has an index of its own, and within one value entries are in the order of `ver`.
    if first and first.path not in ((_VER,) if equal else _COLUMNS) and (in_order or not ranged):
        ordered = first
    elif ranged and not in_order:
        ordered = ranged
    if equal:
        return indexes.Spec(equal.path, *ordered), equal.operand
    return (indexes.Spec((), *ordered) if ordered.path else None), [None]


def _is_for_tombstones(condition: Filter) -> bool:
    return (
        isinstance(condition, Test) and condition.path == ("_deletedAt",) and _is_range(condition)
    )


def _is_range(test: Test) -> bool:
    return test.operator in COMPARISONS and test.operand is not None


def _ends(ranges: list[Test]) -> list[tuple[str, Json]]:
    """One inclusive bound for each side, as an index can seek to no more."""
    spans = [span(test.operator, test.operand) for test in ranges]
    # A bound that was asked for replaces one that only keeps to the operand's kind.
    ends = [*(end for each in spans for end in each[1:]), *(each[0] for each in spans)]
    return list({f"{sign[0]}=": _clipped(value) for sign, value in ends}.items())


def _clipped(value: Json) -> Json:
    return value[:SORTED_CHARS] if type(value) is str else value
