"""A client of the `any` wire, over any transport."""

import asyncio
import re
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Hashable,
)
from contextlib import aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, Protocol
from urllib.parse import quote

import msgspec
import structlog

from anyrt.protocol.retry import backoff_s
from anyrt.protocol.values import Json, Object, decode, encode
from anyrt.protocol.wire import OVER_HTTP, Capabilities, Once, Reply, WireError

if TYPE_CHECKING:
    from anyrt.store.coordination import Coordination
    from anyrt.store.engines.db import Database
    from anyrt.wire.dataset import Dataset

log = structlog.get_logger()

ONLY_IDS = {"id": 1}
_SCAN_PAGE = 200
_NUL_OR_BACKSLASH = re.compile(rb"\\\\|\\u0000")


class Transport(Protocol):
    async def request(
        self, method: str, target: str, body: bytes = b"", *, once: Once | None = None
    ) -> Reply:
        """Never raises: a store that cannot be reached is a 503 `server.unavailable`.

        The embedded store applies a write only once per `once`; an `any` server ignores it.
        """

    async def upload(
        self,
        target: str,
        chunks: AsyncIterable[bytes],
        *,
        mime: str = "",
        size: int | None = None,
        once: Once | None = None,
    ) -> Reply:
        """Like `request`, with a file as the body. An `OSError` of `chunks` is passed on.

        It waits out an outage only if `chunks` is no iterator, and so can start again.
        """

    async def download(self, target: str, byte_range: str = "") -> Reply:
        """Like `request`, for a file. Unless it is a refusal, the reply has `chunks`."""


def route(*segments: str) -> str:
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def wire_body(value: Json) -> bytes:
    """Encode a request. The wire refuses NUL, so it goes as U+FFFD."""
    body = encode(value)
    if b"\\u0000" not in body:
        return body
    return _NUL_OR_BACKSLASH.sub(lambda found: found[0].replace(b"u0000", b"ufffd"), body)


def read_reply(reply: Reply) -> Json:
    """The reply's JSON, or its `WireError` raised."""
    if reply.status >= 400:
        raise refusal_in(reply)
    try:
        return decode(reply.body) if reply.body else None
    except msgspec.DecodeError:
        raise WireError(502, "server.bad_reply", "the reply is not JSON") from None


def refusal_in(reply: Reply) -> WireError:
    with suppress(msgspec.DecodeError):
        match decode(reply.body):
            case {"error": {"code": str(code)} as refusal}:
                error: Json = refusal
                return WireError(reply.status, code, error.get("message", ""), error.get("details"))
    return WireError(reply.status, "server.bad_reply", reply.body[:200].decode(errors="replace"))


def is_outage(error: WireError) -> bool:
    """Whether the same request may succeed later. 401: the server has no account booted yet."""
    return error.status == 401 or (error.status >= 500 and error.status != 501)


class Client:
    """Does everything with plain requests; `EmbeddedClient` has better ways for some of it.

    Calls raise `WireError`.
    """

    def __init__(self, transport: Transport, *, name: str = "") -> None:
        self.transport = transport
        self.name = name  # of the store, for a person to read

    async def call(
        self, method: str, target: str, body: Json = None, *, once: str | None = None
    ) -> Json:
        sent = b"" if body is None else wire_body(body)
        return read_reply(await self.transport.request(method, target, sent, once=once))

    async def get(self, target: str) -> Json:
        return await self.call("GET", target)

    async def post(self, target: str, body: Json = None, *, once: str | None = None) -> Json:
        return await self.call("POST", target, body, once=once)

    async def subscribe(
        self, target: str, query: Object | None = None
    ) -> AsyncGenerator[tuple[str, Json], None]:
        """Yield (event, data) for ever, reconnecting as needed; a GET if there is no `query`.

        Each connection opens with `ready`, then for a query `snapshot`, which replaces the
        window. Only a refusal that no retry can mend is raised.
        """
        method, body = ("GET", b"") if query is None else ("POST", wire_body(query))
        delays = backoff_s()
        while True:
            reply = await self.transport.request(method, target, body)
            if reply.frames:
                async with aclosing(reply.frames) as frames:
                    async for frame in frames:
                        if frame.event != "closed":
                            delays = backoff_s()
                            yield frame.event, decode(frame.data)
            elif is_outage(error := refusal_in(reply)) or error.status < 400 or error.status == 429:
                log.debug("store.stream_refused", target=target, error=str(error))
            else:
                raise error
            await asyncio.sleep(next(delays))

    async def capabilities(self) -> Capabilities:
        """Ask the store what it can do. An `any` server states nothing."""
        health = await self.get(route("health"))
        if "capabilities" not in health and health.get("networkId") == "embedded":
            return OVER_HTTP  # an earlier release, which must still be told to seal secrets
        return msgspec.convert(health.get("capabilities") or {}, Capabilities)

    async def purge(self, dataset: "Dataset", which: Object) -> int:
        """See `Dataset.purge`."""
        removed = 0
        while rows := await dataset.query(filter=which, limit=500, projection=ONLY_IDS):
            await dataset.delete(*(row["id"] for row in rows))
            removed += len(rows)
        return removed

    async def read_then_upsert(
        self, dataset: "Dataset", ids: list[str], rows_for: Callable[[list[Object]], list[Object]]
    ) -> None:
        """Upsert what `rows_for` makes of the records with these ids. See `Dataset.update`."""
        if rows := rows_for(await dataset.records({"filter": {"id": {"$in": ids}}})):
            await self.post(dataset.base + "/upsert", dataset.body({"records": rows}))

    async def scan(self, word: str, visit: Callable[[str], None]) -> None:
        """Pass `visit` the JSON of every live record and object that may hold `word`."""
        for space in (await self.get(route("spaces"))).get("spaces") or ():
            async for page in self._everything(route("spaces", space["id"])):
                visit(encode(page).decode())

    def hold_queries(self, dataset: "Dataset", until: Callable[[], Awaitable[None]]) -> bool:
        """See `Dataset.hold_queries`."""
        return False

    def revision(self, collection: str) -> Hashable | None:
        """A value that changes whenever anyone changes the collection; None if that is unknown."""
        return None

    def has_listener(self, event: Object) -> bool:
        """Whether a stream of this process is known to want the event."""
        return False

    def database(self) -> "Database | None":
        """The store's own database, if it is open in this process."""
        return None

    def coordination(self, device_id: str) -> "Coordination | None":
        """Leases and compare-and-swap, if the store has them. The wire has neither."""
        return None

    async def check_writable(self) -> None:
        """Raise if the store is known to take no writes. The wire has no way to ask."""

    def end_streams(self) -> None:
        """Close the subscriptions that this process serves, and open no more."""

    async def _everything(self, space: str) -> AsyncIterator[list[Object]]:
        datasets = (await self.get(f"{space}/datasets")).get("datasets") or ()
        records = partial(self._pages, f"{space}/query")
        async for objects in self._pages(f"{space}/objects/query"):
            yield objects
            for row in objects:
                types = {row["id"], row.get("any", {}).get("type")}  # a type hosts its own datasets
                for dataset in datasets:
                    if not dataset.get("owners") or types.intersection(dataset["owners"]):
                        async for page in records(objectId=row["id"], dataset=dataset["name"]):
                            yield page

    async def _pages(self, target: str, **address: str) -> AsyncIterator[list[Object]]:
        query: Object = {**address, "sort": ["id"], "limit": _SCAN_PAGE}
        while page := (await self.post(target, query)).get("records"):
            yield page
            if len(page) < _SCAN_PAGE:
                return
            query["filter"] = {"id": {"$gt": page[-1]["id"]}}
