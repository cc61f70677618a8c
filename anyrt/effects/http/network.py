"""Requests on the wire.

This sits below httpx2's client on purpose: at this level there is no lasting cookie jar, no proxy
or netrc from the environment, and no redirect that we did not check. Slow to import.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import ExitStack, aclosing

import httpcore2
import httpx2

from anyrt.effects.base import EffectError
from anyrt.effects.http.addresses import Reach
from anyrt.effects.http.bodies import CHUNK_BYTES, Spool
from anyrt.effects.http.connections import Connector, Pools
from anyrt.effects.http.cookies import Cookies
from anyrt.effects.http.headers import GUEST_MARK
from anyrt.effects.http.mask import KnownSecret, Mask
from anyrt.effects.http.proxy import Proxy
from anyrt.effects.http.redirects import next_hop
from anyrt.effects.http.request import Request
from anyrt.effects.http.response import Response
from anyrt.effects.http.url import DEFAULT_PORTS, Url
from anyrt.traces.records import Origin

MAX_RESPONSE_BYTES = 32 * 2**20

FAILURES = (
    httpcore2.NetworkError,
    httpcore2.ProtocolError,
    httpcore2.ProxyError,
    httpcore2.TimeoutException,
    httpx2.DecodingError,
    OSError,
)


class Network:
    def __init__(self, reach: Reach, store: Url | None, proxy: Proxy | None) -> None:
        self._reach = reach
        self._connector = connector = Connector(reach, store, proxy)
        tls = httpcore2.default_ssl_context()
        self._pools: defaultdict[Origin, Pools] = defaultdict(lambda: Pools(tls, connector))

    async def aclose(self) -> None:
        for pools in self._pools.values():
            await pools.aclose()

    async def fetch(
        self,
        request: Request,
        known_at: Callable[[Url], set[KnownSecret]],
        program_sent: Callable[[], bytes],
        *,
        origin: Origin,
        spool: Spool,
        has_credential: bool,
    ) -> Response:
        """Send `request`, follow its redirects and read the last reply into `spool`."""
        pools, cookies = self._pools[origin], None
        proxy, mask = None, Mask((), program_sent)
        try:
            async with asyncio.timeout(request.total_s):
                while True:
                    url = request.url
                    proxy = await self._connector.proxy_for(url)
                    mask = Mask(known_at(url) | _known_to(proxy, url), program_sent)
                    sent = self._on_the_wire(cookies.added_to(request) if cookies else request)
                    pool = pools.proxied if proxy else pools.direct
                    async with (
                        pools.turn_at(url),
                        aclosing(await pool.handle_async_request(sent)) as reply,
                    ):
                        if proxy and reply.status == 407:
                            raise httpcore2.ProxyError("407: it did not accept the login")
                        # Masked before a redirect or a cookie can carry an echo to another host.
                        lines = _header_lines(reply.headers, mask)
                        headers = _joined(lines)
                        location = headers.get("location")
                        hop = next_hop(request, reply.status, location, has_credential)
                        if hop is None:
                            await _read(reply, url, spool, pools)
                            return Response(reply.status, headers, url, spool, mask)
                    if "set-cookie" in headers:
                        cookies = cookies or Cookies()
                        cookies.keep(url, (text for name, text in lines if name == "set-cookie"))
                    request = hop
        except TimeoutError:
            cause = f"timed out: exceeded the total timeout of {request.total_s:g} s"
        except httpcore2.TimeoutException:
            cause = "timed out"
            if request.idle_s:
                cause += f": idle for {request.idle_s:g} s"
        except FAILURES as error:
            cause = mask.text(_cause(error))
        way = f" through the proxy {proxy.url.authority}" if proxy else ""
        raise EffectError("URLError", f"{request.url.authority}{way}: {cause}"[:500])

    def _on_the_wire(self, request: Request) -> httpcore2.Request:
        url = request.url
        headers = {"host": url.authority, "accept-encoding": "gzip, deflate", **request.headers}
        if request.body.size or request.method in ("POST", "PUT", "PATCH"):
            headers["content-length"] = str(request.body.size)
        if self._reach.may_be_private(url.port):
            headers[GUEST_MARK] = "1"
        port = None if url.port == DEFAULT_PORTS[url.scheme] else url.port
        return httpcore2.Request(
            request.method,
            httpcore2.URL(scheme=url.scheme, host=url.host, port=port, target=url.target),
            headers=[(name.encode(), value.encode()) for name, value in headers.items()],
            content=request.body.content(),
            extensions={"timeout": dict.fromkeys(("connect", "read", "write"), request.idle_s)},
        )


def _known_to(proxy: Proxy | None, url: Url) -> set[KnownSecret]:
    """Without TLS a reply may be the proxy's own error page, which may quote the request."""
    if proxy and proxy.login and url.scheme == "http":
        return {KnownSecret(proxy.login, "proxy-authorization", "Basic ")}
    return set()


def _header_lines(pairs: Iterable[tuple[bytes, bytes]], mask: Mask) -> list[tuple[str, str]]:
    block = mask.data(b"\n".join(map(b": ".join, pairs)), about_request=True)
    lines = (line.partition(": ") for line in block.decode(errors="replace").split("\n") if line)
    return [(name.lower(), value) for name, _, value in lines]


def _joined(lines: Iterable[tuple[str, str]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in lines:
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


class _Stream(httpx2.AsyncByteStream):
    def __init__(self, reply: httpcore2.Response) -> None:
        self._reply = reply

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._reply.aiter_stream()


def _chunks(reply: httpcore2.Response) -> AsyncGenerator[bytes, None]:
    """httpx2 decompresses a megabyte at a time, so a zip bomb is stopped at the cap."""
    if any(name.lower() == b"content-encoding" for name, _ in reply.headers):
        return httpx2.Response(
            reply.status, headers=reply.headers, stream=_Stream(reply)
        ).aiter_bytes()
    return reply.aiter_stream()


async def _read(reply: httpcore2.Response, url: Url, spool: Spool, pools: Pools) -> None:
    with ExitStack() as large:
        async with aclosing(_chunks(reply)) as chunks:
            async for chunk in chunks:
                size = spool.size + len(chunk)
                if size > MAX_RESPONSE_BYTES:
                    raise EffectError(
                        "too_large",
                        f"the reply from {url.authority} exceeds {MAX_RESPONSE_BYTES} bytes; "
                        "ask for less, for instance with a Range header",
                    )
                if spool.size <= CHUNK_BYTES < size:
                    large.enter_context(pools.downloading(reply))
                spool.write(chunk)


def _cause(error: BaseException) -> str:
    """The innermost text: the wrappers around a socket error often have none, or a vague one."""
    text = ""
    cause: BaseException | None = error
    while cause is not None:
        text = str(cause) or text
        cause = cause.__cause__
    return text or "the connection was lost"
