"""Read request bodies and write replies, within limits that both ports share."""

import asyncio
import codecs
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, encode
from anyrt.protocol.wire import Frame, WireError

MAX_HELD_BYTES = 64 * 2**20  # of all request bodies, on both ports; and as much of replies
_LARGE_REPLY_BYTES = 2**20
_UNCOUNTED_BYTES = 64 * 2**10  # a connection's own buffer holds as much
BODY_IDLE_S = 30
KEEPALIVE_S = 25


class ApiError(AnyrtError):
    """Answered as `{"error": "<text>"}`. Any other `AnyrtError` is a 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _ByteBudget:
    """The bytes that all requests hold. A request's bytes count until its task ends."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._sizes: dict[object, int] = {}
        self._total = 0

    def count(self, size: int) -> None:
        """The current request holds this much by now. Raises `ApiError` if there is no room."""
        task = asyncio.current_task()
        assert task
        if task not in self._sizes:
            task.add_done_callback(self.release)
        self.release(task)
        if self._total and self._total + size > MAX_HELD_BYTES:
            most = MAX_HELD_BYTES >> 20
            raise ApiError(429, f"{self._what} may hold {most} MiB together; try again shortly")
        self._sizes[task] = size
        self._total += size

    def release(self, task: object) -> None:
        self._total -= self._sizes.pop(task, 0)


_bodies = _ByteBudget("the bodies of unanswered requests")
_replies = _ByteBudget("the replies that are being read")


class _LargeReply(Response):
    """Counts against the budget until it is read. Only a GET, which changed nothing, is refused."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "GET":
            _replies.count(len(self.body))
        start = {"type": "http.response.start", "status": self.status_code}
        await send(start | {"headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        await send({"type": "http.response.body"})  # waits until the reader has taken the rest


def json_reply(
    value: Json, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    body = encode(value)
    kind = _LargeReply if len(body) > _LARGE_REPLY_BYTES else Response
    return kind(body, status, headers, media_type="application/json")


def error_reply(path: str, error: WireError, headers: Mapping[str, str] | None = None) -> Response:
    """A refusal in the shape that callers of `path` expect: the wire's, or the control API's."""
    if path.startswith("/v1/"):
        return Response(error.reply().body, error.status, headers, media_type="application/json")
    return json_reply({"error": error.message}, error.status, headers)


def release_body() -> None:
    """Stop counting the current request's body, when what was made of it is bounded elsewhere."""
    _bodies.release(asyncio.current_task())


async def body_chunks(receive: Receive) -> AsyncGenerator[bytes, None]:
    while True:
        try:
            async with asyncio.timeout(BODY_IDLE_S):
                message = await receive()
        except TimeoutError:
            raise ApiError(408, f"no part of the body came for {BODY_IDLE_S} s") from None
        if message["type"] == "http.disconnect":
            raise ApiError(400, "the caller left before sending the whole body")
        yield message.get("body", b"")
        if not message.get("more_body"):
            return


async def read_body(request: Request, limit: int) -> bytes:
    too_large = f"the body is over the limit of {limit:,} bytes"
    if int(request.headers.get("content-length", 0)) > limit:
        raise ApiError(413, too_large)
    body = bytearray()
    async with aclosing(body_chunks(request.receive)) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > limit:
                raise ApiError(413, too_large)
            if len(body) > _UNCOUNTED_BYTES:
                _bodies.count(len(body))
    return bytes(body).removeprefix(codecs.BOM_UTF8)


async def caller_left(receive: Receive) -> None:
    """Wait until the connection is lost, or the reply is complete."""
    while (await receive())["type"] != "http.disconnect":
        pass


class EventStream(Response):
    """Server-sent events with keepalives; `frames` is closed as soon as the caller leaves."""

    media_type = "text/event-stream"

    def __init__(self, frames: AsyncGenerator[Frame, None]) -> None:
        self._frames = frames
        self.status_code = 200
        self.init_headers({"cache-control": "no-store"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(chunk: bytes, *, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": chunk, "more_body": more})

        async def relay() -> None:
            async with aclosing(self._frames) as frames:
                async for frame in frames:
                    await write(frame.sse())
                    del frame
                    await write(b"")  # waits for a slow reader, holding no frame
            await write(b"", more=False)  # `receive` now reports a disconnect

        async def keep_alive() -> None:
            while True:
                await asyncio.sleep(KEEPALIVE_S)
                await write(b": keepalive\n\n")

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(relay()), group.create_task(keep_alive())]
            await caller_left(receive)
            for task in tasks:
                task.cancel()
