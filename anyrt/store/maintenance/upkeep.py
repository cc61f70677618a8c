"""Long work in short steps: building indexes, indexing text, pruning, purging and sweeping."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

import structlog

from anyrt.protocol.values import Object, encode
from anyrt.query.filters import parse_filter
from anyrt.store.bodies import parse
from anyrt.store.data import keeping, replies
from anyrt.store.data.records import Session, Slot, version_id
from anyrt.store.engines.db import Database, T, Tx, Unavailable
from anyrt.store.files import contents
from anyrt.store.files.parts import Parts
from anyrt.store.live import bus
from anyrt.store.queries import texts
from anyrt.store.queries.query import Query, QueryBody, Selection
from anyrt.store.sql import indexes

TOPIC = "upkeep"
RETRY_S = 5
PRUNE_EVERY_S = 60
SEARCH_WAIT_S = 2
PRUNE_ROWS = 1000
PURGE_RECORDS = 200  # in one step
PAUSE_S = 0.002  # after each step, so that other processes' writers get the lock
BUSY_S = 0.02  # when writers hold all the slots whose text is behind

# The last event stays, for the next takes its number from it.
_OLD_EVENTS = (
    "DELETE FROM events WHERE seq IN (SELECT seq FROM events"
    f" WHERE at < ? AND seq < (SELECT max(seq) FROM events) ORDER BY seq LIMIT {PRUNE_ROWS})"
)

log = structlog.get_logger()


class Upkeep:
    def __init__(self, db: Database, session: Callable[[Tx], Session], parts: Parts) -> None:
        self._db, self._session, self._parts = db, session, parts
        self._may_sweep = False
        self._wanted: set[indexes.Wanted] = set()
        self._settling = asyncio.Lock()
        self._pruned = time.monotonic()

    def want_indexes(self, wanted: set[indexes.Wanted]) -> None:
        if wanted:
            self._wanted |= wanted
            self._db.wake([TOPIC])

    def want_sweep(self) -> None:
        """Files may have gone. Their bytes follow within `recheck_s`."""
        self._may_sweep = True

    async def serve(self) -> NoReturn:
        async def settle_or_pause() -> None:
            try:
                await self.settle()
            except Exception as error:
                if not isinstance(error, Unavailable):
                    log.exception("store.upkeep_failed")
                await asyncio.sleep(RETRY_S)

        await self._db.follow(TOPIC, settle_or_pause)

    async def settle(self) -> None:
        """Finish all outstanding work. Queries wait for indexes, so those come before text."""
        async with self._settling:
            while True:
                if time.monotonic() - self._pruned > PRUNE_EVERY_S:
                    await self.prune()
                elif self._may_sweep:
                    await self._sweep()
                elif self._wanted:
                    await self._step(partial(_ensure_index, self._wanted.pop()))
                elif await self._db.read(indexes.unfinished, quick=True):
                    await self._step(lambda session: indexes.step(session.tx, session.limits))
                elif await self._db.read(texts.unfinished, quick=True):
                    await self._index_texts()
                    await asyncio.sleep(PAUSE_S)
                else:
                    return

    async def before_search(self, space: str) -> None:
        """Let a search see what was written before it, unless that would take long."""
        deadline, behind = time.monotonic() + SEARCH_WAIT_S, partial(texts.unfinished, space=space)
        with suppress(Unavailable):  # a full disk can still be searched
            while await self._db.read(behind, quick=True) and time.monotonic() < deadline:
                await self._index_texts(space)

    async def prune(self) -> None:
        self._pruned = time.monotonic()
        for prune_some in (_prune_some, _expire_some):
            while await self._step(prune_some):
                pass
        await self._sweep()

    async def purge(self, slot: Slot, which: Object) -> int:
        """Remove the records and tombstones that match a filter; return how many went.

        They are found beside the writers. One that is written before its step comes stays.
        """
        body = parse(encode({"filter": which}), QueryBody, bad_date="filter.invalid")
        query = Query(parse_filter(body.filter), limit=self._db.limits.purge_page, deleted=True)

        def find(after: int, tx: Tx) -> tuple[int, list[int]]:
            later = parse_filter({"_ver.id": {"$gt": version_id(after)}})
            page, session = replace(query, conditions=later + query.conditions), self._session(tx)
            rows = Selection(session, slot, page).rows("r.ver")
            return session.position(slot), [row[0] for row in rows]

        removed = after = 0
        while True:
            seen, found = await self._db.read(partial(find, after))
            for start in range(0, len(found), PURGE_RECORDS):
                vers = found[start : start + PURGE_RECORDS]
                remove = partial(Session.remove, slot=slot, vers=vers, unless_after=seen)
                removed += await self._step(remove, durable=True)  # subscribers see it
            if len(found) < query.limit:
                return removed
            after = found[-1]

    async def _sweep(self) -> None:
        self._may_sweep = False
        await contents.sweep(self._db, self._parts)

    async def _index_texts(self, space: str | None = None) -> None:
        if not await self._write(partial(texts.step, space=space)):
            await asyncio.sleep(BUSY_S)

    async def _write(self, fn: Callable[[Session], T], *, durable: bool = False) -> T:
        # What a power cut undoes is done again.
        return await self._db.write_shared(lambda tx: fn(self._session(tx)), TOPIC, durable=durable)

    async def _step(self, fn: Callable[[Session], T], *, durable: bool = False) -> T:
        result = await self._write(fn, durable=durable)
        await asyncio.sleep(PAUSE_S)
        return result


def _ensure_index(wanted: indexes.Wanted, session: Session) -> None:
    indexes.ensure(session.tx, wanted, session.now, session.limits)


def _expire_some(session: Session) -> bool:
    return keeping.expire_some(session.tx, session.now, PRUNE_ROWS)


def _prune_some(session: Session) -> bool:
    """Returns whether there may be more."""
    session.tx.lock("pruning")
    events = session.tx.execute(_OLD_EVENTS, (session.now - bus.KEPT_S,)).rowcount
    return PRUNE_ROWS in (events, replies.expire_some(session, PRUNE_ROWS))
