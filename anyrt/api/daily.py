"""Runs, failures and spend by day.

The wire cannot aggregate, so each run summary is read once and added to its quarter of an hour,
which belongs to one day in every time zone. If the file of sums is deleted, the summaries that
are left are counted again.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from datetime import date, datetime, timedelta, tzinfo
from pathlib import Path

import msgspec
import structlog

from anyrt.client.requests import MAX_DAYS
from anyrt.feeds.arrival_feed import ArrivalFeed
from anyrt.feeds.feed import Feed, version
from anyrt.protocol.values import Json, Object, encode
from anyrt.protocol.wire import WireError

log = structlog.get_logger()

_QUARTER_S = 900
_KEPT_S = (MAX_DAYS + 2) * 86400
_BATCH = 1000
_PERIOD_S = 30
_FIELDS = {"startedAt": 1, "status": 1, "costUsd": 1, "estimatedUsd": 1, "tokens": 1}


class Figures(msgspec.Struct, rename="camel"):
    runs: int = 0
    failures: int = 0
    tokens: int = 0
    cost_usd: float = 0
    estimated_usd: float = 0

    def add(self, other: "Figures") -> None:
        self.runs += other.runs
        self.failures += other.failures
        self.tokens += other.tokens
        self.cost_usd = round(self.cost_usd + other.cost_usd, 10)
        self.estimated_usd = round(self.estimated_usd + other.estimated_usd, 10)


class Sums(msgspec.Struct):
    last: str = ""  # the id of the last run counted
    cursor: str = ""  # its version in the feed
    counted_at: float = 0
    host: str = ""  # the object that holds the summaries
    quarters: dict[int, Figures] = {}


def count(quarters: dict[int, Figures], runs: Iterable[Object], *, now: float) -> None:
    for run in runs:
        started, used = _amount(run.get("startedAt")), run.get("tokens")
        if now - _KEPT_S <= started <= now + _KEPT_S:
            tokens = sum(map(_amount, used.values())) if isinstance(used, dict) else 0
            cost, estimated = _amount(run.get("costUsd")), _amount(run.get("estimatedUsd"))
            one = Figures(1, run.get("status") != "ok", int(tokens), cost, estimated)
            quarters.setdefault(int(started // _QUARTER_S), Figures()).add(one)


def by_day(quarters: dict[int, Figures], *, days: int, zone: tzinfo, now: float) -> list[Object]:
    """The last `days` days in `zone`, oldest first, empty ones too."""
    today = datetime.fromtimestamp(now, zone).date()
    sums: dict[date, Figures] = {today - timedelta(back): Figures() for back in range(days)}
    for quarter, figures in quarters.items():
        if (day := datetime.fromtimestamp(quarter * _QUARTER_S, zone).date()) in sums:
            sums[day].add(figures)
    return [{"day": day.isoformat(), **msgspec.to_builtins(sums[day])} for day in sorted(sums)]


def _amount(value: Json) -> float:
    """Any client of the store may have written a summary."""
    return value if isinstance(value, int | float) and 0 <= value <= 2**53 else 0


class Daily:
    def __init__(self, feed: Feed, file: Path) -> None:
        self._feed, self._runs = feed, feed.dataset
        self._by_version = not isinstance(feed, ArrivalFeed)  # else in the order of arrival
        self._file = file
        self._counting = asyncio.Lock()
        self._sums = Sums()
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self._sums = msgspec.json.decode(file.read_bytes(), type=Sums)

    async def figures(self, days: int, zone: tzinfo) -> list[Object]:
        await self._catch_up()
        return by_day(self._sums.quarters, days=days, zone=zone, now=time.time())

    async def serve(self) -> None:
        """Keep up in the background, so that no request has much left to count."""
        saved = self._sums.cursor
        while True:
            await asyncio.sleep(_PERIOD_S)
            try:
                await self._catch_up()
                if self._sums.cursor != saved:
                    draft = self._file.with_suffix(".new")
                    draft.write_bytes(encode(self._sums))
                    draft.replace(self._file)
                    saved = self._sums.cursor
            except (WireError, OSError) as error:
                log.debug("daily.behind", error=str(error))

    async def _catch_up(self) -> None:
        async with self._counting:
            if not await self._is_same_store():
                self._sums = Sums()
            sums, now = self._sums, time.time()
            sums.host = self._runs.object_id
            while runs := await self._page(sums):
                count(sums.quarters, runs, now=now)
                sums.last, sums.cursor = runs[-1]["id"], version(runs[-1])
                sums.counted_at = time.time()
                await asyncio.sleep(0)  # a long backlog must not hold up other requests
            oldest = (now - _KEPT_S) // _QUARTER_S
            sums.quarters = {key: each for key, each in sums.quarters.items() if key >= oldest}

    async def _is_same_store(self) -> bool:
        """False for another store, or for one restored from a backup, which repeats versions."""
        sums = self._sums
        if sums.host not in ("", self._runs.object_id):
            return False
        if not (sums.last and self._by_version):
            return True
        if last := await self._runs.get(sums.last):
            return version(last) == sums.cursor
        # Retention may have removed it, on any device.
        reused = {"_ver.id": {"$lte": sums.cursor}, "startedAt": {"$gt": sums.counted_at}}
        return not await self._runs.query(filter=reused, limit=1)

    async def _page(self, sums: Sums) -> list[Object]:
        if self._by_version:  # the feed's order, in far larger pages
            later = {"_ver.id": {"$gt": sums.cursor}}
            return await self._runs.query(
                filter=later, sort=["_ver.id"], limit=_BATCH, projection=_FIELDS
            )
        after = await self._feed.locate(sums.cursor, sums.last) if sums.last else ""
        newest = await self._feed.newest()
        return await self._feed.page(after, version(newest)) if newest else []
