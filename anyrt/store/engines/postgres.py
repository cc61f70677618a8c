"""PostgreSQL, through psycopg in threads, each with a connection of its own.

Writers run side by side; `anyrt.store.data.records` says which locks they take. The server
disconnects a writer that goes silent. Nobody waits for a lock longer than `LOCK_WAIT_S` without
asking again, so a frozen process is not handed one lock after another.
"""

import asyncio
import os
import socket
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from anyrt.protocol.errors import AnyrtError
from anyrt.store.engines.db import Database, Row, T, Tx, Unavailable
from anyrt.store.engines.postgres_tx import CHANNEL, Link, Mode, NotExclusive, PostgresTx
from anyrt.store.limits import Limits

LEAST_VERSION = 14
WRITERS = 4  # of records, and as many again of all else
LOCK_WAIT_S = 1
STATEMENT_S = 120
RECONNECT_S = 0.25

# Unless the URL says otherwise: notice a server that vanished within about 15 s.
_LIBPQ: dict[str, Any] = {
    "connect_timeout": 5, "keepalives_idle": 5, "keepalives_interval": 3, "keepalives_count": 3,
    "tcp_user_timeout": 15_000, "application_name": "anyrt",
}  # fmt: skip
# The store picks its own indexes and join order. Estimates for JSON tests would only mislead.
_SETTINGS = (
    "SET jit = off; SET enable_seqscan = off; SET enable_sort = off;"
    " SET standard_conforming_strings = on; SET client_connection_check_interval = '1s';"
    f" SET statement_timeout = '{STATEMENT_S}s'; SET lock_timeout = '{LOCK_WAIT_S}s'"
)
_LOCKED = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected)
_OUTAGES = (
    psycopg.OperationalError,
    psycopg.InterfaceError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,
    psycopg.errors.InsufficientPrivilege,
    psycopg.errors.InvalidSchemaName,
)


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
        self._links: dict[int, Link] = {}  # by thread
        self._stalled = False
        # Apart, so that a lease or a run never waits for a thread behind a locked dataset.
        self._record_writers = ThreadPoolExecutor(WRITERS, "store-records")
        self._other_writers = ThreadPoolExecutor(WRITERS, "store-other")
        self._lanes: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def read(self, fn: Callable[[Tx], T], *, quick: bool = False) -> T:
        work = self._work(fn, Mode.READ, durable=True)
        return await asyncio.get_running_loop().run_in_executor(self._readers, work)

    async def write(
        self,
        fn: Callable[[Tx], T],
        *,
        quick: bool = False,
        durable: bool = True,
        exclusive: bool = True,
    ) -> T:
        work = self._work(fn, Mode.EXCLUSIVE if exclusive else Mode.APART, durable=durable)
        threads = self._writer if exclusive else self._other_writers
        return await asyncio.get_running_loop().run_in_executor(threads, work)

    async def write_shared(
        self, fn: Callable[[Tx], T], lane: Hashable, *, quick: bool = False, durable: bool = True
    ) -> T:
        work = self._work(fn, Mode.SHARED, durable=durable)
        async with self._lanes.setdefault(lane, asyncio.Lock()):
            return await asyncio.get_running_loop().run_in_executor(self._record_writers, work)

    async def aclose(self) -> None:
        await asyncio.to_thread(self._close)

    def _close(self) -> None:
        self._give_up()
        for threads in (self._writer, self._record_writers, self._other_writers, self._readers):
            threads.shutdown(cancel_futures=True)
        for link in self._links.values():
            link.connection.close()

    def _link(self) -> Link:
        if self._stalled:
            raise psycopg.OperationalError(
                f"the server has not answered for {self.limits.stall_s} s"
            )
        thread = threading.get_ident()
        if (held := self._links.get(thread)) and not held.connection.closed:
            return held
        fresh = psycopg.connect(self._conninfo, autocommit=True, prepare_threshold=None)
        link = self._links[thread] = Link(fresh)
        try:
            self._check_server(fresh.info)
            fresh.execute(_SETTINGS.encode())
        except (psycopg.Error, AnyrtError):
            fresh.close()
            raise
        return link

    def _check_server(self, info: psycopg.ConnectionInfo) -> None:
        if (version := info.server_version // 10_000) < LEAST_VERSION:
            raise Unavailable(
                f"the store needs PostgreSQL {LEAST_VERSION} or later, and {self.name} is {version}"
            )
        if (encoding := info.parameter_status("server_encoding")) != "UTF8":
            raise Unavailable(f"{self.name} must have the encoding UTF8, and has {encoding}")

    def _work(self, fn: Callable[[Tx], T], mode: Mode, *, durable: bool) -> Callable[[], T]:
        return partial(self._run, fn, mode, durable, time.monotonic() + self.limits.lock_timeout_s)

    def _run(self, fn: Callable[[Tx], T], mode: Mode, durable: bool, deadline: float) -> T:
        try:
            return self._until_committed(fn, mode, durable, deadline)
        except _OUTAGES as error:
            reason = str(error).partition("\n")[0]
            raise Unavailable(f"the store at {self.name} is unavailable: {reason}") from None

    def _until_committed(
        self, fn: Callable[[Tx], T], mode: Mode, durable: bool, deadline: float
    ) -> T:
        reconnected = False
        while True:
            link = self._link()
            connection, tx = link.connection, PostgresTx(link, mode, durable=durable)
            try:
                result = fn(tx)
                tx.commit()
                return result
            except BaseException as error:
                with suppress(psycopg.Error):
                    connection.rollback()
                if isinstance(error, NotExclusive):
                    mode = Mode.EXCLUSIVE
                elif tx.may_have_committed or not isinstance(error, psycopg.Error):
                    raise
                elif connection.closed and not reconnected:  # the server restarted, or threw us out
                    reconnected = True
                elif not isinstance(error, _LOCKED) or time.monotonic() > deadline:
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
            # A task of its own, for psycopg meets a cancellation by waiting for the server.
            probe = asyncio.ensure_future(connection.execute(f"LISTEN {CHANNEL}".encode()))
            try:
                await asyncio.wait([probe])
            except asyncio.CancelledError:
                _shut_down(connection)
                await asyncio.gather(probe, return_exceptions=True)
                raise
            finally:
                alarm.cancel()
            probe.result()
            self._stalled = False
            self.wake(self._followers)  # for what was missed
            async for notice in connection.notifies(timeout=self.limits.stall_s):
                self.wake([notice.payload])

    def _give_up(self, *more: psycopg.AsyncConnection[Row]) -> None:
        """Fail the work that is under way, and start no more until the server answers."""
        self._stalled = True
        for connection in (*more, *(link.connection for link in tuple(self._links.values()))):
            _shut_down(connection)


def _shut_down(connection: psycopg.BaseConnection[Row]) -> None:
    """Make whoever waits on the connection fail now."""
    with (
        suppress(OSError, psycopg.Error),
        socket.socket(fileno=os.dup(connection.fileno())) as copy,
    ):
        copy.shutdown(socket.SHUT_RDWR)
