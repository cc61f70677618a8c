"""One transaction on PostgreSQL, in as few messages as it can be.

Parameters are bound on this side, so that a message is whole statements. A process that freezes
then always leaves the server idle, which is what it can time out. Statements whose results nobody
needs are held back, and travel with the next one or with the commit. So do the queries that are
expected, whose answers then wait here.
"""

import itertools
import select
from enum import Enum
from typing import Any

import psycopg
from psycopg import abc, pq
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult

from anyrt.store.engines.db import Batches, Cursor, Params, Row, Tx
from anyrt.store.engines.postgres_dialect import PostgresDialect
from anyrt.store.engines.postgres_statements import Statements

CHANNEL = "anyrt"
SILENT_WRITER_S = 2
HELD_BYTES = 2**16
POLL_MS = 100  # TLS may hold input that the socket no longer shows

_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    f" SET LOCAL idle_in_transaction_session_timeout = '{SILENT_WRITER_S}s'"
)
_STORE = "(hashtext('anyrt'), hashtext(current_schema()))"
_CLOCK = "date_part('epoch', clock_timestamp())"
_DRAW = f"SELECT nextval('changes'), {_CLOCK} FROM generate_series(1, ?)"
_Query = tuple[str, tuple[object, ...]]
_FINE = (pq.ExecStatus.COMMAND_OK, pq.ExecStatus.TUPLES_OK)


class Mode(Enum):
    """How a transaction begins."""

    READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    APART = _WRITE  # from the records, so without the store's lock
    SHARED = f"{_WRITE}; SELECT pg_advisory_xact_lock_shared{_STORE}"
    EXCLUSIVE = f"{_WRITE}; SELECT pg_advisory_xact_lock{_STORE}"


class NotExclusive(Exception):
    """The transaction must run again, with the store to itself."""


class Link:
    """A connection, with what lasts from one of its transactions to the next."""

    def __init__(self, connection: psycopg.Connection[Row]) -> None:
        self.connection = connection
        self.adapters = Transformer(connection)
        self.statements = Statements(self.adapters, self.run)
        self._readable = select.poll()
        self._readable.register(connection.fileno(), select.POLLIN)
        connection.pgconn.nonblocking = False  # so that a message is sent in one call

    def run(self, message: bytes) -> list[PGresult]:
        """A result for each statement."""
        self.start(message)
        return self._results()

    def run_binary(self, sql: str, params: tuple[str | int | bytes, ...]) -> PGresult:
        """Bytes go both ways as they are. In a plain message they would go as hexadecimal text."""
        self._results()
        numbered = sql.replace("?", "${}").format(*range(1, len(params) + 1)).encode()
        values = [each if isinstance(each, bytes) else str(each).encode() for each in params]
        formats = [pq.Format(isinstance(each, bytes)) for each in params]
        libpq = self.connection.pgconn
        libpq.send_query_params(numbered, values, None, formats, pq.Format.BINARY)
        return self._results()[0]

    def start(self, message: bytes) -> None:
        """Send a message, and leave its results to be read and dropped before the next."""
        self._results()
        self.connection.pgconn.send_query(message)

    def _results(self) -> list[PGresult]:
        libpq, results = self.connection.pgconn, []
        while True:
            while libpq.is_busy():
                self._readable.poll(POLL_MS)
                libpq.consume_input()
            if (result := libpq.get_result()) is None:
                break
            results.append(result)
        for result in results:
            if result.status not in _FINE:
                raise _error(result)
        return results


class _Result:
    def __init__(self, result: PGresult, adapters: abc.Transformer) -> None:
        self.rowcount = result.command_tuples or 0
        self._rows: list[Row] = []
        if result.ntuples:
            adapters.set_pgresult(result)
            self._rows = adapters.load_rows(0, result.ntuples, tuple)

    def fetchone(self) -> Any:
        return self._rows[0] if self._rows else None

    def fetchall(self) -> list[Any]:
        return self._rows


