"""The wire over HTTP, to an `any` server or to another anyrt's store."""

import re
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import suppress
from functools import partial

import httpx2

from anyrt.protocol.wire import NO_TYPE, Frame, Once, Reply, WireError
from anyrt.wire.client import refusal_in
from anyrt.wire.outages import Outage, send_through_outages

# Bundle calls may block for 30 s, and an idle stream gets a comment about every 25 s.
TIMEOUT = httpx2.Timeout(65, connect=5)
_FILE_HEADERS = (
    *("content-type", "content-length", "content-range", "content-disposition", "accept-ranges"),
)

_REPEATABLE_POST = re.compile(
    r"/(query|subscribe|search|upsert|bundles|children|setup|spaces/derived/[^/]+)$"
)


def may_repeat(method: str, path: str) -> bool:
    """Whether sending a request twice does no more than sending it once."""
    return method in ("GET", "HEAD", "PUT") or _REPEATABLE_POST.search(path) is not None


class Remote:
    def __init__(self, addr: str, token: str | None) -> None:
        headers = {"content-type": "application/json"}
        if token:
            headers["authorization"] = f"Bearer {token}"
        self._http = httpx2.AsyncClient(
            base_url=addr,
            headers=headers,
            timeout=TIMEOUT,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=16),
            trust_env=False,
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def request(
        self, method: str, target: str, body: bytes = b"", *, once: Once | None = None
    ) -> Reply:
        send = partial(self._send, method, target, body)
        return await send_through_outages(partial(self._try, method, target, send))

    async def upload(
        self,
        target: str,
        chunks: AsyncIterable[bytes],
        *,
        mime: str = "",
        size: int | None = None,
        once: Once | None = None,
    ) -> Reply:
        if not (mime.isascii() and mime.isprintable()):
            return WireError(400, "request.bad", f"{mime[:80]!r} is not a media type").reply()
        headers = {"content-type": mime.strip() or NO_TYPE}
        if size is not None:
            headers["content-length"] = str(size)
        send = partial(self._send, "POST", target, chunks, headers)
        return await send_through_outages(partial(self._try, "POST", target, send), chunks)

    async def download(self, target: str, byte_range: str = "") -> Reply:
        if not (byte_range.isascii() and byte_range.isprintable()):
            byte_range = ""  # as a server ignores any that it cannot read
        send = partial(self._fetch, target, byte_range.strip())
        return await send_through_outages(partial(self._try, "GET", target, send))

    async def _try(self, method: str, target: str, send: Callable[[], Awaitable[Reply]]) -> Reply:
        """Raises `Outage` if the request is worth sending again, and that is safe."""
        brief = True
        try:
            reply = await send()
        except httpx2.InvalidURL as error:
            return WireError(400, "request.bad", str(error)[:200]).reply()
        except httpx2.RequestError as error:
            cause = f"{self._http.base_url} did not answer: {str(error) or type(error).__name__}"
            reply = WireError(503, "server.unavailable", cause).reply()
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise Outage(reply, brief=True) from None  # nothing was sent
            brief = not isinstance(error, httpx2.ReadTimeout)
        if reply.status == 401 and refusal_in(reply).code == "auth.required":
            raise Outage(reply, brief=False)  # the server has no account booted yet
        if reply.status == 503 and may_repeat(method, target.partition("?")[0]):
            raise Outage(reply, brief=brief)
        return reply

    async def _send(
        self,
        method: str,
        target: str,
        body: bytes | AsyncIterable[bytes],
        headers: dict[str, str] | None = None,
    ) -> Reply:
        request = self._http.build_request(method, target, content=body, headers=headers)
        response = await self._http.send(request, stream=True)
        if response.headers.get("content-type", "").startswith("text/event-stream"):
            return Reply(response.status_code, frames=_frames(response))
        return Reply(response.status_code, await _whole(response))

    async def _fetch(self, target: str, byte_range: str) -> Reply:
        asked = {"accept-encoding": "identity"} | ({"range": byte_range} if byte_range else {})
        request = self._http.build_request("GET", target, headers=asked)
        response = await self._http.send(request, stream=True)
        given = {name.lower().decode("latin-1"): value for name, value in response.headers.raw}
        headers = {name: given[name].decode("latin-1") for name in _FILE_HEADERS if name in given}
        if not response.is_success:
            size = {name: value for name, value in headers.items() if name == "content-range"}
            return Reply(response.status_code, await _whole(response), headers=size)
        chunks = _chunks(response)
        await anext(chunks)  # only a generator that has started cleans up when it is closed
        return Reply(response.status_code, chunks=chunks, headers=headers)


async def _whole(response: httpx2.Response) -> bytes:
    try:
        return await response.aread()
    finally:
        await response.aclose()


async def _chunks(response: httpx2.Response) -> AsyncGenerator[bytes, None]:
    try:
        yield b""
        async for chunk in response.aiter_bytes():
            yield chunk
    except httpx2.RequestError as error:
        cause = f"the file was cut short: {str(error) or type(error).__name__}"
        raise WireError(503, "server.unavailable", cause) from None
    finally:
        await response.aclose()


async def _frames(response: httpx2.Response) -> AsyncGenerator[Frame, None]:
    try:
        with suppress(httpx2.RequestError):  # a cut stream ends like any other
            async for event in httpx2.EventSource(response, max_event_size=None):
                yield Frame(event.event, event.data.encode())
    finally:
        await response.aclose()
