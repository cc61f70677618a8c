"""New records of a dataset, each once, in the order in which this device got them.

A subscription only says that there is something new; the records are then read by query from the
caller's cursor. So a reconnect, an overflow or a long backlog loses nothing.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from anyrt.protocol.retry import retry
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.wire.client import ONLY_IDS, is_outage
from anyrt.wire.dataset import Dataset

PAGE = 16  # a reader holds this many, and each may have megabytes


def version(record: Object) -> str:
    """A record's place in the feed that gave it; "" sorts before every record."""
    created: str = record["_ver"]["id"]
    return created


def added(frame: str, data: Json) -> list[Object]:
    """The records that a frame of a subscription brings into its window."""
    if frame == "changes":
        return [item["doc"] for change in data for item in change.get("added") or ()]
    return (frame == "snapshot" and data.get("records")) or []


class Feed:
    """For a store that gives each record a higher version than the one before, as ours does."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    async def newest(self) -> Object | None:
        """Only its id and version."""
        found = await self.dataset.query(sort=["-_ver.id"], limit=1, projection=ONLY_IDS)
        return next(iter(found), None)

    async def locate(self, stored: str, record_id: str | None) -> str:
        """The version, on this device, of a cursor that any device may have stored."""
        return stored

    async def page(
        self, after: str, through: str, conditions: Object | None = None
    ) -> list[Object]:
        """The next records with a version in (after, through]; none only at the end."""
        span = {"_ver.id": {"$gt": after, "$lte": through}}
        return await self.dataset.query(filter=both(span, conditions), sort=["_ver.id"], limit=PAGE)

    async def heads(self) -> AsyncGenerator[Object, None]:
        """Yield the newest record each time that there is a newer one, for ever."""
        latest = ""
        window = self.dataset.subscribe(sort=["-_ver.id"], limit=1, projection=ONLY_IDS)
        async with aclosing(window) as frames:
            async for frame, data in frames:
                head = max(added(frame, data), key=version, default=None)
                if head is not None and version(head) > latest:
                    latest = version(head)
                    yield head

    async def between(
        self, after: str, through: str, conditions: Object | None = None
    ) -> AsyncGenerator[Object, None]:
        """Every record with a version in (after, through]."""
        while after < through and (page := await self.page(after, through, conditions)):
            for record in page:
                yield record
            after = version(page[-1])

    async def since(self, after: str, conditions: Object | None = None) -> list[Object]:
        """Every record that is there now with a version past `after`."""
        head = await self.newest()
        return (
            [each async for each in self.between(after, version(head), conditions)] if head else []
        )

    async def follow(self, after: str) -> AsyncGenerator[Object, None]:
        """Yield every record with a version past `after`, for ever. Outages are waited out."""
        async with aclosing(self.heads()) as heads:
            async for head in heads:
                while after < version(head):
                    read = partial(self.page, after, version(head))
                    page = await retry(read, WireError, when=is_outage)
                    for record in page:
                        yield record
                    after = version(page[-1] if page else head)


def both(first: Object, second: Object | None) -> Object:
    return {"$and": [first, second]} if second else first