class PostgresTx(Tx):
    dialect = PostgresDialect()

    def __init__(self, link: Link, mode: Mode, *, durable: bool) -> None:
        super().__init__()
        self.may_have_committed = False
        self._link, self._mode, self._bound = link, mode, link.statements.bound
        self._cursors = itertools.count()
        self._held = bytearray()
        self._expected: dict[_Query, None] = {}
        self._answers: dict[_Query, PGresult] = {}
        self._begun = False
        self._now: float | None = None
        self.send(mode.value)
        if not durable:
            self.send("SET LOCAL synchronous_commit = off")

    def execute(self, sql: str, params: Params = ()) -> Cursor:
        query = (sql, params) if type(params) is tuple and self._is_ahead(sql) else None
        if query in self._expected:
            self._ask()
        if not (query and (result := self._answers.pop(query, None))):
            result = self._ask(self._bound(sql, params))
        return _Result(result, self._link.adapters)

    def send(self, sql: str, params: Params = ()) -> None:
        self._answers.clear()
        self._held += self._bound(sql, params) + b";"
        if len(self._held) > HELD_BYTES:
            self._flush()

    def bulk(self, sql: str, params: tuple[str | int | bytes, ...]) -> bytes | None:
        self._answers.clear()
        if self._held:
            self._flush()
        result = self._link.run_binary(sql, params)
        return result.get_value(0, 0) if result.ntuples else None

    def expect(self, sql: str, params: tuple[object, ...]) -> None:
        self._expected[sql, params] = None

    def expect_draw(self) -> None:
        if self._mode is not Mode.READ:
            self.expect(_DRAW, (1,))

    def expect_now(self) -> None:
        self.expect(self._clock(), ())

    def batches(self, sql: str, params: Params, size: int) -> Batches:
        name = f"batches{next(self._cursors)}"
        self.send(f"DECLARE {name} NO SCROLL CURSOR FOR {sql}", params)
        while rows := self.rows(f"FETCH {size} FROM {name}"):
            yield rows
            if len(rows) < size:
                break

    def now(self) -> float:
        if self._now is None:
            self._now = float(self.value(self._clock()))
        return self._now

    def lock(self, name: str, *, shared: bool = False) -> None:
        if self._mode is not Mode.READ:
            function = "pg_advisory_xact_lock" + "_shared" * shared
            self.send(f"SELECT {function}(hashtextextended(?, 0))", (name,))

    def require_exclusive(self) -> None:
        if self._mode is not Mode.EXCLUSIVE:
            raise NotExclusive

    def draw_numbers(self, count: int) -> list[int]:
        rows = self.rows(_DRAW, (count,))
        self._answers.pop((_DRAW, (1,)), None)  # it would be lower than these
        self._now = self._now or rows[0][1]  # which saves asking for it
        return [number for number, _ in rows]

    def last_number(self) -> int:
        return int(self.value("SELECT last_value FROM changes"))

    def set_last_number(self, number: int) -> None:
        self.send("SELECT setval('changes', ?)", (number,))

    def lift_timeouts(self) -> None:
        self.execute(
            "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0"
        )

    def commit(self) -> None:
        """The notices follow in a transaction of their own, which does not wait for the disk.

        A transaction that notifies holds one lock of the whole server until it has committed
        (`PreCommit_Notify` in PostgreSQL's async.c), so writers would take turns at the disk.
        """
        if self._mode is Mode.READ:
            if self._begun:
                self._link.start(b"COMMIT")
            return
        if not self._begun:  # a connection that died unnoticed shows here, with no doubt left
            self._flush()
        self._held += b"COMMIT"
        for topic in self.topics:
            self._held += f"; NOTIFY {CHANNEL}, '{topic}'".encode()
        try:
            self._flush()
        except psycopg.Error:
            status = self._link.connection.pgconn.transaction_status
            self.may_have_committed = status != pq.TransactionStatus.INERROR
            raise

    def _clock(self) -> str:
        """A reader's time must not be later than what it sees."""
        return "SELECT " + ("date_part('epoch', now())" if self._mode is Mode.READ else _CLOCK)

    def _is_ahead(self, sql: str) -> bool:
        return any(sql == each for each, _ in (*self._expected, *self._answers))

    def _ask(self, *last: bytes) -> PGresult:
        """Send what is held, then what is expected, then `last`. Gives the last result."""
        expected, self._expected = list(self._expected), {}
        asked = [*(self._bound(*query) for query in expected), *last]
        self._held += b";".join(asked)
        results = self._flush()
        self._answers.update(zip(expected, results[-len(asked) :], strict=False))
        return results[-1]

    def _flush(self) -> list[PGresult]:
        message, self._held, self._begun = bytes(self._held), bytearray(), True
        return self._link.run(message)


def _error(result: PGresult) -> psycopg.Error:
    message = result.get_error_message()
    if (state := result.error_field(pq.DiagnosticField.SQLSTATE)) is None:  # not from the server
        return psycopg.OperationalError(message)
    try:
        return psycopg.errors.lookup(state.decode())(message)
    except KeyError:
        return psycopg.DatabaseError(message)
