"""The limits on spend, kept in the queue's database so that all devices share them."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from anyrt.run_queue import RunQueue, open_queue, spend
from anyrt.run_queue.spend import Hold, Standing
from anyrt.store.engines.db import Unavailable
from anyrt.traces.records import Charge

_RECHECK_S = 0.5  # while calls on other devices may hold what is left
_SETTLE_S = 2  # how long a reply is kept back for its cost to be stored


class Day(NamedTuple):
    date: str
    ends_at: float
    account: str


def day_at(now: float, zone: str, space: str) -> Day:
    local = datetime.fromtimestamp(now, ZoneInfo(zone))
    midnight = (local + timedelta(1)).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    return Day(str(local.date()), midnight.timestamp(), f"{space}/{local.date()}")


class LimitReached(Exception):
    """The day's limit, or that of a run and its children."""

    def __init__(self, standing: Standing, *, is_daily: bool) -> None:
        self.standing, self.is_daily = standing, is_daily


@asynccontextmanager
async def temporary_queue() -> AsyncIterator[RunQueue]:
    """A budget in it counts only what this process spends."""
    with tempfile.TemporaryDirectory(prefix="anyrt-") as folder:
        async with open_queue(None, Path(folder), "") as queue:
            yield queue


class Budget:
    """A `queue` that is not open yet is opened when it is first needed.

    Methods raise `Unavailable`. Those for runs first wait for the store, until a shutdown.
    """

    can_ask = True  # a durable run at the day's limit waits behind a question

    def __init__(
        self, queue: RunQueue | AbstractAsyncContextManager[RunQueue], per_day: float, zone: str
    ) -> None:
        self.per_day, self._zone, self._given = per_day, zone, queue
        self._opened = AsyncExitStack()
        self._opening: asyncio.Task[RunQueue] | None = None
        self._holds: set[asyncio.Task[None]] = set()
        self._settled = asyncio.Event()

    async def aclose(self) -> None:
        if self._holds:
            await asyncio.wait(self._holds, timeout=_SETTLE_S)
        for task in self._holds:
            task.cancel()
        await asyncio.gather(*self._holds, return_exceptions=True)
        if self._opening:
            await asyncio.wait([self._opening])
        await self._opened.aclose()

    async def today(self) -> tuple[Day, Standing]:
        queue = await self._queue()
        day = self._today(queue)
        return day, await queue.read(spend.of_day, day.account, self.per_day)

    async def set_limit(self, limit_usd: float) -> None:
        """For today. Only a person may."""
        queue = await self._queue()
        await queue.write(spend.set_limit, self._today(queue).account, limit_usd)

    async def spent_by_tree(self, run_id: str) -> float:
        queue = await self._queue()
        return await queue.persist(partial(queue.read, spend.spent_by_tree, run_id))

    @asynccontextmanager
    async def holding(
        self, hold: Hold, per_run: float | None, outcome: Callable[[], Charge | None]
    ) -> AsyncIterator[None]:
        """Set money aside for a call, and count its `outcome` however the block ends.

        Waits while other calls hold what is left. Raises `LimitReached`.
        """
        queue = await self._queue()
        ended: asyncio.Future[Charge | None] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._keep(queue, hold.id, ended), name=f"spend {hold.run_id}")
        self._holds.add(task)
        task.add_done_callback(self._holds.discard)
        try:
            await self._reserve(queue, hold, per_run)
            yield
        finally:
            ended.set_result(outcome())
        await asyncio.wait([task], timeout=_SETTLE_S)

    async def _reserve(self, queue: RunQueue, hold: Hold, per_run: float | None) -> None:
        while True:
            day, settled = self._today(queue).account, self._settled
            reserve = partial(
                spend.reserve, hold=hold, day=day, per_day=self.per_day, per_run=per_run
            )
            verdict, standing = await queue.persist(partial(queue.commit, reserve, durable=False))
            if verdict == "go":
                return
            if verdict != "busy":
                raise LimitReached(standing, is_daily=verdict == "day")
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_S):
                    await settled.wait()

    async def _keep(
        self, queue: RunQueue, hold_id: str, ended: asyncio.Future[Charge | None]
    ) -> None:
        """Renew the hold until the call has ended, then settle it. This may outlast the run."""
        while not (await asyncio.wait([ended], timeout=spend.HOLD_S / 3))[0]:
            with suppress(Unavailable):
                await queue.commit(partial(spend.renew, hold_id=hold_id), durable=False)
        charge = ended.result() or Charge(usd=0)
        settle = partial(spend.settle, hold_id=hold_id, usd=charge.usd, estimated=charge.estimated)
        with suppress(Unavailable):  # it will count at its estimate
            await queue.persist(partial(queue.commit, settle, durable=False))
        self._settled.set()
        self._settled = asyncio.Event()

    def _today(self, queue: RunQueue) -> Day:
        return day_at(time.time(), self._zone, queue.space)

    async def _queue(self) -> RunQueue:
        if isinstance(self._given, RunQueue):
            return self._given
        if self._opening is None:  # in a task of its own, since the first run may be stopped
            self._opening = asyncio.create_task(self._opened.enter_async_context(self._given))
        return await asyncio.shield(self._opening)
