"""The queue's database: the embedded store's, or else one that this device keeps for itself."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from anyrt.protocol.retry import retry, warn_once
from anyrt.store.data.schema import prepare
from anyrt.store.engines.db import Database, Tx, Unavailable
from anyrt.store.engines.sqlite import Sqlite
from anyrt.store.limits import Limits

P = ParamSpec("P")
T = TypeVar("T")

PRIVATE_FILE = "runs.db"


class RunQueue:
    """A call raises `Unavailable` in an outage, and a write that raised may have happened."""

    def __init__(self, db: Database, space: str, *, shared: bool) -> None:
        self.db = db
        self.space = (
            space  # the agent space; daemons of different ones leave each other's runs alone
        )
        self.shared = shared  # it is the store's database, which all devices use
        self.failed_at = -math.inf  # when a call last met an outage; monotonic
        self.closing = False  # once set, `persist` waits for no outage

    async def read(
        self, fn: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._noting(self.db.read(lambda tx: fn(tx, *args, **kwargs), quick=True))

    async def write(
        self, fn: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self.commit(lambda tx: fn(tx, *args, **kwargs))

    async def commit(self, fn: Callable[[Tx], T], *, durable: bool = True, quick: bool = True) -> T:
        """See `Database.write`."""
        return await self._noting(self.db.write(fn, quick=quick, durable=durable, exclusive=False))

    async def persist(self, work: Callable[[], Awaitable[T]]) -> T:
        """Repeat `work` until an outage is over."""
        warn = warn_once("queue.waiting_for_store")
        return await retry(work, Unavailable, when=lambda _: not self.closing, on_error=warn)

    async def _noting(self, call: Awaitable[T]) -> T:
        try:
            return await call
        except Unavailable:
            self.failed_at = time.monotonic()
            raise


@asynccontextmanager
async def open_queue(store: Database | None, folder: Path, space: str) -> AsyncIterator[RunQueue]:
    """The queue in the store's database, or with none, in a file of its own in `folder`."""
    if store:
        yield RunQueue(store, space, shared=True)
        return
    db = Sqlite(folder / PRIVATE_FILE, Limits(), create=True)
    tasks = [asyncio.create_task(job(), name="queue") for job in (db.serve, db.recheck)]
    try:
        await prepare(db, None, create=True)
        yield RunQueue(db, space, shared=False)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await db.aclose()
