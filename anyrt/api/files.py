"""Files over HTTP, in constant memory. Whatever a file holds, no browser runs it on our origin."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

import structlog
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from anyrt.api.http import ApiError, body_chunks, caller_left
from anyrt.protocol.wire import NO_TYPE, Reply, WireError
from anyrt.wire.client import Transport

# They are set here, so that they also cover what an `any` server sends.
_INERT = {
    "content-security-policy": "default-src 'none'; sandbox",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
# What a browser may want a file for. The console's policy trusts any script of its own origin.
_DESTINATIONS = ("empty", "document", "image", "audio", "video")
_FORM_TYPE = "application/x-www-form-urlencoded"  # what `curl --data-binary` calls any file

log = structlog.get_logger()


async def upload(transport: Transport, request: Request, target: str) -> Reply:
    mime, length = request.headers.get("content-type", ""), request.headers.get("content-length")
    if mime.lower().startswith("multipart/form-data"):
        raise ApiError(400, "send the file itself as the body, and not a multipart form")

    async def chunks() -> AsyncGenerator[bytes, None]:
        try:
            async for chunk in body_chunks(request.receive):
                yield chunk
        except ApiError as error:
            raise WireError(error.status, "request.bad", str(error)) from None

    async with aclosing(chunks()) as body:
        size = None if length is None else int(length)
        return await transport.upload(
            target, body, mime="" if mime == _FORM_TYPE else mime, size=size
        )


async def download(transport: Transport, request: Request, target: str) -> Reply:
    if request.headers.get("sec-fetch-dest", "empty") not in _DESTINATIONS:
        raise WireError(
            403, "request.forbidden", "a file cannot be a page's script, style or frame"
        )
    return await transport.download(target, request.headers.get("range", ""))


class FileReply(Response):
    """Reading stops when the caller leaves. If it fails, the connection is cut."""

    def __init__(
        self, status: int, headers: Mapping[str, str], chunks: AsyncGenerator[bytes, None]
    ) -> None:
        self._chunks, self.status_code = chunks, status
        _, mark, name = headers.get("content-disposition", "").partition(";")
        saved = {"content-disposition": f"attachment{mark}{name}"}
        self.init_headers({"content-type": NO_TYPE, **headers, **saved, **_INERT})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._chunks) as chunks, asyncio.TaskGroup() as group:
            watching = group.create_task(caller_left(receive))
            relaying = group.create_task(self._relay(chunks, scope, send))
            await asyncio.wait([watching, relaying], return_when=asyncio.FIRST_COMPLETED)
            watching.cancel()
            relaying.cancel()

    async def _relay(self, chunks: AsyncGenerator[bytes, None], scope: Scope, send: Send) -> None:
        start = {"type": "http.response.start", "status": self.status_code}
        await send(start | {"headers": self.raw_headers})
        try:
            if scope["method"] != "HEAD":
                async for chunk in chunks:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
        except WireError as error:
            log.warning("file.cut_short", path=scope["path"], error=str(error))
