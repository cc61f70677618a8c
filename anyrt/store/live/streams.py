"""Open streams. Each queues its frames in a mailbox, and all mailboxes share one size limit."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager

from anyrt.protocol.values import encode
from anyrt.protocol.wire import Frame, WireError
from anyrt.store.engines.db import Unavailable
from anyrt.store.limits import Limits
from anyrt.store.queries.query import TooLarge

MAX_MAILBOX_BYTES = 16 * 2**20


class Mailbox:
    """Frames that wait for one reader. Rather than skip one, the stream ends."""

    def __init__(self, capacity: int, streams: "Streams") -> None:
        self.frames: deque[Frame] = deque()
        self.awaited = False
        self.untouched_since = time.monotonic()
        self.reason: str | None = None  # why it was closed
        self.given = 0  # bytes, since the reader last found it empty
        self.on_close: Callable[[], None] = lambda: None
        self.on_caught_up: Callable[[], None] = lambda: None  # after it was `backed_up`
        self._capacity, self._streams = capacity, streams
        self._bytes = self._held_back = 0
        self._ready = asyncio.Event()

    @property
    def backed_up(self) -> bool:
        return self.given > self._streams.limits.backed_up_bytes

    def put(self, frame: Frame) -> None:
        if len(self.frames) >= self._capacity or self._bytes > MAX_MAILBOX_BYTES:
            self.close("overflow")
        elif not self.reason:
            if not self.frames:
                self.untouched_since = time.monotonic()
            self.frames.append(frame)
            self._bytes += len(frame.data)
            self.given += len(frame.data)
            self._ready.set()
            self._streams.count(frame)

    def hold_back(self) -> None:
        """Count a change that is not sent yet, because the mailbox is `backed_up`."""
        self._held_back += 1
        if len(self.frames) + self._held_back > self._capacity:
            self.close("overflow")

    def close(self, reason: str) -> None:
        if not self.reason:
            self.reason = reason
            self._ready.set()
            self.on_close()

    def overflow(self) -> None:
        """Close, and let go of the frames too."""
        self.close("overflow")
        while self.frames:
            self.take()

    async def wait(self) -> bool:
        """Until there is a frame to take, or (False) there will be no more."""
        while not self.frames and not self.reason:
            if self.backed_up:
                self.on_caught_up()
            self.given, self.awaited = 0, True
            self._ready.clear()
            await self._ready.wait()
            self.awaited = False
        return bool(self.frames)

    def take(self) -> Frame:
        frame = self.frames.popleft()
        self._bytes -= len(frame.data)
        self._held_back = 0
        self._streams.discount(frame)
        if self.frames:
            self.untouched_since = time.monotonic()
        return frame


# While entered, it fills a mailbox. It gives the frames that come before the mailbox's.
Source = Callable[[Mailbox], AbstractAsyncContextManager[list[Frame]]]


class Streams:
    """The open streams, and the size of their frames. One that waits for many counts once."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._open: set[Mailbox] = set()
        self._holders: dict[int, int] = {}  # by the identity of a frame
        self._bytes = 0
        self._ended = False

    def open(self, source: Source, capacity: int) -> AsyncGenerator[Frame, None]:
        if self._ended:
            raise Unavailable("the store is shutting down")
        if len(self._open) >= self.limits.streams:
            raise Unavailable(f"{self.limits.streams} streams are open already")
        return self._frames(source, Mailbox(capacity, self))

    def end(self) -> None:
        self._ended = True
        for mailbox in self._open:
            mailbox.close("server_shutdown")

    def count(self, frame: Frame) -> None:
        holders = self._holders.get(id(frame), 0)
        self._holders[id(frame)] = holders + 1
        if not holders:
            self._bytes += len(frame.data)
            if self._bytes > self.limits.queued_bytes:
                self._shed()

    def discount(self, frame: Frame) -> None:
        if holders := self._holders.pop(id(frame)) - 1:
            self._holders[id(frame)] = holders
        else:
            self._bytes -= len(frame.data)

    def _shed(self) -> None:
        """End the streams whose readers have kept a frame waiting longest."""
        stalled = [box for box in self._open if box.frames and not box.awaited]
        for mailbox in sorted(stalled, key=lambda box: box.untouched_since):
            if self._bytes <= self.limits.queued_bytes:
                return
            mailbox.overflow()

    async def _frames(self, source: Source, mailbox: Mailbox) -> AsyncGenerator[Frame, None]:
        """It keeps no frame that it has yielded, for the reader may never come back."""
        # Either may have come about since `open`.
        if self._ended or len(self._open) >= self.limits.streams:
            yield _closed("server_shutdown" if self._ended else "overflow")
            return
        self._open.add(mailbox)
        try:
            async with source(mailbox) as opening:
                mailbox.given += sum(len(frame.data) for frame in opening)
                yield Frame("ready", b"{}")
                while opening:
                    yield opening.pop(0)
                while await mailbox.wait():
                    yield mailbox.take()
        except WireError as error:
            mailbox.close("overflow" if isinstance(error, TooLarge) else "sdk_closed")
        finally:
            self._open.discard(mailbox)
            mailbox.overflow()
        yield _closed(mailbox.reason)


def _closed(reason: str | None) -> Frame:
    return Frame("closed", encode({"reason": reason}))
