"""A handle on the records of one collection of one object."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.wire.client import Client, route

ONLY_IDS = {"id": 1}
_PART_RECORDS = 15  # of the largest size fit in one reply


@dataclass(frozen=True)
class Dataset:
    """A refusal inside a 200 is raised like any other `WireError`."""

    client: Client
    space: str
    object_id: str
    collection: str

    async def query(self, **query: Json) -> list[Object]:
        """Takes the wire's own fields: `filter`, `sort`, `limit`, `projection` and so on."""
        try:
            reply = await self.client.post(self._base + "/query", self._address(query))
        except WireError as error:
            if error.code != "query.too_large" or query.get("projection") == ONLY_IDS:
                raise
            return await self._query_in_parts(query)
        return reply.get("records") or []

    async def _query_in_parts(self, query: Object) -> list[Object]:
        """By id, since a write between two parts would shift an offset."""
        ids = [row["id"] for row in await self.query(**query | {"projection": ONLY_IDS})]
        found: Object = {}
        for start in range(0, len(ids), _PART_RECORDS):
            part = {"id": {"$in": ids[start : start + _PART_RECORDS]}}
            which = {"$and": [part, query["filter"]]} if query.get("filter") else part
            body = self._address(query | {"filter": which, "offset": None})
            reply = await self.client.post(self._base + "/query", body)
            found |= {row["id"]: row for row in reply.get("records") or ()}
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
        await self._write("/modify", {"records": [record]}, once)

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
        if store := self.client.store:
            return await store.purge(self.space, self.object_id, self.collection, which)
        removed = 0
        while rows := await self.query(filter=which, limit=500, projection=ONLY_IDS):
            await self.delete(*(row["id"] for row in rows))
            removed += len(rows)
        return removed

    def subscribe(self, **query: Json) -> AsyncGenerator[tuple[str, Json], None]:
        """See `Client.subscribe`."""
        return self.client.subscribe(self._base + "/query/subscribe", self._address(query))

    @cached_property
    def _base(self) -> str:
        return route("spaces", self.space)

    def _address(self, body: Object) -> Object:
        given = {key: value for key, value in body.items() if value is not None}
        return {"objectId": self.object_id, "dataset": self.collection, **given}

    async def _write(self, path: str, body: Object, once: str | None = None) -> None:
        reply = await self.client.post(self._base + path, self._address(body), once=once)
        for rejection in reply.get("rejections") or ():
            code = rejection.get("code", "record.rejected")
            raise WireError(409, code, rejection.get("reason", ""), rejection)
