"""Open streams, each behind a bounded mailbox."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager

from anyrt.protocol.values import encode
from anyrt.protocol.wire import Frame, WireError
from anyrt.store.db import Unavailable

MAX_STREAMS = 16384
MAX_MAILBOX_BYTES = 16 * 2**20


class Mailbox:
    """Frames that wait for one reader. Rather than skip one, the stream ends."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._frames: deque[Frame] = deque()
        self._bytes = 0
        self._ready = asyncio.Event()
        self._closed = False

    def put(self, frame: Frame) -> None:
        if len(self._frames) >= self._capacity or self._bytes > MAX_MAILBOX_BYTES:
            self.close("overflow")
        else:
            self._add(frame)

    def close(self, reason: str) -> None:
        self._add(Frame("closed", encode({"reason": reason})))
        self._closed = True

    async def take(self) -> Frame:
        while not self._frames:
            self._ready.clear()
            await self._ready.wait()
        frame = self._frames.popleft()
        self._bytes -= len(frame.data)
        return frame

    def _add(self, frame: Frame) -> None:
        if not self._closed:
            self._frames.append(frame)
            self._bytes += len(frame.data)
            self._ready.set()


# While entered, it fills a mailbox. It gives the frames that come before the mailbox's.
Source = Callable[[Mailbox], AbstractAsyncContextManager[list[Frame]]]


class Streams:
    def __init__(self) -> None:
        self._open: set[Mailbox] = set()
        self._ended = False

    def open(self, source: Source, capacity: int) -> AsyncGenerator[Frame, None]:
        if self._ended:
            raise WireError(503, "server.unavailable", "the store is shutting down")
        if len(self._open) >= MAX_STREAMS:
            raise WireError(503, "server.unavailable", f"{MAX_STREAMS} streams are open already")
        return self._frames(source, Mailbox(capacity))

    def end(self) -> None:
        self._ended = True
        for mailbox in self._open:
            mailbox.close("server_shutdown")

    async def _frames(self, source: Source, mailbox: Mailbox) -> AsyncGenerator[Frame, None]:
        # Either may have come about since `open`.
        if self._ended or len(self._open) >= MAX_STREAMS:
            mailbox.close("server_shutdown" if self._ended else "overflow")
            yield await mailbox.take()
            return
        self._open.add(mailbox)
        try:
            async with source(mailbox) as opening:
                yield Frame("ready", b"{}")
                while opening:
                    yield opening.pop(0)
                while (frame := await mailbox.take()).event != "closed":
                    yield frame
        except (Unavailable, WireError):
            frame = Frame("closed", encode({"reason": "sdk_closed"}))
        finally:
            self._open.discard(mailbox)
        yield frame
