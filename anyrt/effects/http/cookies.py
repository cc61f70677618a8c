"""The cookies of one call, which its redirects set for its later hops. No I/O."""

from collections import defaultdict
from collections.abc import Iterable
from http.client import HTTPMessage
from http.cookiejar import CookieJar, DefaultCookiePolicy
from types import SimpleNamespace
from typing import Any
from urllib.request import Request as JarRequest

from anyrt.effects.http.request import Request
from anyrt.effects.http.url import DEFAULT_PORTS, Url

# As in browsers, a cookie with no `Domain` is for its very host, and `.co.uk` is nobody's domain.
POLICY = DefaultCookiePolicy(
    strict_domain=True, strict_ns_domain=DefaultCookiePolicy.DomainStrictNonDomain
)


class Cookies:
    def __init__(self) -> None:
        self._jars: defaultdict[int | None, CookieJar] = defaultdict(lambda: CookieJar(POLICY))

    def keep(self, url: Url, set_cookie: Iterable[str]) -> None:
        headers = HTTPMessage()
        for line in set_cookie:
            headers["set-cookie"] = line
        reply: Any = SimpleNamespace(info=lambda: headers)
        self._jar(url).extract_cookies(reply, JarRequest(str(url)))

    def added_to(self, request: Request) -> Request:
        """A cookie that was set replaces the program's own of that name."""
        asked = JarRequest(str(request.url))
        self._jar(request.url).add_cookie_header(asked)
        if not (kept := asked.get_header("Cookie")):
            return request
        names = {pair.partition("=")[0] for pair in kept.split("; ")}
        pairs = (pair.strip() for pair in request.headers.get("cookie", "").split(";"))
        own = [pair for pair in pairs if pair and pair.partition("=")[0] not in names]
        return request.with_header("cookie", "; ".join([*own, kept]))

    def _jar(self, url: Url) -> CookieJar:
        """A service on a port of its own shares nothing with its neighbours."""
        return self._jars[None if url.port == DEFAULT_PORTS[url.scheme] else url.port]
