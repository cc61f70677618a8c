"""A handle on the records of one collection of one object."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.wire.client import ONLY_IDS, Client, route

_PART_RECORDS = 15  # of the largest size fit in one reply


class Update(NamedTuple):
    before: Object  # the record
    fields: Object  # what was written on it; empty if nothing was


@dataclass(frozen=True)
class Dataset:
    """A refusal inside a 200 is raised like any other `WireError`."""

    client: Client
    space: str
    object_id: str
    collection: str

    @cached_property
    def base(self) -> str:
        return route("spaces", self.space)

    def body(self, fields: Object) -> Object:
        """A request about these records. Fields that are None are left out."""
        given = {key: value for key, value in fields.items() if value is not None}
        return {"objectId": self.object_id, "dataset": self.collection, **given}

    async def records(self, query: Object) -> list[Object]:
        return (await self.client.post(self.base + "/query", self.body(query))).get("records") or []

    async def query(self, **query: Json) -> list[Object]:
        """Takes the wire's own fields: `filter`, `sort`, `limit`, `projection` and so on."""
        try:
            return await self.records(query)
        except WireError as error:
            if error.code != "query.too_large" or query.get("projection") == ONLY_IDS:
                raise
            return await self._query_in_parts(query)

    async def _query_in_parts(self, query: Object) -> list[Object]:
        """By id, since a write between two parts would shift an offset."""
        ids = [row["id"] for row in await self.query(**query | {"projection": ONLY_IDS})]
        found: Object = {}
        for start in range(0, len(ids), _PART_RECORDS):
            part = {"id": {"$in": ids[start : start + _PART_RECORDS]}}
            which = {"$and": [part, query["filter"]]} if query.get("filter") else part
            rows = await self.records(query | {"filter": which, "offset": None})
            found |= {row["id"]: row for row in rows}
        return [found[record_id] for record_id in ids if record_id in found]

    async def get(self, record_id: str) -> Object | None:
        return next(iter(await self.query(filter={"id": record_id}, limit=1)), None)

    async def set(
        self,
        record_id: str,
        fields: Object,
        *,
        unset: Iterable[str] = (),
        create: bool = True,
        once: str | None = None,
    ) -> None:
        """Write `fields`, drop `unset`, and leave the record's other fields alone."""
        ops: list[Object] = [{"type": "$set", "path": "", "value": fields}] if fields else []
        ops += [{"type": "$unset", "path": path} for path in unset]
        record = {"id": record_id, "upsert": create, "ops": ops}
        await self._write("/modify", {"records": [record]}, once=once)

    async def upsert(self, records: Mapping[str, Object]) -> None:
        """Like `set` for each, but safe to repeat, and equal values are not written."""
        if records:
            rows = [{"id": record_id, "fields": fields} for record_id, fields in records.items()]
            await self._write("/upsert", {"records": rows})

    async def delete(self, *record_ids: str) -> None:
        """A deleted id can never be used again."""
        await self._write("/delete-records", {"recordIds": record_ids})

    async def purge(self, which: Object) -> int:
        """Remove the records that match a filter, a few at a time; return how many went.

        The embedded store keeps nothing of them, removes matching tombstones too, and frees the
        ids. An `any` server can only delete.
        """
        return await self.client.purge(self, which)

    async def update(
        self, record_ids: Iterable[str], fields_for: Callable[[Object], Object]
    ) -> list[Update]:
        """Write `fields_for(record)`, which must be pure, on each of the records that exists.

        On the embedded store that is one transaction. The `any` wire has no conditional write, so
        there an edit of the same fields can be lost between the read and the write, and a record
        that is deleted in that moment is passed over without an error.
        """
        updates: list[Update] = []

        def rows_for(records: list[Object]) -> list[Object]:
            updates[:] = [Update(record, fields_for(record)) for record in records]
            return [{"id": record["id"], "fields": fields} for record, fields in updates if fields]

        await self.client.read_then_upsert(self, list(record_ids), rows_for)
        return updates

    def hold_queries(self, until: Callable[[], Awaitable[None]]) -> bool:
        """Make each query of these records await `until()` first; False if the store cannot.

        With that, a writer may reply to its own caller before it has written.
        """
        return self.client.hold_queries(self, until)

    def subscribe(self, **query: Json) -> AsyncGenerator[tuple[str, Json], None]:
        """See `Client.subscribe`."""
        return self.client.subscribe(self.base + "/query/subscribe", self.body(query))

    async def _write(self, path: str, fields: Object, *, once: str | None = None) -> None:
        reply = await self.client.post(self.base + path, self.body(fields), once=once)
        for rejection in reply.get("rejections") or ():
            code = rejection.get("code", "record.rejected")
            raise WireError(409, code, rejection.get("reason", ""), rejection)
