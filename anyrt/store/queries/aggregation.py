"""A pipeline over a collection: its leading stages become one SQL statement."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import NamedTuple

from anyrt.protocol.values import Object, decode, encode
from anyrt.query.filters import MAX_CONDITIONS, MAX_PATTERNS, Filter, tests
from anyrt.query.groups import Group, Groups
from anyrt.query.limits import Budget, LimitExceeded, Limits
from anyrt.query.matching import Sort
from anyrt.query.pipeline import Pipeline, Rows
from anyrt.query.stages import Count, Expr, Facet, Limit, Match, Skip, SortBy, Stage
from anyrt.store.bodies import refusal
from anyrt.store.data.records import Session, Slot
from anyrt.store.engines.db import BATCH_ROWS, Row
from anyrt.store.queries.query import MAX_SORT_KEYS, Query, Selection, stored_columns, stored_text
from anyrt.store.queries.subtotals import Subtotals, can_subtotal
from anyrt.store.sql.builder import Sql

_BY_CREATION = Sort(("_ver", "id"), descending=False)
_FEW_ROWS = 30_000


class Plan(NamedTuple):
    query: Query
    total: Group | Count | None  # what SQL does with the query's rows
    rest: Sequence[Stage]


def plan(stages: Sequence[Stage], sql: Sql) -> Plan:
    """SQL takes `$match`es and a `$sort`, then a `$skip`, a `$limit` and a `$group` or `$count`."""
    rest, query = list(stages), Query()
    expressions: list[Stage] = []  # they need no order, but must come before a limit or a total
    while rest:
        match rest[0]:
            case Match(conditions) if _fit(query.conditions + conditions):
                query = replace(query, conditions=query.conditions + conditions)
            case Expr():
                expressions.append(rest[0])
            case SortBy(keys) if len(keys) <= MAX_SORT_KEYS and not query.sort:
                query = replace(query, sort=(*keys, _BY_CREATION))
            case _:
                break
        del rest[0]
    rest = expressions + rest
    if rest and isinstance(rest[0], Skip):
        query, rest = replace(query, offset=rest[0].count), rest[1:]
    if rest and isinstance(rest[0], Limit) and rest[0].count:
        query, rest = replace(query, limit=rest[0].count), rest[1:]
    match rest:
        case [Count() as total, *later]:
            return Plan(query, total, later)
        case [Group() as total, *later] if can_subtotal(total, sql.dialect):
            return Plan(query, total, later)
    return Plan(query, None, rest)


def _fit(conditions: tuple[Filter, ...]) -> bool:
    """Whether they are within the limits of one filter."""
    found = tests(conditions)
    patterns = sum(test.operator == "$regex" for test in found)
    return len(found) <= MAX_CONDITIONS and patterns <= MAX_PATTERNS


def explain(stages: Sequence[Stage], sql: Sql) -> str:
    for place, stage in enumerate(stages):
        if isinstance(stage, Facet):
            lines = [
                f"facet {name}: {explain([*stages[:place], *inner], sql)}"
                for name, inner in stage.pipelines.items()
            ]
            return "\n".join([*lines, f"then in memory: {_names(stages[place + 1 :])}"])
    query, total, rest = plan(stages, sql)
    done = {"$match": query.conditions, "$sort": query.sort, "$skip": query.offset}
    done |= {"$limit": query.limit, **({total.NAME: 1} if total else {})}
    in_sql = " ".join(name for name, used in done.items() if used) or "a scan"
    return f"in SQL: {in_sql}; in memory: {_names(rest)}"


def _names(stages: Sequence[Stage]) -> str:
    return " ".join(stage.NAME for stage in stages) or "nothing"


@dataclass(frozen=True, slots=True)
class Aggregation:
    """A handler's answer that means: run this in a thread, when there is room."""

    slot: Slot
    stages: Sequence[Stage]
    limits: Limits

    def reply(self, cancelled: threading.Event, session: Session) -> bytes:
        budget, most = Budget(self.limits, cancelled), session.limits.reply_bytes
        reply = bytearray(b'{"records":[')
        try:
            with ExitStack() as cursors:
                source = _Source(session, self.slot, budget, cursors)
                for row in Pipeline(source.read, budget).rows(self.stages):
                    reply += encode(row) + b","
                    if len(reply) > most:
                        raise LimitExceeded("memory", f"the records come to over {most >> 20} MiB")
        except LimitExceeded as error:
            raise refusal("aggregate.limit_exceeded", str(error), {"limit": error.limit}) from None
        except RecursionError:
            raise refusal("aggregate.bad_pipeline", "its records nest too deeply") from None
        return bytes(reply.removesuffix(b",") + b"]}")


@dataclass(frozen=True, slots=True)
class _Source:
    session: Session
    slot: Slot
    budget: Budget
    cursors: ExitStack

    def read(self, stages: Sequence[Stage]) -> tuple[Rows, Sequence[Stage]]:
        tx = self.session.tx
        sql = Sql(tx.dialect)
        query, total, rest = plan(stages, sql)
        selection = Selection(self.session, self.slot, query, sql)
        if isinstance(total, Count):
            statement = f"SELECT count(*) FROM ({selection.subquery('1 AS one')}) s"
            return [{total.name: tx.value(statement, sql.params)}], rest
        if isinstance(total, Group):
            subtotals, groups = Subtotals(total, sql), Groups(total, self.budget)
            for row in self._few_rows(subtotals.statement(selection), sql):
                subtotals.add(row, groups, self._record)
            return groups.rows(), rest
        rows = self._rows(selection.exact_statement(stored_columns(sql)), sql)
        return (decode(doc or stored_text(self.session, ver)) for doc, _, ver in rows), rest

    def _record(self, ver: int) -> Object:
        record: Object = decode(stored_text(self.session, ver))
        return record

    def _few_rows(self, statement: str, sql: Sql) -> Iterable[Row]:
        """PostgreSQL uses several cores for a statement, but never for a cursor."""
        if sql.dialect.parallel:
            rows = self.session.tx.rows(f"{statement} LIMIT {_FEW_ROWS}", sql.params)
            if len(rows) < _FEW_ROWS:
                return rows
        return self._rows(statement, sql)

    def _rows(self, statement: str, sql: Sql) -> Iterator[Row]:
        def in_time(rows: list[Row]) -> list[Row]:
            self.budget.check_time()
            return rows

        batches = self.session.tx.batches(statement, sql.params, BATCH_ROWS)
        self.cursors.enter_context(closing(batches))
        return itertools.chain.from_iterable(map(in_time, batches))
