"""The limits on spend, kept in the queue's database so that all devices share them."""

import asyncio
import math
import secrets
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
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


def day_at(now: float, zone: str) -> Day:
    local = datetime.fromtimestamp(now, ZoneInfo(zone))
    midnight = (local + timedelta(1)).replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    return Day(local.date().isoformat(), midnight.timestamp())


class LimitReached(Exception):
    """`day` is None if it is the limit of a run and its children."""

    def __init__(self, standing: Standing, day: Day | None) -> None:
        self.standing, self.day = standing, day


class Budget:
    """With no `queue` it counts in a temporary one, so only what this process spends.

    Methods raise `Unavailable` if the store is down and the daemon is shutting down.
    """

    def __init__(self, queue: RunQueue | None, per_day: float, zone: str) -> None:
        self.per_day, self._zone, self._given = per_day, zone, queue
        self._opened, self._opening = AsyncExitStack(), asyncio.Lock()
        self._holds: set[asyncio.Task[None]] = set()
        self._settled = asyncio.Event()

    async def aclose(self) -> None:
        if self._holds:
            await asyncio.wait(self._holds, timeout=_SETTLE_S)
        for task in self._holds:
            task.cancel()
        await asyncio.gather(*self._holds, return_exceptions=True)
        await self._opened.aclose()

    async def today(self) -> tuple[Day, Standing]:
        queue, day = await self._queue(), day_at(time.time(), self._zone)
        return day, await queue.read(spend.standing, _account(queue, day), self.per_day)

    async def raise_limit(self, day: Day, to_usd: float) -> None:
        queue = await self._queue()
        await queue.write(spend.raise_limit, _account(queue, day), to_usd)

    async def spent_by_tree(self, run_id: str) -> float:
        queue = await self._queue()
        return await queue.persist(partial(queue.read, spend.spent_by_tree, run_id))

    @asynccontextmanager
    async def holding(
        self,
        run_id: str,
        per_run: float | None,
        most_usd: float,
        estimate_usd: float,
        outcome: Callable[[], Charge | None],
    ) -> AsyncIterator[None]:
        """Set money aside for a call, and count its `outcome` however the block ends.

        Waits while other calls hold what is left. Raises `LimitReached`.
        """
        queue, hold_id = await self._queue(), secrets.token_hex(8)
        ended: asyncio.Future[Charge | None] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._keep(queue, hold_id, ended), name=f"spend {run_id}")
        self._holds.add(task)
        task.add_done_callback(self._holds.discard)
        try:
            await self._reserve(queue, Hold(hold_id, "", run_id, most_usd, estimate_usd), per_run)
            yield
        finally:
            ended.set_result(outcome())
        await asyncio.wait([task], timeout=_SETTLE_S)

    async def _reserve(self, queue: RunQueue, hold: Hold, per_run: float | None) -> None:
        while True:
            day, settled = day_at(time.time(), self._zone), self._settled
            hold = hold._replace(day=_account(queue, day))
            reserve = partial(spend.reserve, hold=hold, per_day=self.per_day, per_run=per_run)
            verdict, standing = await queue.persist(partial(queue.commit, reserve, durable=False))
            if verdict == "go":
                return
            if verdict != "busy":
                raise LimitReached(standing, day if verdict == "day" else None)
            with suppress(TimeoutError):
                await asyncio.wait_for(settled.wait(), _RECHECK_S)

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

    async def _queue(self) -> RunQueue:
        async with self._opening:
            if self._given is None:
                folder = Path(self._opened.enter_context(tempfile.TemporaryDirectory()))
                self._given = await self._opened.enter_async_context(open_queue(None, folder, ""))
            return self._given


def _account(queue: RunQueue, day: Day) -> str:
    return f"{queue.space}/{day.date}"


def dollars(amount: float) -> str:
    """As people write it, with more digits for less than a cent."""
    if math.isinf(amount) or 0 < amount < 0.01:
        return f"${amount:.4g}"
    return f"${amount:,.2f}".removesuffix(".00")
