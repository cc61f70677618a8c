"""PostgreSQL, through psycopg in threads.

Writers take turns under one advisory lock, which makes the order of versions the order of
commits. The server disconnects a writer that goes silent while it holds the lock.
"""

import asyncio
import itertools
import os
import re
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn, cast

import psycopg
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from anyrt.protocol.errors import AnyrtError
from anyrt.store.caching import cached
from anyrt.store.engines.db import Batches, Cursor, Database, Params, Row, T, Tx, Unavailable
from anyrt.store.engines.postgres_dialect import PostgresDialect
from anyrt.store.limits import Limits

LEAST_VERSION = 14
SILENT_WRITER_S = 2
STATEMENT_S = 120
RECONNECT_S = 0.25

_CHANNEL = "anyrt"
# Unless the URL says otherwise: notice a server that vanished within about 15 s.
_LIBPQ: dict[str, Any] = {
    "connect_timeout": 5, "keepalives_idle": 5, "keepalives_interval": 3, "keepalives_count": 3,
    "tcp_user_timeout": 15_000, "application_name": "anyrt",
}  # fmt: skip
# The store picks its own indexes and join order. Estimates for JSON tests would only mislead.
_SETTINGS = (
    "SET jit = off; SET enable_seqscan = off; SET enable_sort = off;"
    " SET standard_conforming_strings = on; SET client_connection_check_interval = '1s';"
    f" SET statement_timeout = '{STATEMENT_S}s'"
)
_NOW = "SELECT extract(epoch FROM clock_timestamp())::float8"
_BEGIN_READ = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_NOW}"
_BEGIN_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    f" SET LOCAL idle_in_transaction_session_timeout = '{SILENT_WRITER_S}s';"
)
_NO_WAIT = "SET LOCAL synchronous_commit = off;"
_LOCK = "SELECT pg_advisory_xact_lock(hashtext('anyrt'), hashtext(current_schema()));"
_OUTAGES = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,
    psycopg.errors.InsufficientPrivilege,
    psycopg.errors.InvalidSchemaName,
)
Connection = psycopg.Connection[Row]


@cached(128)
def _translated(sql: str, named: bool) -> bytes:
    sql = sql.replace("%", "%%")
    return (re.sub(r"(?<!:):(\w+)", r"%(\1)b", sql) if named else sql.replace("?", "%b")).encode()


class _Tx(Tx):
    """Parameters are bound on this side, so that each statement is one message.

    A process that freezes then always leaves the server idle, which is what it can time out.
    """

    dialect = PostgresDialect()

    def __init__(self, connection: Connection, begin: str) -> None:
        super().__init__()
        self._connection = connection
        self._adapters = Transformer(connection)
        self._cursors = itertools.count()
        cursor = connection.execute(begin.encode())
        while cursor.nextset():
            pass
        self._now: float = cast(Row, cursor.fetchone())[0]

    def execute(self, sql: str, params: Params = ()) -> Cursor:
        return self._connection.execute(self._bound(sql, params))

    def batches(self, sql: str, params: Params, size: int) -> Batches:
        name = f"batches{next(self._cursors)}"
        self.execute(f"DECLARE {name} NO SCROLL CURSOR FOR {sql}", params)
        while rows := self.execute(f"FETCH {size} FROM {name}").fetchall():
            yield rows
            if len(rows) < size:
                break

    def now(self) -> float:
        return self._now

    def lift_timeouts(self) -> None:
        self.execute(
            "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0"
        )

    def commit(self) -> None:
        notices = "".join(f"NOTIFY {_CHANNEL}, '{topic}'; " for topic in self.topics)
        self.execute(notices + "COMMIT")

    def _bound(self, sql: str, params: Params) -> bytes:
        """As ClientCursor does, whose parsing of long statements slows bulk writes by a third."""
        if not params:
            return sql.encode()
        if isinstance(params, Mapping):
            named = {name.encode(): self._literal(value) for name, value in params.items()}
            return _translated(sql, True) % named
        return _translated(sql, False) % tuple(map(self._literal, params))

    def _literal(self, value: object) -> bytes:
        return b"NULL" if value is None else self._adapters.as_literal(value)


