"""One port, served by uvicorn."""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from anyrt.api.callers import Guard, Rules
from anyrt.api.connection import IDLE_S, Connection, PublicConnection
from anyrt.api.http import error_reply
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.wire import WireError

DRAIN_S = 10
DRAIN_IDLE_S = 1
_TCP_NOTSENT_LOWAT = 25  # linux/tcp.h; a Python that was built on old headers lacks the name


def bind(port: int, key: str, host: str = "127.0.0.1") -> socket.socket:
    """`key` is the setting that chose the port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listening = socket.create_server((host.strip("[]"), port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        code = getattr(error, "errno", None) or errno.EINVAL
        cause = "it is in use" if code == errno.EADDRINUSE else os.strerror(code)
        cause = "there is no such host" if code < 0 else cause
        raise AnyrtError(
            f"cannot listen on {host}:{port}: {cause}; free the port or change {key}"
        ) from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, IDLE_S * 1000)
    # Or the kernel takes megabytes for each reader that has stalled.
    listening.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, 2**17)
    return listening


def _draining(connection: Connection, receive: Receive, send: Send) -> Send:
    """Closing with a body unread resets the connection, and the caller never sees its refusal."""

    async def send_and_drain(message: Message) -> None:
        ends = message["type"] == "http.response.body" and not message.get("more_body")
        if ends and connection.would_close_in_body:
            await send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(DRAIN_S):
                    while (await _within(DRAIN_IDLE_S, receive)).get("more_body"):
                        pass
            message = {"type": "http.response.body"}
        await send(message)

    return send_and_drain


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

    def __init__(self, listening: socket.socket, host: str = "127.0.0.1") -> None:
        self._socket = listening
        self.port: int = listening.getsockname()[1]
        self.url = f"http://{host}:{self.port}"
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
    async def serving(self, rules: Rules | None) -> AsyncIterator[None]:
        """Without `rules`, anyone may call."""
        guard = Guard(self, rules) if rules else self

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            if connection := Connection.of(scope):
                if connection.would_close_in_body:
                    send = _draining(connection, receive, send)
                try:
                    await guard({**scope, "own_user": connection.own_user}, receive, send)
                finally:
                    connection.answered()

        config = uvicorn.Config(
            app,
            http=Connection if rules else PublicConnection,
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


async def _within(seconds: float, receive: Receive) -> Message:
    async with asyncio.timeout(seconds):
        return await receive()
