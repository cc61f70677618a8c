"""Hosts as people write them in `http.allow`, `[secret_hosts]` and `anyrt secret bind`."""

import re
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from anyrt.agent_space.keys import looks_like_key
from anyrt.protocol.errors import AnyrtError

NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63}){0,30}")

Address = IPv4Address | IPv6Address


def literal(host: str) -> Address | None:
    """The address that `host` spells, unless it is a name."""
    try:
        return ip_address(host)
    except ValueError:
        return None


@lru_cache(maxsize=256)
def normal_host(name: str) -> str:
    """The one spelling of a host name or address. Raises `ValueError` if it is neither."""
    if "%" not in name:
        if address := literal(name):
            return str(address)
        ascii_name = name.encode("idna").decode().lower().removesuffix(".")
        if NAME.fullmatch(ascii_name):
            return ascii_name
    raise ValueError(f"{name[:80]!r} is not a host name")


def is_loopback(host: str) -> bool:
    """Whether a normal host is this machine by its spelling alone."""
    address = literal(host)
    return address.is_loopback if address else host == "localhost"


def authority(host: str, port: int | None) -> str:
    name = f"[{host}]" if ":" in host else host
    return name if port is None else f"{name}:{port}"


@dataclass(frozen=True, slots=True)
class Host:
    """`host` or `host:port`; with `http://` in front, it may be reached without TLS."""

    name: str
    port: int | None = None
    clear: bool = False

    @classmethod
    def parse(cls, text: str) -> "Host":
        if not re.search(r"[.:]", text) and looks_like_key(text.strip()):
            raise AnyrtError("this looks like a key, where a host such as api.example.com belongs")
        try:
            parts = urlsplit(text.strip() if "://" in text else f"//{text.strip()}")
            extra = parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc
            if extra or parts.scheme not in ("", "http", "https"):
                raise ValueError(text)
            return cls(normal_host(parts.hostname or ""), parts.port, parts.scheme == "http")
        except ValueError:
            raise AnyrtError(
                f"{text[:80]!r} is not a host: write it as api.example.com, "
                "example.com:8443 or [::1]:8080, with no path and no wildcard"
            ) from None

    def matches(self, name: str, port: int) -> bool:
        return name == self.name and self.port in (None, port)

    def __str__(self) -> str:
        return ("http://" if self.clear else "") + authority(self.name, self.port)
