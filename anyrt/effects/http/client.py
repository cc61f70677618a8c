"""Requests to any server but the store. Imported on first use."""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from anyrt.effects.base import Scope
from anyrt.effects.http.bodies import MemoryBudget, Spool
from anyrt.effects.http.credentials import Credentials
from anyrt.effects.http.mask import KnownSecret
from anyrt.effects.http.network import Network
from anyrt.effects.http.rejection import KeyUse
from anyrt.effects.http.request import Options, Request, build_request, encode_body
from anyrt.effects.http.response import Response, to_output
from anyrt.effects.http.url import Url
from anyrt.protocol.values import Object
from anyrt.traces.records import Origin

MAX_ARRIVING_BYTES = 16 * 2**20
INLINE_BYTES = 2**17  # a larger reply is masked and decoded off the event loop


class _Buffers:
    """Shared by the runs of one `Origin`, so that only one large body at a time is in memory."""

    def __init__(self) -> None:
        self.budget = MemoryBudget(MAX_ARRIVING_BYTES)
        self.thread = ThreadPoolExecutor(1, "http")
        self.turn = asyncio.Lock()  # else the thread's results would pile up for the event loop


class WebClient:
    def __init__(self, network: Network, credentials: Credentials) -> None:
        self._network = network
        self._credentials = credentials
        self._buffers: defaultdict[Origin, _Buffers] = defaultdict(_Buffers)

    async def aclose(self) -> None:
        await self._network.aclose()
        for buffers in self._buffers.values():
            buffers.thread.shutdown(wait=False, cancel_futures=True)

    async def send(self, method: str, url: Url, options: Options, scope: Scope) -> Object:
        buffers = self._buffers[scope.origin]
        body, content_type = await encode_body(options, scope.blobs, buffers.thread)
        with closing(body), closing(Spool(scope.blobs.folder, buffers.budget)) as spool:
            request = build_request(method, url, options, body, content_type)
            response = await self._fetch(request, options, scope, spool)
            force_text = bool(options.response or options.stream)
            output = partial(to_output, response, scope.blobs, force_text=force_text)
            if spool.size < INLINE_BYTES:
                return output()
            async with buffers.turn:
                return await asyncio.get_running_loop().run_in_executor(buffers.thread, output)

    async def _fetch(
        self, request: Request, options: Options, scope: Scope, spool: Spool
    ) -> Response:
        credentials, credential = self._credentials, options.credential
        await credentials.load(scope)
        fetch = partial(self._network.fetch, origin=scope.origin, spool=spool)
        own = partial(_program_sent, request, credential.prefix if credential else None)
        if credential is None:
            return await fetch(request, credentials.known_at, own, has_credential=False)
        request, secret, known = await credentials.attach(request, credential, scope)

        def known_at(url: Url) -> set[KnownSecret]:
            # Another request may meanwhile have put the key in another header.
            return credentials.known_at(url) | {known}

        response = await fetch(request, known_at, own, has_credential=True)
        await credentials.observe(secret, KeyUse(credential, request), response, scope)
        return response


def _program_sent(request: Request, prefix: str | None) -> bytes:
    head = "\n".join([str(request.url), *request.headers, *request.headers.values(), prefix or ""])
    return b"\n".join([head.encode(), request.body.read()])
