"""Connections: direct, to an address that was checked, or through the proxy. Slow to import."""

import asyncio
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from ipaddress import ip_address
from ssl import SSLContext
from weakref import WeakValueDictionary

import httpcore2

from anyrt.agent_space.hosts import Address, authority, literal
from anyrt.effects.base import EffectError
from anyrt.effects.http.addresses import Reach, same_machine
from anyrt.effects.http.proxy import Proxy, is_for_proxy
from anyrt.effects.http.url import Url

MAX_CONNECTIONS = 256
MAX_PER_SERVER = 128
MAX_IDLE_CONNECTIONS = 32
UNCAPPED_DOWNLOADS = 4
CAPPED_BUFFER_BYTES = 96 * 2**10  # Linux doubles it
KEEPALIVE_S = 30.0
NEXT_ADDRESS_S = 5.0  # how long one address of several may take to accept
# Behind a proxy, a name server may never answer for outside names.
LOOKUP_S = 3.0
LOOKUP_KEPT_S = 60.0
MAX_LOOKUPS_KEPT = 1024


class Pools:
    """The connections of all runs of one `Origin`, so that jobs cannot hold up a chat."""

    def __init__(self, tls: SSLContext, connector: "Connector") -> None:
        pool = partial(
            httpcore2.AsyncConnectionPool,
            ssl_context=tls,
            max_connections=MAX_CONNECTIONS,
            max_keepalive_connections=MAX_IDLE_CONNECTIONS,
            keepalive_expiry=KEEPALIVE_S,
        )
        self.direct = self.proxied = pool(network_backend=connector)
        if proxy := connector.proxy:
            login = [("proxy-authorization", f"Basic {proxy.login}")] if proxy.login else []
            proxy_tls = tls if proxy.url.scheme == "https" else None
            self.proxied = pool(proxy=httpcore2.Proxy(str(proxy.url), None, login, proxy_tls))
        self._downloads = 0
        self._turns: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()

    def turn_at(self, url: Url) -> asyncio.Semaphore:
        """One server that hangs cannot take all the connections."""
        return self._turns.setdefault(url.origin, asyncio.Semaphore(MAX_PER_SERVER))

    @contextmanager
    def downloading(self, reply: httpcore2.Response) -> Iterator[None]:
        """The event loop takes in all that a socket has, which is megabytes unless it is capped."""
        self._downloads += 1
        try:
            if self._downloads > UNCAPPED_DOWNLOADS:
                sock = reply.extensions["network_stream"].get_extra_info("socket")
                with suppress(OSError):  # it is closed already
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, CAPPED_BUFFER_BYTES)
            yield
        finally:
            self._downloads -= 1

    async def aclose(self) -> None:
        await self.direct.aclose()
        await self.proxied.aclose()


class Connector(httpcore2.AsyncNetworkBackend):
    """Resolves a name once and connects to the very address that it checked."""

    def __init__(self, reach: Reach, store: Url | None, proxy: Proxy | None) -> None:
        self.proxy = proxy
        self.reach = reach
        self._store = store
        self._backend = httpcore2.AnyIOBackend()
        self._lookups: dict[str, tuple[float, list[Address]]] = {}

    def check_spelling(self, url: Url) -> None:
        """Refuse what is out of reach by its spelling alone, with no lookup."""
        address = literal("127.0.0.1" if url.host == "localhost" else url.host)
        if address and not self.reach.permits(url.host, url.port, address):
            raise _not_public(url.host, url.port)

    async def proxy_for(self, url: Url) -> Proxy | None:
        if not self.proxy or (url.host, url.port) in self.reach.allowed:
            return None
        addresses = await self._known_here(url.host)
        if not is_for_proxy(url.host, addresses):
            return None
        await self._refuse_store(url.host, url.port, addresses)
        return self.proxy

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
            with suppress(httpcore2.ConnectError, httpcore2.ConnectTimeout):
                return await self._backend.connect_tcp(str(address), port, NEXT_ADDRESS_S)
        return await self._backend.connect_tcp(str(last), port, timeout)

    async def _permitted(self, host: str, port: int) -> list[Address]:
        addresses = await _resolve(host)
        await self._refuse_store(host, port, addresses)
        permitted = [address for address in addresses if self.reach.permits(host, port, address)]
        if not permitted:
            raise _not_public(host, port)
        return permitted

    async def _refuse_store(self, host: str, port: int, addresses: list[Address]) -> None:
        """An `any` server ignores `GUEST_MARK`, so no other name or redirect may reach it."""
        if self._store and port == self._store.port:
            store = await _resolve(self._store.host)
            if any(same_machine(address, store) for address in addresses):
                name = authority(host, port)
                raise EffectError("forbidden", f"{name} is the store: reach it at any.base_url")

    async def _known_here(self, host: str) -> list[Address]:
        until, addresses = self._lookups.get(host, (0.0, []))
        if until < time.monotonic():
            try:
                async with asyncio.timeout(LOOKUP_S):
                    addresses = await _resolve(host)
            except OSError:
                addresses = []
            if len(self._lookups) >= MAX_LOOKUPS_KEPT:
                self._lookups.clear()
            self._lookups[host] = time.monotonic() + LOOKUP_KEPT_S, addresses
        return addresses


def _not_public(host: str, port: int) -> EffectError:
    name = authority(host, port)
    mend = f'to let programs reach it, add "{name}" to http.allow in anybao.toml'
    return EffectError("forbidden", f"{name} is not a public address; {mend}")


async def _resolve(host: str) -> list[Address]:
    if address := literal(host):
        return [address]
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(info[4][0]) for info in found))
