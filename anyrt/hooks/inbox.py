"""Stores deliveries, each once. Those that arrive together share one write to the disk."""

import asyncio
from collections import deque
from dataclasses import dataclass

from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.wire.client import ONLY_IDS
from anyrt.wire.dataset import Dataset

MAX_RECORD_CHARS = 1_000_000  # so that it fits in one request to the store
_BATCH = 200


@dataclass(slots=True)
class _Pending:
    id: str
    fields: Object
    is_new: asyncio.Future[bool]


def size_of(fields: Object) -> int:
    return len(fields["body"]) + len(fields["request"]) + 1000


class Inbox:
    def __init__(self, deliveries: Dataset) -> None:
        self._deliveries = deliveries
        self._pending: deque[_Pending] = deque()
        self._writing = asyncio.Lock()

    async def put(self, record_id: str, fields: Object) -> bool:
        """Returns once it is durable; False if it was there already. Raises `WireError`."""
        mine = _Pending(record_id, fields, asyncio.get_running_loop().create_future())
        self._pending.append(mine)
        while not mine.is_new.done():
            async with self._writing:
                if not mine.is_new.done():
                    await self._write(self._next_batch())
        return mine.is_new.result()

    def _next_batch(self) -> list[_Pending]:
        batch, room = list[_Pending](), MAX_RECORD_CHARS
        while self._pending and len(batch) < _BATCH and size_of(self._pending[0].fields) <= room:
            batch.append(self._pending.popleft())
            room -= size_of(batch[-1].fields)
        return batch

    async def _write(self, batch: list[_Pending]) -> None:
        """If two devices write the same one, it is still one record, and so one event."""
        failure = WireError(503, "server.unavailable", "the daemon is stopping")
        try:
            which = {"id": {"$in": [each.id for each in batch]}}
            stored = await self._deliveries.query(filter=which, projection=ONLY_IDS)
            known, new = {row["id"] for row in stored}, dict[str, _Pending]()
            for each in batch:
                if each.id not in known:
                    new.setdefault(each.id, each)
            await self._deliveries.upsert({key: each.fields for key, each in new.items()})
            for each in batch:
                each.is_new.set_result(new.get(each.id) is each)
        except WireError as error:
            failure = error
        finally:
            for each in batch:
                if not each.is_new.done():
                    each.is_new.set_exception(failure)
