"""Opening a store, and answering one request of the wire in one transaction."""

import asyncio
import re
import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Hashable
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import structlog

from anyrt.protocol.embedding import Embedder
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, encode
from anyrt.protocol.wire import MAX_BODY_BYTES, Once, Reply, WireError
from anyrt.store.data import catalog, replies
from anyrt.store.data.keeping import WRITER, Keeper, Usage, Writer
from anyrt.store.data.records import Session, Slot, slot_of
from anyrt.store.data.schema import Identity, key_path, prepare
from anyrt.store.engines.db import Database, T, Tx
from anyrt.store.engines.sqlite import Sqlite
from anyrt.store.files import contents, transfers
from anyrt.store.files.contents import Upload
from anyrt.store.files.parts import parts_of
from anyrt.store.files.types import stated_type
from anyrt.store.ids import new_id
from anyrt.store.limits import Limits
from anyrt.store.live import bus
from anyrt.store.live.streams import Streams
from anyrt.store.live.windows import Watch, Windows
from anyrt.store.maintenance import rekeying
from anyrt.store.maintenance.upkeep import Upkeep
from anyrt.store.queries.aggregation import Aggregation
from anyrt.store.queries.query import TooLarge
from anyrt.store.router import Call, Hold, Match, resolve
from anyrt.store.routes import files, writing
from anyrt.store.search import searcher
from anyrt.store.search.meanings import Meanings
from anyrt.store.search.request import Search

# A request with a larger body goes straight to a thread. So does one whose work is done outside
# the database, where nothing could cut it off.
QUICK_BODY_BYTES = 16384
_SLOW = re.compile(rb"\$(?:regex|addToSet|pull)")

GUESSED_BODY_BYTES = 2**20
_HOLDING = (
    "SELECT doc, sealed, slot, id FROM records WHERE doc LIKE :word OR sealed IS NOT NULL"
    " UNION ALL SELECT doc, CASE WHEN sealed_by = :key THEN sealed END, slot, id FROM undo_records"
    " WHERE doc LIKE :word OR sealed_by = :key"
)

log = structlog.get_logger()


class _Records(writing.Write, frozen=True):
    records: tuple[msgspec.Raw, ...] = ()


class _Named(msgspec.Struct):
    id: str = ""


_decode_write = msgspec.json.Decoder(_Records).decode
_decode_named = msgspec.json.Decoder(_Named).decode
_OF_RECORDS = (writing.upsert, writing.modify)


def _database(url: str, limits: Limits, *, create: bool) -> Database:
    if url.startswith("sqlite:///") and (path := url.removeprefix("sqlite:///")):
        return Sqlite(Path(path), limits, create=create)
    if not url.startswith(("postgresql://", "postgres://")):
        raise AnyrtError("store.url must be sqlite:///<path> or postgresql://…")
    try:
        from anyrt.store.engines.postgres import Postgres
    except ImportError as error:
        raise AnyrtError(f"a PostgreSQL store needs anyrt[postgres] installed: {error}") from None
    return Postgres(url, limits)


