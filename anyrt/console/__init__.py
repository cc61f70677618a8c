"""The web console: static files that call the control API, and may load nothing else."""

import zlib
from pathlib import Path

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.staticfiles import StaticFiles

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # Only lib/markdown.js may turn text into markup.
    "require-trusted-types-for 'script'",
    "trusted-types markdown",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-cache",
}
_FOR_EVER = {"cache-control": "max-age=31536000, immutable"}
_STATIC = Path(__file__).with_name("static")


def routes() -> list[BaseRoute]:
    """`/` and `/console/…`. They hold no data, so they may be served without a token.

    The page names its files under a version, so that a browser need not ask for each again.
    """
    files = StaticFiles(directory=_STATIC)

    def page(_: Request) -> Response:
        stats = (path.stat() for path in sorted(_STATIC.rglob("*.*")))
        version = zlib.crc32(repr([(each.st_mtime_ns, each.st_size) for each in stats]).encode())
        text = (_STATIC / "index.html").read_text(encoding="utf-8")
        return HTMLResponse(text.replace('"/console/', f'"/console/{version}/'), headers=_HEADERS)

    async def file(request: Request) -> Response:
        response = await files.get_response(request.path_params["path"], request.scope)
        response.headers.update(_HEADERS | _FOR_EVER)
        return response

    return [Route("/", page), Route("/console/{version:int}/{path:path}", file)]
