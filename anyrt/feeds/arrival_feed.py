"""A feed from an `any` server, whose versions alone cannot be a cursor.

There all records of one change share a version, and one that was written offline may sort before
those already read. So this device logs each id as it first sees it, and the log gives the order.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from anyrt.feeds.arrival_log import ArrivalLog, anchor_of
from anyrt.feeds.feed import PAGE, Feed, added, both, version
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.wire.client import ONLY_IDS, is_outage
from anyrt.wire.dataset import Dataset

WINDOW = 100  # a late record among this many of the newest is seen at once; others by a scan
IDS_PER_QUERY = 1000
MIN_SCAN_GAP_S = 2
SCAN_SHARE = 0.01  # of the time, at most, is spent reading every id again


class ArrivalFeed(Feed):
    """The records that it gives have their position in the log as their version."""

    def __init__(self, dataset: Dataset, log: ArrivalLog) -> None:
        super().__init__(dataset)
        self._log = log
        self._highest = ""  # the server's version up to which ids have been read
        self._scan_due = 0.0
        self._reading = asyncio.Lock()

    async def newest(self) -> Object | None:
        await self._catch_up()
        last = self._log.last()
        return last and {"id": last.id, "_ver": {"id": last.position}}

    async def locate(self, stored: str, record_id: str | None) -> str:
        await self._catch_up()
        nearest = self._log.at_or_before(stored)
        if nearest == (stored, record_id):
            return stored
        found = self._log.positions(filter(None, (record_id, anchor_of(stored))))
        return max(found.values(), default=nearest.position if nearest else "")

    async def page(
        self, after: str, through: str, conditions: Object | None = None
    ) -> list[Object]:
        while True:
            arrivals = self._log.between(after, through, IDS_PER_QUERY if conditions else PAGE)
            if conditions:  # also with no ids, so that a filter the server refuses is reported
                matching = await self._existing((each.id for each in arrivals), conditions)
                chosen = [each for each in arrivals if each.id in matching][:PAGE]
            else:
                chosen = arrivals
            if not arrivals:
                return []
            wanted = both({"id": {"$in": [each.id for each in chosen]}}, conditions)
            records = await self.dataset.query(filter=wanted) if chosen else []
            positions = {each.id: each.position for each in chosen}
            for record in records:
                record["_ver"]["id"] = positions[record["id"]]
            if records:
                return sorted(records, key=version)
            after = (chosen or arrivals)[-1].position

    async def heads(self) -> AsyncGenerator[Object, None]:
        latest, seen = "", list[Object]()
        window = self.dataset.subscribe(sort=["-_ver.id"], limit=WINDOW, projection=ONLY_IDS)
        async with aclosing(window) as frames:
            frame = asyncio.ensure_future(anext(frames))
            try:
                while True:
                    wait_s = max(self._scan_due - time.monotonic(), MIN_SCAN_GAP_S)
                    if (await asyncio.wait([frame], timeout=wait_s))[0]:
                        seen += added(*frame.result())
                        frame = asyncio.ensure_future(anext(frames))
                    try:
                        await self._catch_up(seen)
                        seen, last = [], self._log.last()
                    except WireError as error:
                        if is_outage(error):
                            continue
                        raise
                    if last and last.position > latest:
                        latest = last.position
                        yield {"id": last.id, "_ver": {"id": latest}}
            finally:
                frame.cancel()
                await asyncio.gather(frame, return_exceptions=True)

    async def _catch_up(self, seen: Iterable[Object] = ()) -> None:
        """Log what is new, reading from far enough back to take in all of `seen`."""
        async with self._reading:
            if (began := time.monotonic()) >= self._scan_due:
                count = await self._read_ids({"$gt": ""})
                if self._log.count() > 2 * count + IDS_PER_QUERY:
                    await self._forget_deleted()
                ended = time.monotonic()
                self._scan_due = ended + max(MIN_SCAN_GAP_S, (ended - began) / SCAN_SHARE)
                return
            versions = {record["id"]: version(record) for record in seen}
            unknown = [versions[name] for name in versions.keys() - self._log.positions(versions)]
            late = [each for each in unknown if each <= self._highest]
            await self._read_ids({"$gte": min(late)} if late else {"$gt": self._highest})

    async def _read_ids(self, start: Object) -> int:
        """Log the records from `start` to the end, and give their number."""
        count = 0
        while True:
            page = await self._ids({"_ver.id": start}, sort=["_ver.id"], limit=IDS_PER_QUERY)
            if not page:
                return count
            last, full = page[-1][0], len(page) == IDS_PER_QUERY
            if full:  # it may end inside a change
                page = [*{*page, *await self._ids({"_ver.id": last})}]
            self._log.add(page)
            self._highest, start, count = last, {"$gt": last}, count + len(page)
            if not full:
                return count

    async def _forget_deleted(self) -> None:
        """The last arrival stays, so that positions never repeat."""
        after, last = "", self._log.last()
        while last and (arrivals := self._log.between(after, last.position, IDS_PER_QUERY)):
            ids = {each.id for each in arrivals}
            self._log.remove(ids - await self._existing(ids) - {last.id})
            after = arrivals[-1].position

    async def _existing(self, ids: Iterable[str], conditions: Object | None = None) -> set[str]:
        return {name for _, name in await self._ids(both({"id": {"$in": [*ids]}}, conditions))}

    async def _ids(self, wanted: Object, **query: object) -> list[tuple[str, str]]:
        records = await self.dataset.query(filter=wanted, projection=ONLY_IDS, **query)
        return [(version(record), record["id"]) for record in records]
