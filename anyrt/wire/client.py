"""One client of the `any` wire, over either transport."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol, TypeVar
from urllib.parse import quote

import msgspec
import structlog

from anyrt.protocol.values import Json, Object, decode, encode
from anyrt.protocol.wire import Reply, WireError

if TYPE_CHECKING:
    from anyrt.store import Store

log = structlog.get_logger()

T = TypeVar("T")

_NUL_OR_BACKSLASH = re.compile(rb"\\\\|\\u0000")
_wait_until = ContextVar("wait_until", default=0.0)  # by the monotonic clock


class Transport(Protocol):
    async def request(
        self, method: str, target: str, body: bytes = b"", *, once: str | None = None
    ) -> Reply:
        """Never raises: a store that cannot be reached is a 503 `server.unavailable`.

        The embedded store applies a write only once per `once`; an `any` server ignores it.
        """


class InProcess:
    """The embedded store, with no socket between."""

    def __init__(self, store: "Store") -> None:
        self.store = store
        # By collection that is written behind its writer's back: what a query of it waits for.
        self.pending: dict[bytes, Callable[[], Awaitable[None]]] = {}

    async def request(
        self, method: str, target: str, body: bytes = b"", *, once: str | None = None
    ) -> Reply:
        for collection, settled in self.pending.items():
            if target.endswith("/query") and collection in body:
                await settled()
        reply = await self.store.handle(method, target, body, once=once)
        if reply.status == 503:
            for delay in outage_delays_s(reply):
                await asyncio.sleep(delay)
                reply = await self.store.handle(method, target, body, once=once)
                if reply.status != 503:
                    break
        return reply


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
    try:
        body: Json = decode(reply.body) if reply.body else None
    except msgspec.DecodeError:
        body = None
        if reply.status < 400:
            raise WireError(502, "server.bad_reply", "the reply is not JSON") from None
    if reply.status < 400:
        return body
    match body:
        case {"error": {"code": str(code)} as refusal}:
            error: Json = refusal
            raise WireError(reply.status, code, error.get("message", ""), error.get("details"))
    raise WireError(reply.status, "server.bad_reply", reply.body[:200].decode(errors="replace"))


def is_outage(error: WireError) -> bool:
    """Whether the same request may succeed later. 401: the server has no account booted yet."""
    return error.status == 401 or (error.status >= 500 and error.status != 501)


def backoff_s() -> Iterator[float]:
    delay = 0.05
    while True:
        yield delay
        delay = min(delay * 2, 2.0)


async def retry_outages(
    work: Callable[[], Awaitable[T]], on_outage: Callable[[], None] = lambda: None
) -> T:
    """Repeat `work` for as long as the store is down. Any other refusal is raised."""
    delays = backoff_s()
    while True:
        try:
            return await work()
        except WireError as error:
            if not is_outage(error):
                raise
            on_outage()
            await asyncio.sleep(next(delays))


@contextmanager
def waiting_out_outages(timeout_s: float) -> Iterator[None]:
    """Requests made in this block, and in the tasks that it starts, wait for a store that is down.

    They give up a little before `timeout_s` is over, so that a run with that limit ends with the
    store's error and not with a bare timeout. On the embedded store every request is repeated,
    so a write must carry a `once` key or be safe to apply twice.
    """
    token = _wait_until.set(time.monotonic() + timeout_s - min(timeout_s / 4, 15))
    try:
        yield
    finally:
        _wait_until.reset(token)


def patience_s() -> float:
    """How much longer a request may wait for the store; not above 0 if it may not."""
    return _wait_until.get() - time.monotonic()


def outage_delays_s(refusal: Reply) -> Iterator[float]:
    """The pauses before each new try of a request; none outside `waiting_out_outages`."""
    for tries, delay in enumerate(backoff_s()):
        if (left := patience_s()) <= 0:
            return
        if not tries:
            log.warning("run.waiting_for_store", reply=refusal.body[:300].decode(errors="replace"))
        yield min(delay, left)


class Client:
    """Calls raise `WireError`."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.store = transport.store if isinstance(transport, InProcess) else None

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
            if reply.frames is None:
                try:
                    read_reply(reply)
                except WireError as error:
                    if not is_outage(error) and error.status != 429:
                        raise
                    log.debug("store.stream_refused", target=target, error=str(error))
            else:
                async with aclosing(reply.frames) as frames:
                    async for frame in frames:
                        if frame.event != "closed":
                            delays = backoff_s()
                            yield frame.event, decode(frame.data)
            await asyncio.sleep(next(delays))
