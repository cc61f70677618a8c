"""One loopback port, served by uvicorn."""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from anyrt.api.callers import Guard, Rules
from anyrt.api.http import error_reply
from anyrt.api.peer import peer_uid
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.wire import WireError

IDLE_S = 75  # for a connection with no request under way, and for a reader that has stalled
MAX_HEAD_BYTES = 64 * 1024


def bind(port: int, key: str) -> socket.socket:
    """`key` is the setting that chose the port."""
    try:
        listening = socket.create_server(("127.0.0.1", port), backlog=2048)
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise AnyrtError(
            f"cannot listen on 127.0.0.1:{port}: {cause}; free the port or change {key}"
        ) from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, IDLE_S * 1000)
    return listening


class _Connection(HttpToolsProtocol):
    """Learns the caller's Unix user, and bounds the size and time of a request's head."""

    _head_bytes = 0
    _head_timer: asyncio.TimerHandle | None = None  # runs while a head is incomplete

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        peer, local = transport.get_extra_info("peername"), transport.get_extra_info("sockname")
        self.app_state = {"own_user": peer and peer_uid(peer, local) == os.geteuid()}
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_head_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._head_timer:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The request's head is over {MAX_HEAD_BYTES} bytes.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._await_head()

    def on_headers_complete(self) -> None:
        self._stop_head_timer()
        super().on_headers_complete()

    def _await_head(self) -> None:
        self._head_bytes = 0
        self._head_timer = self._head_timer or self.loop.call_later(IDLE_S, self.transport.close)

    def _stop_head_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None


class _Server(uvicorn.Server):
    """Signals and the moment to stop belong to the daemon."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await self.stop.wait()


class Listener:
    """Answers 503, with the reason, while it has no `app`."""

    def __init__(self, listening: socket.socket) -> None:
        self._socket = listening
        self.port: int = listening.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.app: ASGIApp | None = None
        self._reason = "starting"

    def close(self, reason: str) -> None:
        self.app, self._reason = None, reason

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app or error_reply(
            scope["path"],
            WireError(503, "server.unavailable", f"not ready: {self._reason}"),
            {"retry-after": "1"},
        )
        await app(scope, receive, send)

    @asynccontextmanager
    async def serving(self, rules: Rules) -> AsyncIterator[None]:
        config = uvicorn.Config(
            Guard(self, rules),
            http=_Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_S,
            timeout_graceful_shutdown=1,
        )
        server = _Server(config)
        task = asyncio.create_task(server.serve([self._socket]), name=f"listener {self.port}")
        try:
            yield
        finally:
            server.stop.set()
            await task
