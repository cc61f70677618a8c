"""Whether a reply leads to another hop, and what that hop sends. No I/O."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from http.client import HTTPMessage
from http.cookiejar import CookieJar, DefaultCookiePolicy
from types import SimpleNamespace
from typing import Any
from urllib.parse import urljoin
from urllib.request import Request as JarRequest

from anyrt.effects.base import EffectError
from anyrt.effects.http.bodies import Body
from anyrt.effects.http.methods import METHODS, OTHER
from anyrt.effects.http.request import DEFAULT_HEADERS, Request
from anyrt.effects.http.url import Url, parse_url
from anyrt.protocol.values import Object

REDIRECTS = frozenset({301, 302, 303, 307, 308})
ORIGIN_HEADERS = frozenset({"authorization", "cookie", "proxy-authorization"})
# As in browsers, a cookie with no `Domain` is for its very host, and `.co.uk` is nobody's domain.
POLICY = DefaultCookiePolicy(
    strict_domain=True, strict_ns_domain=DefaultCookiePolicy.DomainStrictNonDomain
)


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
    dropped = {"host", "content-length"}
    if url.origin != request.url.origin:
        if has_credential:
            return None
        dropped |= ORIGIN_HEADERS
    # RFC 9110 §15.4
    see_other = status == 303 and request.method != "HEAD"
    if see_other or (status in (301, 302) and request.method == "POST"):
        request = replace(request, method="GET", body=Body.of(b""))
        dropped.add("content-type")
    headers = {name: value for name, value in request.headers.items() if name not in dropped}
    return replace(request, url=url, headers=headers, redirects=request.redirects - 1)


def as_call(hop: Request) -> Object:
    """The effect that sends this hop, and how its payload differs from that of the first."""
    headers = dict.fromkeys(DEFAULT_HEADERS) | hop.headers
    own = {name: value for name, value in headers.items() if DEFAULT_HEADERS.get(name) != value}
    changes = {"url": str(hop.url), "params": None, "headers": own, "redirects": hop.redirects}
    no_body = {} if hop.body.size else {"json": None, "body": None}
    effect = f"http.{hop.method.lower()}" if hop.method in METHODS else OTHER
    return {"effect": effect, "changes": changes | no_body}


class Cookies:
    """The cookies of one call, which its redirects set for its later hops."""

    def __init__(self) -> None:
        # A service on a port of its own shares nothing with its neighbours.
        self._jars: defaultdict[int | None, CookieJar] = defaultdict(lambda: CookieJar(POLICY))

    def keep(self, url: Url, set_cookie: Iterable[str]) -> None:
        headers = HTTPMessage()
        for line in set_cookie:
            headers["set-cookie"] = line
        reply: Any = SimpleNamespace(info=lambda: headers)
        self._jars[url.own_port].extract_cookies(reply, JarRequest(str(url)))

    def added_to(self, request: Request) -> Request:
        """A cookie that was set replaces the program's own of that name."""
        asked = JarRequest(str(request.url))
        self._jars[request.url.own_port].add_cookie_header(asked)
        if not (kept := asked.get_header("Cookie")):
            return request
        names = {pair.partition("=")[0] for pair in kept.split("; ")}
        pairs = (pair.strip() for pair in request.headers.get("cookie", "").split(";"))
        own = [pair for pair in pairs if pair and pair.partition("=")[0] not in names]
        return request.with_header("cookie", "; ".join([*own, kept]))
