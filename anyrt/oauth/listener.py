"""The loopback port to which a provider sends the browser back. It lives for one sign-in."""

import asyncio
import html
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from anyrt.oauth.errors import OAuthError
from anyrt.protocol.errors import AnyrtError

_PAGE = """<!doctype html><meta charset="utf-8"><title>anyrt</title>
<body style="font: 1.1rem system-ui; margin: 4rem auto; max-width: 36rem"><p>{}</p>"""
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
}

Finish = Callable[[str], Coroutine[Any, Any, None]]


@asynccontextmanager
async def listening(redirect_uri: str, finish: Finish) -> AsyncIterator[str]:
    """Gives `redirect_uri` with its port. `finish` gets each address that a browser asks for."""
    wanted, loop = urlsplit(redirect_uri), asyncio.get_running_loop()

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            # For an MCP server, the path also names who signs the person in.
            if path != (wanted.path or "/") and not path.endswith("/callback"):
                return self._reply(404, "There is nothing here.")
            try:
                asyncio.run_coroutine_threadsafe(finish(self.path), loop).result()
            except (AnyrtError, CancelledError) as error:
                return self._reply(400, f"anyrt is not connected: {str(error) or 'it stopped'}.")
            return self._reply(200, "anyrt is connected. You can close this tab.")

        def _reply(self, status: int, text: str) -> None:
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in _HEADERS.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(_PAGE.format(html.escape(text)).encode())

        def log_message(self, *_: Any, **__: Any) -> None:
            """The request's line holds the code."""

    try:
        server = ThreadingHTTPServer(("127.0.0.1", wanted.port or 0), Handler)
    except OSError as error:
        cause = f"cannot listen on 127.0.0.1:{wanted.port}: {os.strerror(error.errno or 0)}"
        raise OAuthError("not_configured", f"{cause}; is another sign-in under way?") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield wanted._replace(netloc=f"{wanted.hostname}:{server.server_port}").geturl()
        finally:
            await asyncio.to_thread(server.shutdown)
