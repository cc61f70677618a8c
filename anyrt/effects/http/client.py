"""Requests to any server but the store. Slow to import.

This sits below httpx2's client on purpose: at this level there is no lasting cookie jar, no proxy
or netrc from the environment, and no redirect that we did not check.
"""

import asyncio
import socket
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, closing
from functools import partial

import httpcore2
import httpx2

from anyrt.agent_space.places import Place
from anyrt.effects.base import CutShort, EffectError, Listener, Scope
from anyrt.effects.http.bodies import CHUNK_BYTES, MemoryBudget, Spool
from anyrt.effects.http.connections import Connector, Pools
from anyrt.effects.http.credentials import Credentials, place_of
from anyrt.effects.http.headers import GUEST_MARK
from anyrt.effects.http.mask import KnownSecret, Mask
from anyrt.effects.http.methods import SAFE
from anyrt.effects.http.placing import placed
from anyrt.effects.http.proxy import Proxy
from anyrt.effects.http.redirects import Cookies, as_call, next_hop
from anyrt.effects.http.rejection import KeyUse
from anyrt.effects.http.request import Options, Request, build_request, encode_body
from anyrt.effects.http.response import Response, to_output
from anyrt.effects.http.url import Url
from anyrt.protocol.values import Object
from anyrt.traces.records import Origin

MAX_RESPONSE_BYTES = 32 * 2**20
MAX_ARRIVING_BYTES = 16 * 2**20
CONNECT_S = 60.0  # however long a stream may then be silent
INLINE_BYTES = 2**17  # a larger reply is masked and decoded off the event loop

FAILURES = (
    httpcore2.NetworkError,
    httpcore2.ProtocolError,
    httpcore2.ProxyError,
    httpx2.DecodingError,
    OSError,
)
UNCONNECTED = (httpcore2.ConnectError, httpcore2.ProxyError, socket.gaierror)

MayFollow = Callable[[Request], Awaitable[bool]]


class _Resources:
    """Shared by the runs of one `Origin`. Only one of their large bodies at a time is in memory."""

    def __init__(self, pools: Pools) -> None:
        self.pools = pools
        self.budget = MemoryBudget(MAX_ARRIVING_BYTES)
        self.thread = ThreadPoolExecutor(1, "http")
        self.turn = asyncio.Lock()  # else the thread's results would pile up for the event loop


