"""A small client of `Store.handle`, for the store's own tests and benchmarks."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

import pytest

from anyrt.protocol.values import decode, encode
from anyrt.store import Store
from anyrt.store.limits import Limits


def with_limits(**limits):
    """Marks a test whose `store` fixture is to be opened with these limits."""
    return pytest.mark.parametrize("limits", [Limits(**limits)], ids=["limited"])


def _encoded(body):
    return b"" if body is None else body if isinstance(body, bytes) else encode(body)


@dataclass
class Wire:
    """Requests under one prefix."""

    store: Store
    prefix: str = "/v1"

    async def raw(self, method, path="", body=None, **options):
        return await self.store.handle(method, self.prefix + path, _encoded(body), **options)

    async def ok(self, method, path="", body=None, **options):
        reply = await self.raw(method, path, body, **options)
        assert reply.status < 300, reply.body
        return decode(reply.body) if reply.body else None

    async def get(self, path=""):
        return await self.ok("GET", path)

    async def post(self, path="", body=None, **options):
        return await self.ok("POST", path, body, **options)

    async def refused(self, method, path="", body=None):
        """The status and code, as "404 space.not_found"."""
        reply = await self.raw(method, path, body)
        assert reply.status >= 400, reply.body
        return f"{reply.status} {decode(reply.body)['error']['code']}"

    @asynccontextmanager
    async def stream(self, method, path, body=None):
        """Gives a function that awaits the next frame after `ready`, as (event, data)."""
        reply = await self.raw(method, path, body)
        assert reply.frames, reply.body
        async with aclosing(reply.frames) as frames:

            async def take():
                async with asyncio.timeout(60):
                    frame = await anext(frames)
                return frame.event, decode(frame.data)

            assert await take() == ("ready", {})
            yield take

    async def new_space(self):
        return Space(self.store, f"/v1/spaces/{(await self.post('/spaces', {}))['id']}")


class Space(Wire):
    @property
    def id(self):
        return self.prefix.rpartition("/")[2]

    async def new_type(self, x_key, **fields):
        return (await self.post("/types", {"xKey": x_key, **fields}))["typeId"]

    async def new_object(self, type_id, **values):
        body = {"type": type_id, "initialProperties": values}
        return (await self.post("/objects", body))["objectId"]

    async def new_table(self, key="things", **draft):
        """A dataset on an object of a new type; by default dynamic, with the caller's ids."""
        type_id = await self.new_type(key)
        draft = {"key": key, **(draft or {"idRule": "user", "dynamic": True})}
        await self.post(f"/types/{type_id}/parts", {"key": key, "datasets": [draft]})
        return Table(self, await self.new_object(type_id), f"{type_id}_{key}")

    async def chat(self):
        setup = await Wire(self.store).post("/catalog/general-chat/setup", {"spaceId": self.id})
        return Table(self, setup["bundles"][0]["bundle"]["rootId"], "chat_messages")


@dataclass
class Table:
    space: Space
    host: str
    dataset: str

    def through(self, store):
        return Table(Space(store, self.space.prefix), self.host, self.dataset)

    def body(self, **fields):
        return {"objectId": self.host, "dataset": self.dataset, **fields}

    async def query(self, **query):
        return (await self.space.post("/query", self.body(**query)))["records"]

    async def aggregate(self, *pipeline):
        return (await self.space.post("/aggregate", self.body(pipeline=pipeline)))["records"]

    async def ids(self, **query):
        return [record["id"] for record in await self.query(**query)]

    async def one(self, record_id):
        """A record's own fields."""
        (record,) = await self.query(filter={"id": record_id})
        return {key: value for key, value in record.items() if key != "id" and key[0] != "_"}

    async def upsert(self, records):
        rows = [{"id": key, "fields": fields} for key, fields in records.items()]
        return await self.space.post("/upsert", self.body(records=rows))

    def change(self, record_id, *ops, upsert=True):
        """The body of a modify; each op is (type, path, value)."""
        ops = [dict(zip(("type", "path", "value"), op, strict=False)) for op in ops]
        return self.body(records=[{"id": record_id, "upsert": upsert, "ops": ops}])

    async def modify(self, record_id, *ops, upsert=True):
        return await self.space.post("/modify", self.change(record_id, *ops, upsert=upsert))

    async def delete(self, *ids):
        return await self.space.post("/delete-records", self.body(recordIds=ids))

    def watch(self, **query):
        return self.space.stream("POST", "/query/subscribe", self.body(**query))