class Postgres(Database):
    error = psycopg.Error

    def __init__(self, url: str, limits: Limits) -> None:
        super().__init__(limits)
        try:
            given: dict[str, Any] = conninfo_to_dict(url)
        except psycopg.Error:
            # Not libpq's own words: they may quote the password.
            raise AnyrtError("store.url is not a valid postgresql:// URL") from None
        self._conninfo = make_conninfo("", **(_LIBPQ | given | {"client_encoding": "UTF8"}))
        self.name = f"postgresql://{given.get('host', '')}/{given.get('dbname', '')}"
        self._connections: dict[int, Connection] = {}  # by thread
        self._stalled = False

    async def read(self, fn: Callable[[Tx], T], *, quick: bool = False) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._readers, self._run, fn, _BEGIN_READ)

    async def write(
        self,
        fn: Callable[[Tx], T],
        *,
        quick: bool = False,
        durable: bool = True,
        exclusive: bool = True,
    ) -> T:
        loop = asyncio.get_running_loop()
        begin = _BEGIN_WRITE + ("" if durable else _NO_WAIT) + (_LOCK if exclusive else "") + _NOW
        threads = self._writer if exclusive else self._readers
        return await loop.run_in_executor(threads, self._run, fn, begin)

    async def aclose(self) -> None:
        await asyncio.to_thread(self._close)

    def _close(self) -> None:
        self._give_up()
        self._writer.shutdown(cancel_futures=True)
        self._readers.shutdown(cancel_futures=True)
        for connection in self._connections.values():
            connection.close()

    def _connection(self) -> Connection:
        if self._stalled:
            raise psycopg.OperationalError(
                f"the server has not answered for {self.limits.stall_s} s"
            )
        thread = threading.get_ident()
        if (held := self._connections.get(thread)) and not held.closed:
            return held
        fresh = psycopg.connect(self._conninfo, autocommit=True, prepare_threshold=None)
        self._connections[thread] = fresh
        try:
            self._check_server(fresh.info)
            fresh.execute(
                f"{_SETTINGS}; SET lock_timeout = '{self.limits.lock_timeout_s}s'".encode()
            )
        except (psycopg.Error, AnyrtError):
            fresh.close()
            raise
        return fresh

    def _check_server(self, info: psycopg.ConnectionInfo) -> None:
        if (version := info.server_version // 10_000) < LEAST_VERSION:
            raise Unavailable(
                f"the store needs PostgreSQL {LEAST_VERSION} or later, and {self.name} is {version}"
            )
        if (encoding := info.parameter_status("server_encoding")) != "UTF8":
            raise Unavailable(f"{self.name} must have the encoding UTF8, and has {encoding}")

    def _run(self, fn: Callable[[Tx], T], begin: str) -> T:
        try:
            connection = self._connection()
            try:
                tx, result = self._work(connection, fn, begin)
            except psycopg.Error:
                if not connection.closed:
                    raise
                # The server restarted, or disconnected us. Nothing was committed: once more.
                tx, result = self._work(self._connection(), fn, begin)
            tx.commit()
        except _OUTAGES as error:
            reason = str(error).partition("\n")[0]
            raise Unavailable(f"the store at {self.name} is unavailable: {reason}") from None
        return result

    def _work(self, connection: Connection, fn: Callable[[Tx], T], begin: str) -> tuple[_Tx, T]:
        try:
            tx = _Tx(connection, begin)
            return tx, fn(tx)
        except BaseException:
            with suppress(psycopg.Error):
                connection.rollback()
            raise

    async def serve(self) -> NoReturn:
        while True:
            with suppress(psycopg.Error):
                connection = await psycopg.AsyncConnection.connect(self._conninfo, autocommit=True)
                try:
                    await self._relay_notices(connection)
                finally:
                    await connection.close()
            await asyncio.sleep(RECONNECT_S)

    async def _relay_notices(self, connection: psycopg.AsyncConnection[Row]) -> NoReturn:
        """Pass on notices, and between them check that the server still answers."""
        loop = asyncio.get_running_loop()
        while True:
            alarm = loop.call_later(self.limits.stall_s, self._give_up, connection)
            # Shielded, for psycopg meets a cancellation by waiting for the server.
            probe = asyncio.ensure_future(connection.execute(f"LISTEN {_CHANNEL}".encode()))
            try:
                await asyncio.shield(probe)
            except asyncio.CancelledError:
                _shut_down(connection)
                await asyncio.gather(probe, return_exceptions=True)
                raise
            finally:
                alarm.cancel()
            self._stalled = False
            self.wake(self._followers)  # for what was missed
            async for notice in connection.notifies(timeout=self.limits.stall_s):
                self.wake([notice.payload])

    def _give_up(self, *more: psycopg.AsyncConnection[Row]) -> None:
        """Fail the work that is under way, and start no more until the server answers."""
        self._stalled = True
        for connection in (*more, *self._connections.values()):
            _shut_down(connection)


def _shut_down(connection: psycopg.BaseConnection[Row]) -> None:
    """Make whoever waits on the connection fail now."""
    with (
        suppress(OSError, psycopg.Error),
        socket.socket(fileno=os.dup(connection.fileno())) as copy,
    ):
        copy.shutdown(socket.SHUT_RDWR)