class WebClient:
    def __init__(self, connector: Connector, credentials: Credentials) -> None:
        self._connector = connector
        self._credentials = credentials
        tls = httpcore2.default_ssl_context()
        self._resources = defaultdict[Origin, _Resources](lambda: _Resources(Pools(tls, connector)))

    async def aclose(self) -> None:
        for shared in self._resources.values():
            shared.thread.shutdown(wait=False, cancel_futures=True)
            await shared.pools.aclose()

    async def check(self, url: Url, options: Options, scope: Scope) -> Place | None:
        """Raise what `send` would for the address or the key, so that nobody is asked in vain.

        Gives where the key would go.
        """
        self._connector.check_spelling(url)
        if credential := options.credential:
            return place_of(await self._credentials.secret_for(url, credential, scope), credential)
        return None

    async def send(
        self, method: str, url: Url, options: Options, scope: Scope, may_follow: MayFollow | None
    ) -> Object:
        shared, credential = self._resources[scope.origin], options.credential
        body, content_type = await encode_body(options, scope.blobs, shared.thread)
        with closing(body), ExitStack() as spools:
            request = build_request(method, url, options, body, content_type)
            await self._credentials.load(scope)
            for _ in range(2):
                spool = spools.enter_context(closing(Spool(scope.blobs.folder, shared.budget)))
                use = (
                    await self._credentials.attach(request, credential, scope)
                    if credential
                    else None
                )
                response = await self._fetch(request, use, shared.pools, spool, may_follow, scope)
                renewed = use and await self._credentials.observe(use, response, scope)
                # A server does nothing for a request that it answers with 401, but one that it
                # redirected may have been carried out.
                if not renewed or (response.history and method not in SAFE):
                    break
            force_text = bool(options.response or options.stream)
            output = partial(to_output, response, scope.blobs, force_text=force_text)
            if spool.size < INLINE_BYTES:
                return output()
            async with shared.turn:
                return await asyncio.get_running_loop().run_in_executor(shared.thread, output)

    async def _fetch(
        self,
        asked: Request,
        use: KeyUse | None,
        pools: Pools,
        spool: Spool,
        may_follow: MayFollow | None,
        scope: Scope,
    ) -> Response:
        """Send it, with the key if any; follow redirects, and read the last reply into `spool`."""
        request = asked
        program_sent = partial(_program_sent, asked, use.prefix if use else "")
        proxy, cookies, mask = None, None, Mask((), program_sent)
        history: list[Object] = []
        failure: type[EffectError] = CutShort
        try:
            async with asyncio.timeout(request.total_s):
                while True:
                    url = request.url
                    proxy = await self._connector.proxy_for(url)
                    known = self._credentials.known_at(url, use) | _known_to(proxy, url)
                    mask = Mask(known, program_sent)
                    whole = cookies.added_to(request) if cookies else request
                    sent = self._on_the_wire(placed(whole, use.place, use.value) if use else whole)
                    pool = pools.proxied if proxy else pools.direct
                    async with (
                        pools.turn_at(url),
                        aclosing(await pool.handle_async_request(sent)) as reply,
                    ):
                        if proxy and reply.status == 407:
                            raise httpcore2.ProxyError("407: it did not accept the login")
                        # Masked before a redirect or a cookie can carry an echo to another host.
                        headers = _masked_headers(reply, mask)
                        location = headers.get("location")
                        hop = next_hop(request, reply.status, location, has_credential=bool(use))
                        shown = dict(headers.items())
                        if hop is None:
                            hearing = scope.on_reply if reply.status == 200 else None
                            masked = partial(mask.data, about_request=False)
                            await _read(reply, url, spool, pools, hearing and hearing(masked))
                            return Response(reply.status, shown, url, spool, mask, history)
                    history.append({"status": reply.status, "headers": shown, "url": str(url)})
                    if "set-cookie" in headers:
                        cookies = cookies or Cookies()
                        cookies.keep(url, headers.get_list("set-cookie"))
                    if may_follow and not await may_follow(hop):
                        rest = as_call(cookies.added_to(hop) if cookies else hop)
                        return Response(reply.status, shown, url, spool, mask, history[:-1], rest)
                    request = hop
        except TimeoutError:
            cause = f"timed out: exceeded the total timeout of {request.total_s:g} s"
        except httpcore2.ConnectTimeout:
            cause, failure = "timed out while connecting", EffectError
        except httpcore2.TimeoutException:
            cause = f"timed out: idle for {request.idle_s:g} s" if request.idle_s else "timed out"
        except FAILURES as error:
            cause = mask.text(_cause(error))
            failure = EffectError if isinstance(error, UNCONNECTED) else CutShort
        way = f" through the proxy {proxy.url.authority}" if proxy else ""
        raise failure("URLError", f"{request.url.authority}{way}: {cause}"[:500])

    def _on_the_wire(self, request: Request) -> httpcore2.Request:
        url = request.url
        headers = {"host": url.authority, "accept-encoding": "gzip, deflate", **request.headers}
        if request.body.size or request.method in ("POST", "PUT", "PATCH"):
            headers["content-length"] = str(request.body.size)
        if self._connector.reach.may_be_private(url.port):
            headers[GUEST_MARK] = "1"
        idle_s = request.idle_s
        connect_s = idle_s and min(idle_s, CONNECT_S)
        return httpcore2.Request(
            request.method,
            httpcore2.URL(scheme=url.scheme, host=url.host, port=url.own_port, target=url.target),
            headers=[(name.encode(), value.encode()) for name, value in headers.items()],
            content=request.body.content(),
            extensions={"timeout": {"connect": connect_s, "read": idle_s, "write": idle_s}},
        )


def _program_sent(request: Request, prefix: str) -> bytes:
    head = "\n".join([str(request.url), *request.headers, *request.headers.values(), prefix])
    return b"\n".join([head.encode(), request.body.read()])


def _known_to(proxy: Proxy | None, url: Url) -> set[KnownSecret]:
    """Without TLS a reply may be the proxy's own error page, which may quote the request."""
    if proxy and proxy.login and url.scheme == "http":
        return {KnownSecret(proxy.login, "proxy-authorization", "Basic ")}
    return set()


def _masked_headers(reply: httpcore2.Response, mask: Mask) -> httpx2.Headers:
    block = mask.data(b"\n".join(map(b": ".join, reply.headers)), about_request=True)
    lines = (line.partition(": ") for line in block.decode(errors="replace").split("\n") if line)
    return httpx2.Headers([(name, value) for name, _, value in lines], encoding="utf-8")


def _chunks(reply: httpcore2.Response) -> AsyncGenerator[bytes, None]:
    """httpx2 decompresses a megabyte at a time, so a zip bomb is stopped at the cap."""
    chunks = reply.aiter_stream()
    if any(name.lower() == b"content-encoding" for name, _ in reply.headers):
        return httpx2.Response(reply.status, headers=reply.headers, content=chunks).aiter_bytes()
    return chunks


async def _read(
    reply: httpcore2.Response, url: Url, spool: Spool, pools: Pools, listener: Listener | None
) -> None:
    with ExitStack() as large:
        async with aclosing(_chunks(reply)) as chunks:
            async for chunk in chunks:
                size = spool.size + len(chunk)
                if size > MAX_RESPONSE_BYTES:
                    raise CutShort(
                        "too_large",
                        f"the reply from {url.authority} exceeds {MAX_RESPONSE_BYTES} bytes; "
                        "ask for less, for instance with a Range header",
                    )
                if spool.size <= CHUNK_BYTES < size:
                    large.enter_context(pools.downloading(reply))
                spool.write(chunk)
                if listener:
                    listener(chunk)


def _cause(error: BaseException) -> str:
    """The innermost text: the wrappers around a socket error often have none, or a vague one."""
    text = ""
    cause: BaseException | None = error
    while cause is not None:
        text = str(cause) or text
        cause = cause.__cause__
    return text or "the connection was lost"
