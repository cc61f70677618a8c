"""SQLite in WAL mode.

Short work runs on the event loop's own connection, which never waits for a lock and is cut off
after a moment or at a large value; whatever does not fit is rolled back and run again in a thread.
A commit only hands its pages to the operating system. Syncs and checkpoints are made in threads,
and a sync holds no lock, so that concurrent writes share it.
"""

import asyncio
import math
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NoReturn, cast

from anyrt.protocol.errors import AnyrtError
from anyrt.store.engines.db import Batches, Cursor, Database, Params, Row, T, Tx, Unavailable
from anyrt.store.engines.notifier import Notifier
from anyrt.store.engines.sqlite_dialect import FUNCTIONS, SqliteDialect
from anyrt.store.engines.wal import Wal, WalLock
from anyrt.store.limits import Limits

LEAST_VERSION = (3, 34)
INLINE_BYTES = 2**18
INLINE_SQL_BYTES = 2**15
RESTART_WAIT_MS = 50  # for readers of the old log, while writers wait in turn
RESTART_RETRY_S = 1

_TRY_IN_THREAD = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_INTERRUPT, sqlite3.SQLITE_TOOBIG}
_OUR_FAULT = {sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISUSE}
_BEGIN_WRITE = ("BEGIN IMMEDIATE",)
_BEGIN_READ = ("BEGIN", "PRAGMA schema_version")  # a snapshot, which may wait, starts at a read


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_MISUSE) & 0xFF


def _when_unlocked(connection: Connection, sql: str, deadline: float) -> None:
    """SQLite's own waiting backs off to 100 ms, and so loses to a busy neighbour every time."""
    while True:
        try:
            connection.execute(sql)
            return
        except sqlite3.Error as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.001)


class _Tx(Tx):
    dialect = SqliteDialect()

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def execute(self, sql: str, params: Params = ()) -> Cursor:
        return self._connection.execute(sql, cast(Any, params))

    def batches(self, sql: str, params: Params, size: int) -> Batches:
        with closing(self._connection.execute(sql, cast(Any, params))) as cursor:
            while rows := cursor.fetchmany(size):
                yield rows

    def now(self) -> float:
        return time.time()

    def draw_numbers(self, count: int) -> list[int]:
        last = self.last_number()
        self.set_last_number(last + count)
        return list(range(last + 1, last + count + 1))

    def last_number(self) -> int:
        return int(self.value("SELECT seq FROM anyrt"))

    def set_last_number(self, number: int) -> None:
        self.execute("UPDATE anyrt SET seq = ?", (number,))


