"""Work that no request waits for: building indexes, following text, and pruning."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import structlog

from anyrt.store.data.records import Session
from anyrt.store.engines.db import PAUSE_S, Database, Tx, Unavailable
from anyrt.store.live import bus
from anyrt.store.queries import indexes, texts

EVERY_S = 1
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
        self._wishes: set[indexes.Wish] = set()
        self._wished = asyncio.Event()
        self._settling = asyncio.Lock()
        self._pruned = time.monotonic()

    def wish(self, wishes: set[indexes.Wish]) -> None:
        if wishes:
            self._wishes |= wishes
            self._wished.set()

    async def serve(self) -> NoReturn:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(EVERY_S):
                    await self._wished.wait()
            self._wished.clear()
            try:
                await self.settle()
            except Exception as error:
                if not isinstance(error, Unavailable):
                    log.exception("store.upkeep_failed")
                await asyncio.sleep(5 * EVERY_S)

    async def settle(self) -> None:
        """Finish all outstanding work. Queries wait for indexes, so those come before text."""
        async with self._settling:
            while True:
                if time.monotonic() - self._pruned > PRUNE_EVERY_S:
                    await self.prune()
                elif self._wishes:
                    await self._write(self._granting(self._wishes.pop()))
                elif await self._db.read(indexes.unfinished, quick=True):
                    await self._write(indexes.step)
                elif not await self._follow_text(None):
                    return
                await asyncio.sleep(PAUSE_S)

    async def before_search(self, space: str) -> None:
        """Let a search see what was written before it, unless that would take long."""
        deadline = time.monotonic() + SEARCH_WAIT_S
        with suppress(Unavailable):  # a full disk can still be searched
            while time.monotonic() < deadline and await self._follow_text(space):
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

    def _granting(self, wish: indexes.Wish) -> Callable[[Tx], None]:
        return lambda tx: indexes.grant(tx, wish, self._session(tx).now)

    async def _follow_text(self, space: str | None) -> bool:
        if not await self._db.read(lambda tx: texts.unfinished(tx, space), quick=True):
            return False
        await self._write(lambda tx: texts.step(self._session(tx), space))
        return True
