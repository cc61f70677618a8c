"""One caller's TCP connection: who holds it, and how much it can make the daemon hold.

It stands between the socket and uvicorn's HTTP protocol, and both see a plain `asyncio.Protocol`.
"""

import asyncio
import math
import os
import socket
import struct
from functools import cache
from itertools import accumulate
from typing import Any, ClassVar, cast

import httptools
import uvicorn
from starlette.types import Scope

from anyrt.api.peer import peer_uid

IDLE_S = 75  # for a connection with no request under way, and for a reader that has stalled
MAX_HEAD_BYTES = 64 * 2**10
# For all connections together.
MAX_UNFINISHED_HEAD_BYTES = 16 * 2**20
MAX_UNSENT_BYTES = 32 * 2**20
MAX_PUBLIC_CONNECTIONS = 200  # whose heads together cannot crowd out the others'
STALL_S = 1  # past MAX_UNSENT_BYTES, how long a reader may take nothing; far past it, a tenth
_HALF_CLOSED_POLL_S = 0.5

_HEAD_TOO_LARGE = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n"
    b"The request's head is over %d bytes, or too many are arriving at once." % MAX_HEAD_BYTES
)

Address = tuple[str, int]


@cache
def _http_protocol() -> type[asyncio.Protocol]:
    config = uvicorn.Config(
        lambda: None, http="httptools", ws="none", interface="asgi3", log_config=None
    )
    config.load()
    return config.http_protocol_class


class Connection(asyncio.Protocol):
    """For uvicorn's `http` setting."""

    _open: ClassVar[dict[tuple[Address, Address], "Connection"]] = {}
    _stalled: ClassVar[dict["Connection", asyncio.TimerHandle]] = {}
    _unfinished_head_bytes: ClassVar[int] = 0

    def __init__(self, **options: Any) -> None:
        self._http = _http_protocol()(**options)
        self._loop = asyncio.get_running_loop()
        self._head_bytes = 0
        self._head_limit = MAX_HEAD_BYTES
        self._head_timer: asyncio.TimerHandle | None = None  # runs while a head is incomplete
        self._in_head, self._in_body = True, False
        self._keep_alive = True
        self._received = 0  # whole requests
        self._answered = 0
        self._half_closed = False

    @classmethod
    def of(cls, scope: Scope) -> "Connection | None":
        """The one that a request came on, unless it has been lost since."""
        return cls._open.get((scope["client"], scope["server"]))

    @property
    def would_close_in_body(self) -> bool:
        """Whether the next answer ends the connection while its request is still arriving."""
        return self._in_body and not self._keep_alive and self._answered == self._received

    def answered(self) -> None:
        """Call when a request's answer has been written."""
        self._answered += 1
        if self._half_closed and self._answered >= self._received:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        peer, local = (transport.get_extra_info(name) for name in ("peername", "sockname"))
        self._ends = peer and peer[:2], local and local[:2]
        self.own_user = bool(self._ends[0]) and self._peer_uid() == os.geteuid()
        self._open[self._ends] = self
        # uvicorn does not say where a head ends, so the stream is parsed here too.
        self._parser = httptools.HttpRequestParser(self)
        self._http.connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._open.get(self._ends) is self:
            del self._open[self._ends]
        self._end_head()
        self._end_stall()
        del self._parser  # it refers back to this connection
        self._http.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        received = self._received
        self._parse(data)
        self._http.data_received(data)
        if self._in_head:
            self._await_head()
            if self._received > received:  # an unknown part of `data` belongs to earlier requests
                self._head_limit += len(data)
            self._head_bytes += len(data)
            Connection._unfinished_head_bytes += len(data)
            crowded = self._unfinished_head_bytes > MAX_UNFINISHED_HEAD_BYTES
            too_large = crowded or self._head_bytes > self._head_limit
            if too_large and not self._transport.is_closing():
                self._transport.write(_HEAD_TOO_LARGE)
                self._transport.close()

    def eof_received(self) -> bool:
        """A caller that has only closed its sending half is still answered."""
        self._half_closed = self._answered < self._received
        self._close_once_peer_leaves()
        return True

    def pause_writing(self) -> None:
        self._stalled[self] = self._loop.call_later(0, self._watch_stall, math.inf)
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._end_stall()
        self._http.resume_writing()

    # httptools calls these three.

    def on_message_begin(self) -> None:
        self._in_head = True

    def on_headers_complete(self) -> None:
        self._end_head()
        self._in_head, self._in_body = False, True
        self._keep_alive = self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self._in_body = False
        self._received += 1

    def _peer_uid(self) -> int | None:
        return peer_uid(*self._ends)

    def _parse(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                self._parser.feed_data(rest)
                return
            except httptools.HttpParserUpgrade as upgrade:  # declined, so HTTP/1.1 goes on
                rest = rest[upgrade.args[0] :]
            except httptools.HttpParserError:  # uvicorn refuses it, or ignores what follows a close
                return

    def _await_head(self) -> None:
        self._head_timer = self._head_timer or self._loop.call_later(IDLE_S, self._transport.close)

    def _end_head(self) -> None:
        Connection._unfinished_head_bytes -= self._head_bytes
        self._head_bytes, self._head_limit = 0, MAX_HEAD_BYTES
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None

    def _close_once_peer_leaves(self) -> None:
        """After its FIN a peer sends nothing when it leaves, so the kernel is asked."""
        if not self._half_closed or self._peer_uid() is None:
            self._transport.close()
        elif not self._transport.is_closing():
            self._loop.call_later(_HALF_CLOSED_POLL_S, self._close_once_peer_leaves)

    def _end_stall(self) -> None:
        if timer := self._stalled.pop(self, None):
            timer.cancel()

    def _watch_stall(self, unsent_before: float) -> None:
        """One reader alone may take its time over a reply of any size."""
        unsent = self._transport.get_write_buffer_size()
        if unsent >= unsent_before and self._others_hold_over(MAX_UNSENT_BYTES):
            self._end_stall()
            # With a reset, so that the kernel drops its copy and the reader learns of it at once.
            sock = self._transport.get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._transport.abort()
        else:
            wait_s = STALL_S / 10 if self._others_hold_over(3 * MAX_UNSENT_BYTES) else STALL_S
            self._stalled[self] = self._loop.call_later(wait_s, self._watch_stall, unsent)

    def _others_hold_over(self, limit: int) -> bool:
        sizes = (each._transport.get_write_buffer_size() for each in self._stalled if each != self)
        return any(total > limit for total in accumulate(sizes))


class PublicConnection(Connection):
    """For a port that anyone may reach. Past a number of them, the oldest makes room."""

    _public: ClassVar[dict["PublicConnection", None]] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._public[self] = None
        if len(self._public) > MAX_PUBLIC_CONNECTIONS:
            del self._public[oldest := next(iter(self._public))]
            oldest._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._public.pop(self, None)
        super().connection_lost(exc)

    def _peer_uid(self) -> None:
        """A tunnel would run as the daemon's own user."""