class Sqlite(Database):
    error = sqlite3.Error

    def __init__(self, path: Path, limits: Limits, *, create: bool) -> None:
        super().__init__(limits)
        self.name = str(path)
        if sqlite3.sqlite_version_info < LEAST_VERSION:
            raise AnyrtError(
                f"the store needs SQLite {'.'.join(map(str, LEAST_VERSION))} or later, "
                f"and this Python has {sqlite3.sqlite_version}"
            )
        self.default_key_file = path.with_suffix(path.suffix + ".key")
        if not create and not path.exists():
            raise AnyrtError(
                f"there is no store at {path}; `anyrt init` or `anyrt serve` makes one"
            )
        try:
            if not path.exists():
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.touch(mode=0o600)  # SQLite gives its other files the same mode
            self._path = path.resolve()
            self.files_folder = Path(f"{self._path}-files")
            # SQLite would fall back to reading, and make its other files read-only too.
            for file in (f"{self._path}{end}" for end in ("", "-wal", "-shm") if create):
                if Path(file).exists() and not os.access(file, os.R_OK | os.W_OK):
                    raise AnyrtError(f"cannot open the store: this user may not write {file}")
            self._notifier = Notifier(folder := Path(f"{self._path}-wake"), self.wake)
            self._loop_lock, self._writer_lock = WalLock(folder), WalLock(folder)
        except OSError as error:
            raise AnyrtError(f"cannot open the store at {path}: {error}") from None
        self._connections: dict[int, Connection] = {}  # by thread
        self._inline: Connection | None = None
        self._inline_deadline = math.inf
        self._queued_writes = 0
        self._written = asyncio.Event()
        self._wal = Wal(Path(f"{self._path}-wal"))

    async def read(self, fn: Callable[[Tx], T], *, quick: bool = False) -> T:
        if quick and (done := self._try_inline(fn, ("BEGIN",))):
            return done[0]
        work = partial(self._in_thread, fn, self._lock_deadline(), writes=False)
        return await asyncio.get_running_loop().run_in_executor(self._readers, work)

    async def write(
        self,
        fn: Callable[[Tx], T],
        *,
        quick: bool = False,
        durable: bool = True,
        exclusive: bool = True,
    ) -> T:
        if quick and not self._queued_writes and (done := self._try_inline_write(fn)):
            result = done[0]
        else:
            result = await self._as_writer(
                partial(self._in_thread, fn, self._lock_deadline(), writes=True)
            )
        self._written.set()
        if durable:
            try:
                await self._wal.synced()
            except OSError as error:
                raise self._unavailable(error) from None
        return result

    def peek(self, sql: str, params: Params) -> Row | None:
        try:
            row: Row | None = _Tx(self._of_loop()).row(sql, params)
        except sqlite3.Error:
            return None
        return row

    async def aclose(self) -> None:
        self._notifier.stop_listening()
        await asyncio.to_thread(self._close)

    async def _as_writer(self, work: Callable[[], T]) -> T:
        """Run `work` in the writer's thread, where other writes queue behind it meanwhile."""
        deadline = self._lock_deadline()

        def locked() -> T:
            if not self._writer_lock.acquire(deadline):
                raise self._unavailable("database is locked")
            try:
                return work()
            finally:
                self._writer_lock.release()

        self._queued_writes += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._writer, locked)
        finally:
            self._queued_writes -= 1

    def _lock_deadline(self) -> float:
        return time.monotonic() + self.limits.lock_timeout_s

    def _close(self) -> None:
        self._writer.shutdown(cancel_futures=True)
        for connection in tuple(self._connections.values()):
            connection.interrupt()
        self._readers.shutdown(cancel_futures=True)
        self._wal.close()
        for connection in self._connections.values():
            # The last to close moves the log into the database, unless it counts as interrupted.
            with suppress(sqlite3.Error):
                connection.execute("SELECT 1").fetchall()
            connection.close()
        self._notifier.close()
        self._loop_lock.close()
        self._writer_lock.close()

    def _connect(self, statements: int) -> Connection:
        connection = sqlite3.connect(
            self._path,
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=statements,
        )
        try:
            for pragma in (
                "journal_mode = WAL",
                "synchronous = NORMAL",
                "secure_delete = FAST",
                # For a burst in a thread, between two of our own checkpoints.
                "wal_autocheckpoint = 8192",
                f"journal_size_limit = {self.limits.wal_bytes}",
            ):
                _when_unlocked(connection, f"PRAGMA {pragma}", self._lock_deadline())
        except sqlite3.Error:
            connection.close()
            raise
        for name, function in FUNCTIONS.items():
            connection.create_function(name, -1, function, deterministic=True)
        self._connections[threading.get_ident()] = connection
        return connection

    def _of_loop(self) -> Connection:
        if self._inline is None:
            self._inline = self._connect(128)
            self._inline.execute("PRAGMA wal_autocheckpoint = 0")
            self._inline.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, INLINE_BYTES)
            self._inline.setlimit(sqlite3.SQLITE_LIMIT_SQL_LENGTH, INLINE_SQL_BYTES)
            self._inline.set_progress_handler(lambda: time.monotonic() > self._inline_deadline, 500)
        return self._inline

    def _of_thread(self, *, writes: bool) -> Connection:
        # Few statements are cached, for each keeps its last parameters, which may be megabytes.
        return self._connections.get(threading.get_ident()) or self._connect(24 if writes else 6)

    def _try_inline(self, fn: Callable[[Tx], T], begin: tuple[str, ...]) -> tuple[T] | None:
        def briefly(tx: Tx) -> T:
            self._inline_deadline = time.monotonic() + self.limits.inline_s
            try:
                return fn(tx)
            finally:
                self._inline_deadline = math.inf  # a COMMIT must never be cut off

        try:
            return (self._transact(self._of_loop(), briefly, begin, deadline=0),)
        except sqlite3.Error as error:
            # FTS5 reports an interruption as an error of its own.
            if _code(error) in _TRY_IN_THREAD | _OUR_FAULT:
                return None
            raise self._unavailable(error) from None

    def _try_inline_write(self, fn: Callable[[Tx], T]) -> tuple[T] | None:
        if not self._loop_lock.acquire():
            return None
        try:
            return self._try_inline(fn, _BEGIN_WRITE)
        finally:
            self._loop_lock.release()

    def _in_thread(self, fn: Callable[[Tx], T], deadline: float, *, writes: bool) -> T:
        try:
            connection = self._of_thread(writes=writes)
            return self._transact(connection, fn, _BEGIN_WRITE if writes else _BEGIN_READ, deadline)
        except sqlite3.Error as error:
            if _code(error) in _OUR_FAULT:
                raise
            raise self._unavailable(error) from None

    def _transact(
        self, connection: Connection, fn: Callable[[Tx], T], begin: tuple[str, ...], deadline: float
    ) -> T:
        tx = _Tx(connection)
        try:
            for sql in begin:
                _when_unlocked(connection, sql, deadline)
            result = fn(tx)
            connection.execute("COMMIT")
        except BaseException:
            connection.rollback()
            raise
        for topic in tx.topics:
            self._notifier.notify(topic)
        return result

    def _unavailable(self, error: Exception | str) -> Unavailable:
        with suppress(OSError):  # SQLite calls some of these an I/O error, and no more
            if not shutil.disk_usage(self._path.parent).free:
                error = "its disk is full"
        return Unavailable(f"the store at {self.name} is unavailable: {error}")

    def _restart_wal(self) -> bool:
        """The first write after a whole checkpoint restarts the log, and syncs to do so."""
        connection = self._of_thread(writes=True)
        connection.execute(f"PRAGMA busy_timeout = {RESTART_WAIT_MS}")
        try:
            (busy, _, _) = connection.execute("PRAGMA wal_checkpoint(RESTART)").fetchone()
        finally:
            connection.execute("PRAGMA busy_timeout = 0")
        if not busy:
            connection.execute("PRAGMA user_version = 0")
        return not busy

    async def serve(self) -> NoReturn:
        """Make a checkpoint soon after the log has outgrown its file.

        It then writes over blocks that the file has, and syncing those takes half the time.
        """
        while True:
            await self._written.wait()
            await asyncio.sleep(self.limits.checkpoint_s)
            self._written.clear()
            # A failure here loses nothing, and the next write reports the same cause.
            with suppress(sqlite3.Error, OSError, Unavailable):
                short = self._wal.size() <= self.limits.wal_bytes
                if short or await self._as_writer(self._restart_wal):
                    continue
            await asyncio.sleep(RESTART_RETRY_S)