class Store:
    """One device's connection to a store. Several processes may have the same store open."""

    def __init__(
        self, db: Database, identity: Identity, device_id: str, clock: Callable[[], float] | None
    ) -> None:
        self.db = db
        self.identity = identity
        self._device, self._clock = device_id, clock
        self._started_at = time.time()
        self._streams = Streams(db.limits)
        self._large_read = asyncio.Lock()
        self._aggregating = asyncio.Semaphore(db.limits.aggregations)
        self._holds: dict[Slot, Hold] = {}
        self._kept = Usage()
        self.bus = bus.Bus(db, device_id)
        self._windows = Windows(db, self._read)
        self._parts = parts_of(db)
        self.upkeep = Upkeep(db, self._session, self._parts)
        self.meanings: Meanings | None = None

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        url: str,
        *,
        key_file: Path | None,
        device_id: str,
        create: bool,
        clock: Callable[[], float] | None = None,
        limits: Limits | None = None,
    ) -> AsyncIterator["Store"]:
        """Raises AnyrtError if the store is absent, newer than this code, or has another key.

        `clock` stands in for the database's own in timestamps and expiry.
        """
        async with aclosing(_database(url, limits or Limits(), create=create)) as db:
            store = cls(db, await prepare(db, key_file, create=create), device_id, clock)
            # Not a TaskGroup, which would wrap the caller's own exceptions in a group.
            jobs = db.serve, db.recheck, store.bus.serve, store._windows.serve, store.upkeep.serve
            tasks = [asyncio.create_task(job(), name=f"store.{job.__qualname__}") for job in jobs]
            try:
                yield store
            finally:
                store.end_streams()
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
                for task in tasks:
                    if not task.cancelled():
                        task.result()

    @asynccontextmanager
    async def embedding(self, embedder: Embedder) -> AsyncIterator[Meanings]:
        """Search by meaning too, for as long as the block lasts."""
        self.meanings = Meanings(self.db, self._session, embedder)
        building = asyncio.create_task(self.meanings.serve(), name="store.vectors")
        try:
            yield self.meanings
        finally:
            self.meanings = None
            building.cancel()
            await asyncio.wait([building])

    @staticmethod
    async def rekey(
        url: str, *, key_file: Path | None, old_key: Path | None, device_id: str
    ) -> rekeying.Rekeyed:
        """Give a store that no process has open the key in `key_file`. Raises AnyrtError."""
        async with aclosing(_database(url, Limits(), create=False)) as db:
            path = key_path(db, key_file)
            return await rekeying.rekey(db, path, old_key=old_key, device_id=device_id)

    async def handle(
        self,
        method: str,
        target: str,
        body: bytes = b"",
        *,
        once: Once | None = None,
        byte_range: str = "",
    ) -> Reply:
        """Answer one request of the wire. Never raises.

        A write whose `once` key was committed before changes nothing and gets its first reply.
        `byte_range` is the `Range` header of a request for a file's content.
        """
        try:
            if len(body) > MAX_BODY_BYTES:
                raise WireError(
                    413, "request.too_large", f"a body is at most {MAX_BODY_BYTES} bytes"
                )
            match = resolve(method, target)
            if match.route.handler is files.attach:
                raise WireError(400, "request.bad", "send a file to the route's plain spelling")
            quick = len(body) <= QUICK_BODY_BYTES and not _SLOW.search(body)
            if match.route.writes:
                address, durable = _address(match, body), match.route.durable
                write = partial(self._write, match, body, once, address, WRITER.get())
                reply = await self.db.write_shared(write, address[:3], quick=quick, durable=durable)
                if method == "DELETE":
                    self.upkeep.want_sweep()
                return reply
            answer = await self._read(partial(self._answer, match, body, self._holds), quick=quick)
            if isinstance(answer, Hold):
                await answer.until()
                answer = await self._read(partial(self._answer, match, body, {}), quick=quick)
            if isinstance(answer, Search):
                await self.upkeep.before_search(answer.space)
                answer = await searcher.answer(answer, self._read, self.meanings)
            if isinstance(answer, Aggregation):
                answer = await self._aggregate(answer)
            if isinstance(answer, transfers.Download):
                return transfers.send(self._parts, answer, byte_range)
            if isinstance(answer, Watch):
                source, capacity = partial(self._windows.deliver, answer), answer.capacity
            elif isinstance(answer, bus.EventFilter):
                source, capacity = partial(self.bus.deliver, answer), bus.CAPACITY
            else:
                return _reply(match, answer)
            return Reply(200, frames=self._streams.open(source, capacity))
        except WireError as error:
            return error.reply()
        except Exception:
            return _fault(method, target)

    async def upload(
        self,
        target: str,
        chunks: AsyncIterable[bytes],
        *,
        mime: str = "",
        size: int | None = None,
        once: Once | None = None,
    ) -> Reply:
        """Like `handle`, for a target that `is_upload`. An `OSError` of `chunks` is passed on.

        `mime` and `size` are what the request's headers say.
        """
        db, content, most = self.db, new_id(), self.db.limits.file_bytes
        try:
            match, mime = resolve("POST", target), stated_type(mime)
            transfers.check_limit(size or 0, most)
            check = match._replace(route=match.route._replace(handler=files.described))
            name = (await self._read(partial(self._answer, check, b"", {})))["name"]
            try:
                await db.write(partial(contents.begin, content=content), exclusive=False)
                upload = await transfers.receive(
                    self._parts, content, chunks, name=name, mime=mime, most=most
                )
                address, writer = match.params, WRITER.get()
                write = partial(self._write, match, b"", once, address, writer, upload=upload)
                return await db.write_shared(write, address)
            finally:
                await contents.release(db, self._parts, content)
        except WireError as error:
            return error.reply()
        except OSError:
            raise
        except Exception:
            return _fault("POST", target)

    async def transact(
        self, space: str, host: str, collection: str, fn: Callable[[Tx], T], *, quick: bool
    ) -> T:
        """Run `fn` as the only writer of a collection, for its `call`s to read and then write."""

        def locked(tx: Tx) -> T:
            self._session(tx).lock(slot_of(space, host, collection))
            return fn(tx)

        return await self.db.write_shared(locked, (space, host, collection), quick=quick)

    def call(self, tx: Tx, method: str, target: str, body: bytes = b"") -> Reply:
        """Answer a request, other than for a stream, within the transaction of `transact`.

        A refusal is raised as WireError, and must roll that transaction back.
        """
        return self._write(resolve(method, target), body, None, (), None, tx)

    async def in_session(self, fn: Callable[[Session], T], *, writes: bool) -> T:
        """Run `fn` in a thread, on one snapshot or with the store to itself. Raises WireError."""
        transact = self.db.write if writes else self.db.read
        result = await transact(lambda tx: fn(self._session(tx)))
        if writes:
            self.upkeep.want_sweep()
        return result

    def hold_queries(
        self, space: str, host: str, collection: str, until: Callable[[], Awaitable[None]]
    ) -> None:
        """Make each query of the collection await `until()`, for a writer that defers writes."""
        self._holds[slot_of(space, host, collection)] = Hold(until)

    def revision(self, collection: str) -> Hashable | None:
        """A value that moves whenever any process changes the collection; None if unknown."""
        return self.db.peek("SELECT max(seq) FROM slots WHERE dataset = ?", (collection,))

    async def purge(self, space: str, host: str, collection: str, which: Object) -> int:
        """Remove what matches a filter, tombstones too, and free the ids. Raises WireError."""
        return await self.upkeep.purge(slot_of(space, host, collection), which)

    async def scan(self, word: str, visit: Callable[[str], None]) -> None:
        """In a thread, visit the JSON of each record that may hold `word`. Raises WireError.

        That includes those that are kept for undo.
        """

        def read(tx: Tx) -> None:
            tx.lift_timeouts()
            params = {"word": f"%{word}%", "key": self.identity.key.fingerprint}
            for rows in tx.batches(_HOLDING, params, size=16):
                for doc, sealed, *place in rows:
                    visit(doc)
                    if sealed is not None:
                        visit(self.identity.key.unseal(sealed, *place).decode())

        await self.db.read(read)

    def end_streams(self) -> None:
        """Close every stream with `server_shutdown`, and open no more."""
        self._streams.end()

    def _session(self, tx: Tx) -> Session:
        account, key = self.identity
        clock, limits = self._clock or tx.now, self.db.limits
        return Session(tx, account, key, self._device, clock, limits, limits.reply_bytes)

    async def _read(self, fn: Callable[[Session], T], *, quick: bool = True) -> T:
        def run(reply_bytes: int, tx: Tx) -> tuple[T, Session]:
            session = self._session(tx)
            session.reply_bytes = reply_bytes
            return fn(session), session

        limits = self.db.limits
        try:
            result, session = await self.db.read(
                partial(run, limits.small_reply_bytes), quick=quick
            )
        except TooLarge:
            async with self._large_read:
                result, session = await self.db.read(partial(run, limits.reply_bytes))
        self.upkeep.want_indexes(session.wanted_indexes)
        return result

    async def _aggregate(self, aggregation: Aggregation) -> bytes:
        """Few at once, since each may take a reader's thread and much memory for long."""
        cancelled = threading.Event()
        try:
            async with self._aggregating:
                return await self._read(partial(aggregation.reply, cancelled), quick=False)
        finally:
            cancelled.set()

    def _answer(
        self,
        match: Match,
        body: bytes,
        holds: dict[Slot, Hold],
        session: Session,
        upload: Upload | None = None,
    ) -> Any:
        if match.route.in_space:
            catalog.active_space(session, match.params[0])
        call = Call(session, body, match, self.bus, holds, self._started_at, self._parts, upload)
        answer = match.route.handler(call, *match.params)
        if session.keeper:
            session.keeper.finish(session.now, session.limits, self._kept)
        return answer

    def _write(
        self,
        match: Match,
        body: bytes,
        once: Once | None,
        address: tuple[str, ...],
        writer: Writer | None,
        tx: Tx,
        upload: Upload | None = None,
    ) -> Reply:
        session = self._session(tx)
        session.keeper = Keeper(tx, writer, session.key.fingerprint) if writer else None
        expect = partial(catalog.expect, session, *address)
        answer = partial(self._answer, match, body, {}, session, upload)
        if once is None:
            expect()
            return _reply(match, answer())
        return replies.first(session, once, expect, lambda: _reply(match, answer()))


def _fault(method: str, target: str) -> Reply:
    log.exception("store.request_failed", method=method, target=target)
    return WireError(500, "internal", "the store failed; its log has the cause").reply()


def _address(match: Match, body: bytes) -> tuple[str, ...]:
    """A guess at a write's space, object, dataset and only record. It decides speed alone."""
    if not match.route.in_space:
        return ()
    if len(match.params) == 1 and len(body) <= GUESSED_BODY_BYTES:
        with suppress(ValueError, RecursionError):
            named = _decode_write(body)
            is_one = len(named.records) == 1 and match.route.handler in _OF_RECORDS
            record = _decode_named(named.records[0]).id if is_one else ""
            if "\0" not in named.object_id + named.dataset + record:
                return match.params[0], named.object_id, named.dataset, record
    return match.params[:2]


def _reply(match: Match, answer: Any) -> Reply:
    if answer is None:
        return Reply(204)
    return Reply(match.route.status, answer if type(answer) is bytes else encode(answer))
