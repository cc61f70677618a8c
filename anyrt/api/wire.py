"""The store's routes over HTTP. Requests are passed on as they came, except about secrets."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from anyrt.api import files, secret_values
from anyrt.api.http import ApiError, EventStream, read_body
from anyrt.protocol.wire import MAX_BODY_BYTES, Frame, Reply, WireError, is_download, is_upload
from anyrt.wire.client import Transport

_REFUSALS = {413: (413, "request.too_large"), 429: (503, "server.unavailable")}
_BROWSER_HEADERS = (b"origin", b"sec-fetch-site")  # a page can neither set nor remove them


class WireApp:
    """With `gives_secrets`, a caller that is no browser may read them, as another daemon must."""

    def __init__(self, transport: Transport, *, gives_secrets: bool = False) -> None:
        self._transport = transport
        self._gives_secrets = gives_secrets

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        target = (scope["raw_path"] + b"?" + scope["query_string"]).decode("latin-1").rstrip("?")
        try:
            if is_upload(request.method, target):
                reply = await files.upload(self._transport, request, target)
            elif is_download(request.method, target):
                reply = await files.download(self._transport, request, target)
            else:
                reply = await self._answer(scope, target, await read_body(request, MAX_BODY_BYTES))
        except ApiError as error:
            status, code = _REFUSALS.get(error.status, (error.status, "request.bad"))
            reply = WireError(status, code, str(error)).reply()
        except WireError as error:
            reply = error.reply()
        if reply.chunks:
            response: Response = files.FileReply(reply.status, reply.headers or {}, reply.chunks)
        elif reply.frames:
            response = EventStream(reply.frames)
        else:
            response = Response(
                reply.body, reply.status, reply.headers, media_type="application/json"
            )
        await response(scope, receive, send)

    async def _answer(self, scope: Scope, target: str, body: bytes) -> Reply:
        withheld = False
        if not self._gives_secrets or any(name in _BROWSER_HEADERS for name, _ in scope["headers"]):
            body, withheld = secret_values.screen(scope["path"], body)
        key = next((value for name, value in scope["headers"] if name == b"idempotency-key"), None)
        once = key and f"caller {scope['method']} {target} {key.decode('latin-1')}"
        reply = await self._transport.request(scope["method"], target, body, once=once or None)
        if not withheld:
            return reply
        frames = reply.frames and _withheld(reply.frames)
        return Reply(reply.status, secret_values.withhold(reply.body), frames)


async def _withheld(frames: AsyncGenerator[Frame, None]) -> AsyncGenerator[Frame, None]:
    async with aclosing(frames):
        async for frame in frames:
            yield Frame(frame.event, secret_values.withhold(frame.data))
