"""Requests on the wire, over one pool of connections.

This sits below httpx2's client on purpose: at this level there is no cookie jar, no proxy or
netrc from the environment, and no redirect that we did not check. Slow to import.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing
from ipaddress import ip_address

import httpcore2
import httpx2

from anyrt import __version__
from anyrt.effects.base import EffectError
from anyrt.effects.http.addresses import Address, Reach, literal, same_machine
from anyrt.effects.http.mask import Mask
from anyrt.effects.http.redirects import next_hop
from anyrt.effects.http.request import GUEST_MARK, Request
from anyrt.effects.http.response import Response
from anyrt.effects.http.url import Url
from anyrt.spaces.hosts import authority

MAX_RESPONSE_BYTES = 32 * 2**20
MAX_CONNECTIONS = 256
MAX_IDLE_CONNECTIONS = 64
KEEPALIVE_S = 30.0
NEXT_ADDRESS_S = 5.0  # how long one address of several may take to accept

FAILURES = (
    httpcore2.NetworkError,
    httpcore2.ProtocolError,
    httpcore2.TimeoutException,
    httpx2.DecodingError,
    OSError,
)


class Network:
    def __init__(self, reach: Reach, store: Url | None) -> None:
        self._reach = reach
        self._pool = httpcore2.AsyncConnectionPool(
            ssl_context=httpcore2.default_ssl_context(),
            max_connections=MAX_CONNECTIONS,
            max_keepalive_connections=MAX_IDLE_CONNECTIONS,
            keepalive_expiry=KEEPALIVE_S,
            network_backend=_CheckedBackend(reach, store),
        )

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def fetch(self, request: Request, mask: Mask, *, has_credential: bool) -> Response:
        """Send `request`, follow its redirects and read the last reply whole."""
        try:
            async with asyncio.timeout(request.total_s):
                while True:
                    outcome = await self._exchange(request, mask, has_credential)
                    if isinstance(outcome, Response):
                        return outcome
                    request = outcome
        except TimeoutError:
            cause = f"timed out: exceeded the total timeout of {request.total_s:g} s"
        except httpcore2.TimeoutException:
            cause = "timed out"
            if request.idle_s:
                cause += f": idle for {request.idle_s:g} s"
        except FAILURES as error:
            cause = _cause(error)
        raise EffectError("URLError", mask.text(f"{request.url.authority}: {cause}")[:500])

    async def _exchange(
        self, request: Request, mask: Mask, has_credential: bool
    ) -> Response | Request:
        reply = await self._pool.handle_async_request(self._on_the_wire(request))
        try:
            # Masked before a redirect is followed, which would carry an echo to another host.
            headers = _headers(reply.headers, mask)
            location = headers.get("location")
            hop = next_hop(request, reply.status, location, has_credential=has_credential)
            return hop or Response(reply.status, headers, request.url, await _read(reply, request))
        finally:
            await reply.aclose()

    def _on_the_wire(self, request: Request) -> httpcore2.Request:
        url = request.url
        headers = {
            "host": url.authority,
            "accept": "*/*",
            "accept-encoding": "gzip, deflate",
            "user-agent": f"anyrt/{__version__}",
            **request.headers,
        }
        if request.body or request.method in ("POST", "PUT", "PATCH"):
            headers["content-length"] = str(len(request.body))
        if self._reach.may_be_private(url.port):
            headers[GUEST_MARK] = "1"
        return httpcore2.Request(
            request.method,
            httpcore2.URL(scheme=url.scheme, host=url.host, port=url.port, target=url.target),
            headers=[(name.encode(), value.encode()) for name, value in headers.items()],
            content=request.body,
            extensions={"timeout": dict.fromkeys(("connect", "read", "write"), request.idle_s)},
        )


def _headers(pairs: Iterable[tuple[bytes, bytes]], mask: Mask) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in pairs:
        name = mask.data(raw_name).decode().lower()
        value = mask.data(raw_value).decode(errors="replace")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


class _Stream(httpx2.AsyncByteStream):
    def __init__(self, reply: httpcore2.Response) -> None:
        self._reply = reply

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._reply.aiter_stream()


async def _read(reply: httpcore2.Response, request: Request) -> bytes:
    """httpx2 decompresses a megabyte at a time, so a bomb is stopped at the cap."""
    decoded = httpx2.Response(reply.status, headers=reply.headers, stream=_Stream(reply))
    parts: list[bytes] = []
    size = 0
    async with aclosing(decoded.aiter_bytes()) as chunks:
        async for chunk in chunks:
            size += len(chunk)
            if size > MAX_RESPONSE_BYTES:
                raise EffectError(
                    "too_large",
                    f"the reply from {request.url.authority} exceeds {MAX_RESPONSE_BYTES} bytes; "
                    "ask for less, for instance with a Range header",
                )
            parts.append(chunk)
    return b"".join(parts)


def _cause(error: BaseException) -> str:
    """The innermost text: the wrappers around a socket error often have none, or a vague one."""
    text = ""
    cause: BaseException | None = error
    while cause is not None:
        text = str(cause) or text
        cause = cause.__cause__
    return text or "the connection was lost"


class _CheckedBackend(httpcore2.AsyncNetworkBackend):
    """Resolves a name once and connects to the very address that it checked."""

    def __init__(self, reach: Reach, store: Url | None) -> None:
        self._reach = reach
        self._store = store
        self._backend = httpcore2.AnyIOBackend()

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore2.SOCKET_OPTION] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        *others, last = await self._permitted(host, port)
        for address in others:
            try:
                return await self._backend.connect_tcp(str(address), port, NEXT_ADDRESS_S)
            except (httpcore2.ConnectError, httpcore2.ConnectTimeout):
                continue
        return await self._backend.connect_tcp(str(last), port, timeout)

    async def _permitted(self, host: str, port: int) -> list[Address]:
        addresses = await _resolve(host)
        name = authority(host, port)
        # A real `any` server ignores the mark, so no other name or redirect may lead to it.
        if self._store and port == self._store.port:
            store = await _resolve(self._store.host)
            if any(same_machine(address, store) for address in addresses):
                raise EffectError("forbidden", f"{name} is the store: reach it at any.base_url")
        permitted = [address for address in addresses if self._reach.permits(host, port, address)]
        if not permitted:
            raise EffectError(
                "forbidden",
                f'{name} is not a public address; to let programs reach it, add "{name}" '
                "to http.allow in anybao.toml",
            )
        return permitted


async def _resolve(host: str) -> list[Address]:
    if address := literal(host):
        return [address]
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(info[4][0]) for info in found))
