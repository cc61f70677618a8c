"""The web console: static files that call the control API, and may load nothing else."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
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


def routes() -> list[BaseRoute]:
    """`/` and `/console/…`. They hold no data, so they may be served without a token."""
    files = StaticFiles(directory=Path(__file__).with_name("static"))

    async def file(request: Request) -> Response:
        path = request.path_params.get("path", "index.html")
        response = await files.get_response(path, request.scope)
        response.headers.update(_HEADERS)
        return response

    return [Route("/", file), Route("/console/{path:path}", file)]
