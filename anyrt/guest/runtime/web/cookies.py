"""The cookies of a reply or a session, and the servers that each may go to (RFC 6265)."""

import re
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import SplitResult, urlsplit

from anyrt.guest.stdlib import clock

# The host joins a reply's Set-Cookie headers with commas, and a date holds one too.
_BETWEEN = re.compile(r", (?=[^\s;,=]+=)")


@dataclass(frozen=True)
class Cookie:
    name: str
    value: str
    domain: str = ""  # "" for any host, and with a leading dot for subdomains too
    path: str = "/"
    secure: bool = False
    expires: float | None = None

    def is_live(self) -> bool:
        return self.expires is None or self.expires > clock.now()

    def goes_to(self, url: SplitResult) -> bool:
        host = url.hostname or ""
        below = self.domain.startswith(".") and f".{host}".endswith(self.domain)
        return (
            (below or self.domain in ("", host))
            and f"{url.path}/".startswith(f"{self.path.rstrip('/')}/")
            and (url.scheme == "https" or not self.secure)
            and self.is_live()
        )


class CookieJar(MutableMapping[str, str]):
    """Cookies by name. As in `requests`, iterating gives each Cookie and not its name."""

    def __init__(self, given: Mapping[str, str] | None = None) -> None:
        self._cookies: dict[tuple[str, str, str], Cookie] = {}
        self.update(given or {})

    def _add(self, cookie: Cookie) -> None:
        self._cookies[cookie.name, cookie.domain, cookie.path] = cookie
        if not cookie.is_live():  # which is how a server deletes one
            del self._cookies[cookie.name, cookie.domain, cookie.path]

    def set(self, name: str, value: str, domain: str = "", path: str = "/", **more: Any) -> None:
        """Add a cookie, for any host unless `domain` names one."""
        self._add(Cookie(name, str(value), domain, path, **more))

    def get_dict(self) -> dict[str, str]:
        """The values, by name."""
        return {cookie.name: cookie.value for cookie in self._cookies.values()}

    def update(self, given: Any = (), /, **more: str) -> None:
        if isinstance(given, CookieJar):
            self._cookies |= given._cookies
        else:
            super().update(given, **more)

    def receive(self, url: str, set_cookie: str) -> None:
        """Keep what a reply from `url` set."""
        for line in _BETWEEN.split(set_cookie):
            if cookie := _parse(urlsplit(url), line):
                self._add(cookie)

    def header_for(self, url: str) -> str:
        """The `Cookie` header of a request, which may be empty."""
        sent = [cookie for cookie in self._cookies.values() if cookie.goes_to(urlsplit(url))]
        sent.sort(key=lambda cookie: -len(cookie.path))
        return "; ".join(f"{cookie.name}={cookie.value}" for cookie in sent)

    def keys(self) -> Any:
        return list(self.get_dict())

    def values(self) -> Any:
        return list(self.get_dict().values())

    def items(self) -> Any:
        return list(self.get_dict().items())

    def clear(self) -> None:
        self._cookies.clear()

    def __getitem__(self, name: str) -> str:
        return self.get_dict()[name]

    def __setitem__(self, name: str, value: str) -> None:
        self.set(name, value)

    def __delitem__(self, name: str) -> None:
        self._cookies = {key: each for key, each in self._cookies.items() if each.name != name}

    def __iter__(self) -> Iterator[Any]:
        return iter(self._cookies.values())

    def __len__(self) -> int:
        return len(self._cookies)

    def __repr__(self) -> str:
        return f"<CookieJar {self.get_dict()}>"


def _parse(url: SplitResult, line: str) -> Cookie | None:
    """None for a line that is no cookie, or that names a domain other than the server's."""
    (name, equals, value), *rest = (part.partition("=") for part in line.split(";"))
    given = {key.strip().lower(): text.strip() for key, _, text in rest}
    host, domain = url.hostname or "", given.get("domain", "").lower().lstrip(".")
    is_parent = "." in domain and host.endswith(f".{domain}") and not host[-1].isdigit()
    if not equals or not (domain in ("", host) or is_parent):
        return None
    path = given.get("path", "")
    return Cookie(
        name.strip(),
        value.strip(),
        f".{domain}" if domain else host,
        path if path.startswith("/") else url.path.rpartition("/")[0] or "/",
        "secure" in given,
        _expiry(given),
    )


def _expiry(attributes: dict[str, str]) -> float | None:
    with suppress(KeyError, ValueError, OverflowError):
        return int(attributes["max-age"]) + clock.now()
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(attributes["expires"]).replace(tzinfo=UTC).timestamp()
    return None
