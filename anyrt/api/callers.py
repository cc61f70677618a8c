"""Who may call. Both ports apply these rules before they read a body.

1. A program's request is refused: programs reach their store without a socket.
2. `Host` must name loopback, which defeats DNS rebinding.
3. An `Origin`, if sent, must be ours or listed.
4. A caller of another Unix user must show the token, except for the console's static files.
"""

import hmac
import re
from collections.abc import Iterable, Mapping

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from anyrt.api.http import error_reply
from anyrt.protocol.wire import WireError

DESKTOP_ORIGINS = ("tauri://localhost", "http://tauri.localhost")

_LOOPBACK_HOST = re.compile(rb"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_STATIC_PATH = re.compile(r"/(console/.*)?")


class Rules:
    def __init__(self, *, ports: Iterable[int], origins: Iterable[str], token: str) -> None:
        own = [f"http://{host}:{port}" for port in ports for host in ("127.0.0.1", "localhost")]
        listed = [origin.strip().rstrip("/").lower() for origin in origins]
        self.origins = {*own, *DESKTOP_ORIGINS, *listed} - {"null"}
        self._token = token.encode()

    def refuse_origin(self, headers: Mapping[bytes, bytes]) -> WireError | None:
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if b"x-anyrt-guest" in headers:
            return WireError(403, "request.forbidden", "a program may not call an anyrt port")
        if not _LOOPBACK_HOST.fullmatch(host):
            return WireError(403, "request.forbidden", "Host must be 127.0.0.1 or localhost")
        # Through a tunnel our own pages have another port, which `Host` then shows too.
        if origin not in (None, b"http://" + host) and origin.decode("latin-1") not in self.origins:
            return WireError(403, "request.forbidden", "this Origin is not in api.origins")
        return None

    def refuse_user(self, headers: Mapping[bytes, bytes], *, own_user: bool) -> WireError | None:
        if own_user:
            return None
        scheme, _, shown = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(shown.strip(), self._token):
            return None
        return WireError(
            401,
            "auth.required",
            "you are not the daemon's Unix user: send `Authorization: Bearer <token>` "
            "(ANYRT_TOKEN for the CLI), from the file `token` in paths.data",
        )


def _refuse_upgrade(headers: Mapping[bytes, bytes]) -> WireError | None:
    """httptools skips the body of a request that offers an upgrade."""
    if b"upgrade" in headers and (
        b"transfer-encoding" in headers or headers.get(b"content-length", b"0") != b"0"
    ):
        return WireError(400, "request.bad", "send a body over plain HTTP/1.1, without `Upgrade`")
    return None


class Guard:
    """Apply the rules around `app`. The listener puts `own_user` in each request's scope."""

    def __init__(self, app: ASGIApp, rules: Rules) -> None:
        self._app = app
        self._rules = rules
        # A preflight carries no token, and a page must be able to read a 401.
        self._with_cors = CORSMiddleware(
            self._authenticated,
            allow_origins=list(rules.origins),
            allow_methods=["*"],
            allow_headers=["Authorization", "Idempotency-Key", "Range", "X-Any-Control-Token"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        app: ASGIApp = self._with_cors if b"origin" in headers else self._authenticated
        if refusal := self._rules.refuse_origin(headers) or _refuse_upgrade(headers):
            app = error_reply(scope["path"], refusal)
        await app(scope, receive, send)

    async def _authenticated(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        refusal = self._rules.refuse_user(dict(scope["headers"]), own_user=scope["own_user"])
        if refusal and not (scope["method"] == "GET" and _STATIC_PATH.fullmatch(scope["path"])):
            app = error_reply(scope["path"], refusal, {"www-authenticate": "Bearer"})
        await app(scope, receive, send)
