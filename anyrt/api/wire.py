"""The store's HTTP face: each request goes to the transport as it came."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from anyrt.api.http import ApiError, EventStream, read_body
from anyrt.protocol.wire import MAX_BODY_BYTES, WireError
from anyrt.spaces.client import Transport


class WireFace:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        target = (scope["raw_path"] + b"?" + scope["query_string"]).decode("latin-1").rstrip("?")
        try:
            body = await read_body(Request(scope, receive), MAX_BODY_BYTES)
        except ApiError as error:
            code = "request.too_large" if error.status == 413 else "request.bad"
            reply = WireError(error.status, code, str(error)).reply()
        else:
            reply = await self._transport.request(scope["method"], target, body)
        if reply.frames is None:
            await Response(reply.body, reply.status, media_type="application/json")(
                scope, receive, send
            )
        else:
            await EventStream(reply.frames)(scope, receive, send)
