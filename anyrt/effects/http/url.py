"""A URL, parsed once: what is checked is what is connected to."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from urllib.parse import quote, urlsplit

from anyrt.agent_space.hosts import authority, normal_host
from anyrt.effects.base import EffectError

MAX_URL_CHARS = 32_768
DEFAULT_PORTS = {"http": 80, "https": 443}
_KEPT = "%/?:@!$&'()*+,;=[]"  # RFC 3986's delimiters, and escapes that are already there


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    port: int
    path: str
    query: str

    @cached_property
    def origin(self) -> tuple[str, str, int]:
        return self.scheme, self.host, self.port

    @property
    def own_port(self) -> int | None:
        """None for the scheme's default."""
        return None if self.port == DEFAULT_PORTS[self.scheme] else self.port

    @cached_property
    def authority(self) -> str:
        return authority(self.host, self.own_port)

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.target}"


@lru_cache(maxsize=256)
def parse_url(text: str) -> Url:
    """Raises `URLError` for anything but a plain http or https URL."""
    try:
        if len(text) > MAX_URL_CHARS:
            raise ValueError(f"it is longer than {MAX_URL_CHARS} characters")
        parts = urlsplit(text.strip())
        if parts.scheme not in DEFAULT_PORTS:
            raise ValueError("it must start with http:// or https://")
        if "@" in parts.netloc:
            raise ValueError("it holds a user name; send that as a header or a credential")
        return Url(
            parts.scheme,
            normal_host(parts.hostname or ""),
            DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port,
            quote(parts.path, _KEPT) or "/",
            quote(parts.query, _KEPT),
        )
    except ValueError as error:
        raise EffectError("URLError", f"bad URL {text[:200]!r}: {error}") from None
