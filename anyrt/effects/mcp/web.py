"""HTTP to a server, under the same address rules as any request. Slow to import."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from functools import cache

import httpcore2
import httpx2

from anyrt.agent_space.hosts import literal
from anyrt.effects.base import EffectError
from anyrt.effects.http.addresses import Reach
from anyrt.effects.http.client import CONNECT_S, FAILURES, MAX_RESPONSE_BYTES
from anyrt.effects.http.connections import Connector, Pools
from anyrt.effects.http.headers import GUEST_MARK
from anyrt.effects.http.proxy import is_for_proxy, parse_proxy
from anyrt.effects.http.url import Url, parse_url
from anyrt.effects.mcp.servers import Server
from anyrt.settings.model import Http

_tls = cache(httpcore2.default_ssl_context)


def connector_for(server: Server, http: Http, store_url: Url | None) -> Connector:
    """The operator's entry opens its own address, for this server alone."""
    url = parse_url(server.entry.url)
    own = [f"{url.authority}:{url.port}" if url.own_port is None else url.authority]
    address = literal(url.host)
    is_proxied = http.proxy and is_for_proxy(url.host, [address] if address else [])
    reach = Reach.parse([*http.allow, *(own if server.in_file and not is_proxied else ())])
    return Connector(reach, store_url, parse_proxy(http.proxy))


def http_client(connector: Connector) -> httpx2.AsyncClient:
    timeout = httpx2.Timeout(None, connect=CONNECT_S)  # each call has a limit of its own
    return httpx2.AsyncClient(transport=_Transport(connector), timeout=timeout, trust_env=False)


@contextmanager
def _as_request_error() -> Iterator[None]:
    """The SDK fails one request for these, and keeps the cause."""
    try:
        yield
    except (*FAILURES, httpcore2.TimeoutException, EffectError) as error:
        raise httpx2.TransportError(str(error)) from error


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, connector: Connector) -> None:
        self._connector, self._pools = connector, Pools(_tls(), connector)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        with _as_request_error():
            url = parse_url(str(request.url))
            request.headers["accept-encoding"] = "identity"  # so that the cap is of what is kept
            if self._connector.reach.may_be_private(url.port):
                request.headers[GUEST_MARK] = "1"
            is_proxied = await self._connector.proxy_for(url)
            pool = self._pools.proxied if is_proxied else self._pools.direct
            sent = httpcore2.Request(
                request.method,
                httpcore2.URL(
                    scheme=url.scheme, host=url.host, port=url.own_port, target=url.target
                ),
                headers=request.headers.raw,
                content=await request.aread(),
                extensions={"timeout": request.extensions["timeout"]},
            )
            reply = await pool.handle_async_request(sent)
        headers = [pair for pair in reply.headers if pair[0].lower() != b"content-encoding"]
        response = httpx2.Response(reply.status, headers=headers)
        # A stream of events may last for days, and the SDK bounds each event.
        is_events = response.headers.get("content-type", "").startswith("text/event-stream")
        body = _Body(reply, is_bounded=not (is_events and response.status_code == 200))
        return httpx2.Response(reply.status, headers=headers, stream=body)

    async def aclose(self) -> None:
        await self._pools.aclose()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, reply: httpcore2.Response, *, is_bounded: bool) -> None:
        self._reply, self._is_bounded = reply, is_bounded

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        with _as_request_error():
            async with aclosing(self._reply.aiter_stream()) as chunks:
                async for chunk in chunks:
                    size += len(chunk)
                    if self._is_bounded and size > MAX_RESPONSE_BYTES:
                        raise EffectError("too_large", f"it sent over {MAX_RESPONSE_BYTES} bytes")
                    yield chunk

    async def aclose(self) -> None:
        await self._reply.aclose()
