"""New records of a dataset, in the order of their creation.

A subscription only says that there is something new; the records are then read by query from the
caller's cursor. So a reconnect, an overflow or a long backlog loses nothing.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.spaces.client import backoff_s, is_outage
from anyrt.spaces.dataset import Dataset

PAGE = 100


def version(record: Object) -> str:
    """Sorts in order of creation; "" sorts before every record."""
    created: str = record["_ver"]["id"]
    return created


async def newest(dataset: Dataset) -> Object | None:
    return next(iter(await dataset.query(sort=["-_ver.id"], limit=1)), None)


async def local_version(dataset: Dataset, stored: str, record_id: str | None) -> str:
    """A cursor's version as this device knows it: each `any` server numbers records its own way."""
    if record_id is None or dataset.client.store is not None:
        return stored
    record = await dataset.get(record_id)
    return stored if record is None else version(record)


async def page(
    dataset: Dataset, after: str, through: str, conditions: Object | None = None
) -> list[Object]:
    """The next records with a version in (after, through]; fewer than `PAGE` at the end."""
    span = {"_ver.id": {"$gt": after, "$lte": through}}
    wanted = {"$and": [span, conditions]} if conditions else span
    return await dataset.query(filter=wanted, sort=["_ver.id"], limit=PAGE)


async def heads(dataset: Dataset) -> AsyncGenerator[Object, None]:
    """Yield the newest record each time that there is a newer one, for ever."""
    latest = ""
    async with aclosing(dataset.subscribe(sort=["-_ver.id"], limit=1)) as frames:
        async for frame, data in frames:
            if frame == "snapshot":
                records = data.get("records") or []
            elif frame == "changes":
                records = [item["doc"] for change in data for item in change.get("added") or ()]
            else:
                continue
            head = max(records, key=version, default=None)
            if head is not None and version(head) > latest:
                latest = version(head)
                yield head


async def follow(
    dataset: Dataset,
    after: str,
    filter: Object | None = None,  # noqa: A002
) -> AsyncGenerator[Object, None]:
    """Yield every record with a version past `after`, for ever. Outages are waited out."""
    async with aclosing(heads(dataset)) as newer:
        async for head in newer:
            delays = backoff_s()
            while after < version(head):
                try:
                    records = await page(dataset, after, version(head), filter)
                except WireError as error:
                    if not is_outage(error):
                        raise
                    await asyncio.sleep(next(delays))
                    continue
                for record in records:
                    yield record
                after = version(records[-1] if len(records) == PAGE else head)
