"""Work that no request waits for: building indexes, indexing text, and pruning."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import structlog

from anyrt.store.data.records import Session
from anyrt.store.engines.db import PAUSE_S, Database, Tx, Unavailable
from anyrt.store.live import bus
from anyrt.store.queries import texts
from anyrt.store.sql import indexes

TOPIC = "upkeep"
RETRY_S = 5
PRUNE_EVERY_S = 60
REPLIES_KEPT_S = 7 * 86400
SEARCH_WAIT_S = 2
PRUNE_ROWS = 1000

_OLD_REPLIES = (
    f"DELETE FROM replies WHERE once IN (SELECT once FROM replies WHERE at < ? LIMIT {PRUNE_ROWS})"
)
# The last event stays, for the next takes its number from it.
_OLD_EVENTS = (
    "DELETE FROM events WHERE seq IN (SELECT seq FROM events"
    f" WHERE at < ? AND seq < (SELECT max(seq) FROM events) ORDER BY seq LIMIT {PRUNE_ROWS})"
)

log = structlog.get_logger()


class Upkeep:
    def __init__(self, db: Database, session: Callable[[Tx], Session]) -> None:
        self._db, self._session = db, session
        self._wanted: set[indexes.Wanted] = set()
        self._settling = asyncio.Lock()
        self._pruned = time.monotonic()

    def want_indexes(self, wanted: set[indexes.Wanted]) -> None:
        if wanted:
            self._wanted |= wanted
            self._db.wake([TOPIC])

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
                elif self._wanted:
                    await self._write(partial(self._ensure, self._wanted.pop()))
                elif await self._db.read(indexes.unfinished, quick=True):
                    await self._write(lambda tx: indexes.step(tx, self._db.limits))
                elif not await self._index_text(None):
                    return
                await asyncio.sleep(PAUSE_S)

    async def before_search(self, space: str) -> None:
        """Let a search see what was written before it, unless that would take long."""
        deadline = time.monotonic() + SEARCH_WAIT_S
        with suppress(Unavailable):  # a full disk can still be searched
            while time.monotonic() < deadline and await self._index_text(space):
                pass

    async def prune(self) -> None:
        def delete_some(tx: Tx) -> bool:
            now = self._session(tx).now
            ends = {_OLD_REPLIES: now - REPLIES_KEPT_S, _OLD_EVENTS: now - bus.KEPT_S}
            return PRUNE_ROWS in [tx.execute(sql, (end,)).rowcount for sql, end in ends.items()]

        self._pruned = time.monotonic()
        more = True
        while more:
            more = await self._db.write(delete_some, durable=False)
            await asyncio.sleep(PAUSE_S)

    async def _write(self, fn: Callable[[Tx], None]) -> None:
        await self._db.write(fn, durable=False)  # what a power cut undoes is done again

    def _ensure(self, wanted: indexes.Wanted, tx: Tx) -> None:
        indexes.ensure(tx, wanted, self._session(tx).now, self._db.limits)

    async def _index_text(self, space: str | None) -> bool:
        if not await self._db.read(lambda tx: texts.unfinished(tx, space), quick=True):
            return False
        await self._write(lambda tx: texts.step(self._session(tx), space))
        return True
