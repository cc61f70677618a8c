"""Whether a reply leads to another hop, and what that hop sends. No I/O."""

from dataclasses import replace
from urllib.parse import urljoin

from anyrt.effects.base import EffectError
from anyrt.effects.http.bodies import Body
from anyrt.effects.http.request import Request
from anyrt.effects.http.url import parse_url

REDIRECTS = frozenset({301, 302, 303, 307, 308})
ORIGIN_HEADERS = frozenset({"authorization", "cookie", "proxy-authorization"})


def next_hop(
    request: Request, status: int, location: str | None, has_credential: bool
) -> Request | None:
    """None means that the program gets this reply. A credential never leaves its origin."""
    if status not in REDIRECTS or not location or not request.redirects:
        return None
    try:
        url = parse_url(urljoin(str(request.url), location))
    except (EffectError, ValueError):
        return None  # such as an app's own scheme: the program can read the header
    # The program's own `Host` and `Content-Length` were those of the first hop.
    request = _without(request, frozenset({"host", "content-length"}))
    hop = replace(request, url=url, redirects=request.redirects - 1)
    if url.origin != request.url.origin:
        if has_credential:
            return None
        hop = _without(hop, ORIGIN_HEADERS)
    # RFC 9110 §15.4
    see_other = status == 303 and hop.method != "HEAD"
    if see_other or (status in (301, 302) and hop.method == "POST"):
        hop = replace(_without(hop, frozenset({"content-type"})), method="GET", body=Body.of(b""))
    return hop


def _without(request: Request, names: frozenset[str]) -> Request:
    headers = {name: value for name, value in request.headers.items() if name not in names}
    return replace(request, headers=headers)
