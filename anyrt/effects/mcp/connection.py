"""One session with one server, from its start until it is closed or lost. Slow to import."""

import asyncio
import contextvars
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream
from mcp import Client, types
from mcp.shared.message import SessionMessage
from pydantic import BaseModel

from anyrt import __version__
from anyrt.effects.base import EffectError
from anyrt.effects.http.client import MAX_RESPONSE_BYTES
from anyrt.protocol.values import Object, encode

MAX_UNASKED, UNASKED_WINDOW_S = 5000, 10  # messages that answer no request
MAX_TOOL_PAGES = 1000
CATALOGUE_S = 60  # not every server says when its tools change

Streams = tuple[Any, Any]  # to read from and to write to
Transport = AbstractAsyncContextManager[Streams]
Incoming = SessionMessage | Exception

# The SDK's warnings quote what a server sent, which may hold a secret and may never end.
for _name in ("mcp.client", "mcp.shared", "client"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)


def as_json(model: BaseModel) -> Object:
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


class _Watched(ObjectReceiveStream[Incoming]):
    """What the server sends. `lost` is called at its end, which a flood brings about."""

    def __init__(self, inner: Any, lost: Callable[[EffectError | None], None]) -> None:
        self._inner, self._lost = inner, lost
        self._unasked, self._window_ends = 0, 0.0

    async def receive(self) -> Incoming:
        try:
            item: Incoming = await self._inner.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            self._lost(None)
            raise
        if (now := time.monotonic()) > self._window_ends:
            self._unasked, self._window_ends = 0, now + UNASKED_WINDOW_S
        self._unasked += 1
        if self._unasked > MAX_UNASKED:
            problem = f"it sent over {MAX_UNASKED} messages that nobody asked for"
            self._lost(EffectError("too_large", problem))
            raise anyio.EndOfStream
        return item

    def expect(self) -> None:
        """A request allows for one more message."""
        self._unasked -= 1

    async def aclose(self) -> None:
        await self._inner.aclose()


class Connection:
    """It starts at once, in a task of its own, since the SDK's client belongs to one task."""

    def __init__(self, name: str, transport: Transport) -> None:
        self.is_open = True
        self.failure: BaseException | None = None  # why it ended, where that is known
        self.tools: dict[str, Object] = {}
        self._listed_until = 0.0
        self._listing = asyncio.Lock()
        self._client: Client | None = None
        self._settled, self._scope = asyncio.Event(), anyio.CancelScope()
        # It outlives the run that needed it first, so it takes none of that run's context.
        self.task = asyncio.create_task(
            self._serve(transport), name=f"mcp {name}", context=contextvars.Context()
        )

    @property
    def has_started(self) -> bool:
        return self._client is not None

    async def client(self) -> Client | None:
        """For one request. None if the server did not start."""
        await self._settled.wait()
        if self._client:
            self._incoming.expect()
        return self._client

    def close(self, why: BaseException | None = None) -> None:
        """Requests that are under way fail. `task` ends when the server has been stopped."""
        if self.is_open:
            self.is_open, self.failure = False, why
            self._scope.cancel()

    def lists(self, tool: str) -> bool:
        return tool in self.tools and time.monotonic() < self._listed_until

    async def list_tools(self, client: Client, *, unless_it_lists: str = "") -> dict[str, Object]:
        async with self._listing:
            if not self.lists(unless_it_lists):
                self.tools = {tool["name"]: tool for tool in await self._pages(client)}
                self._listed_until = time.monotonic() + CATALOGUE_S
            return self.tools

    async def _pages(self, client: Client) -> list[Object]:
        tools: list[Object] = []
        cursor, size = None, 0
        for _ in range(MAX_TOOL_PAGES):
            page = await client.list_tools(cursor=cursor)
            tools += (listed := [as_json(tool) for tool in page.tools])
            if (size := size + len(encode(listed))) > MAX_RESPONSE_BYTES:
                break
            if not (cursor := page.next_cursor):
                return tools
        raise EffectError("too_large", f"its list of tools had not ended after {len(tools)}")

    async def _serve(self, transport: Transport) -> None:
        try:
            with self._scope:
                async with Client(
                    self._watched(transport),
                    client_info=types.Implementation(name="anyrt", version=__version__),
                    message_handler=self._hear,
                    cache=None,
                    # The tool has run by then, and a server's schema could take any time to check.
                    validate_tool_results=False,
                ) as self._client:
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self.failure = self.failure or error
        finally:
            self.is_open = False
            self._settled.set()

    @asynccontextmanager
    async def _watched(self, transport: Transport) -> AsyncIterator[Streams]:
        async with transport as (incoming, outgoing):
            self._incoming = _Watched(incoming, self.close)
            yield self._incoming, outgoing

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._listed_until = 0
