"""The client of the embedded store, which can do more than the wire offers."""

from collections.abc import AsyncIterable, Awaitable, Callable, Hashable
from functools import partial

from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import Capabilities, Once, Reply
from anyrt.store import Store
from anyrt.store.coordination import Coordination
from anyrt.store.data.schema import try_write
from anyrt.store.engines.db import Database, Tx
from anyrt.wire.client import Client, read_reply, wire_body
from anyrt.wire.dataset import Dataset
from anyrt.wire.outages import Outage, send_through_outages


class EmbeddedClient(Client):
    """It is its own transport: a request is a call of the store, with no socket between."""

    def __init__(self, store: Store) -> None:
        super().__init__(self, name=store.db.name)
        self.store = store

    async def request(
        self, method: str, target: str, body: bytes = b"", *, once: Once | None = None
    ) -> Reply:
        return await _patiently(partial(self.store.handle, method, target, body, once=once))

    async def upload(
        self,
        target: str,
        chunks: AsyncIterable[bytes],
        *,
        mime: str = "",
        size: int | None = None,
        once: Once | None = None,
    ) -> Reply:
        send = partial(self.store.upload, target, chunks, mime=mime, size=size, once=once)
        return await _patiently(send, chunks)

    async def download(self, target: str, byte_range: str = "") -> Reply:
        return await _patiently(partial(self.store.handle, "GET", target, byte_range=byte_range))

    async def capabilities(self) -> Capabilities:
        return Capabilities(
            sealed_fields=True, order_versions=True, write_once=True, purge=True, coordinate=True
        )

    async def purge(self, dataset: Dataset, which: Object) -> int:
        return await self.store.purge(dataset.space, dataset.object_id, dataset.collection, which)

    async def read_then_upsert(
        self, dataset: Dataset, ids: list[str], rows_for: Callable[[list[Object]], list[Object]]
    ) -> None:
        def transaction(tx: Tx) -> None:
            def post(path: str, **fields: Json) -> Json:
                body = wire_body(dataset.body(fields))
                return read_reply(self.store.call(tx, "POST", dataset.base + path, body))

            if rows := rows_for(post("/query", filter={"id": {"$in": ids}})["records"]):
                post("/upsert", records=rows)

        place = dataset.space, dataset.object_id, dataset.collection
        await self.store.transact(*place, transaction, quick=len(ids) == 1)

    async def scan(self, word: str, visit: Callable[[str], None]) -> None:
        await self.store.scan(word, visit)

    def hold_queries(self, dataset: Dataset, until: Callable[[], Awaitable[None]]) -> bool:
        self.store.hold_queries(dataset.space, dataset.object_id, dataset.collection, until)
        return True

    def revision(self, collection: str) -> Hashable | None:
        return self.store.revision(collection)

    def has_listener(self, event: Object) -> bool:
        return self.store.bus.has_listener(event)

    def database(self) -> Database:
        return self.store.db

    def coordination(self, device_id: str) -> Coordination:
        return Coordination(self.store.db, device_id)

    async def check_writable(self) -> None:
        await self.store.db.write(try_write, quick=True, durable=False, exclusive=False)

    def end_streams(self) -> None:
        self.store.end_streams()


def _patiently(ask: Callable[[], Awaitable[Reply]], body: object = None) -> Awaitable[Reply]:
    async def send() -> Reply:
        reply = await ask()
        if reply.status == 503:
            raise Outage(reply, brief=False)
        return reply

    return send_through_outages(send, body)
